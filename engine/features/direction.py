"""A feature: how to read it from the residual stream, and how to write it back."""

import hashlib
import json
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import safetensors.torch
import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.padding import pad_rows, row_sums

Normalization = Literal["none", "constant_norm_rescale", "layer_norm"]
SublayerPoint = Literal["head", "attention", "neuron", "mlp"]
"""All heads' outputs side by side; what the attention adds to the residual stream; the input of
the MLP's down projection; and what the MLP adds."""
ReadPoint = Literal[
    "output", "mlp_residual", "mlp_normalized", "mlp_input", "mlp_output", SublayerPoint
]
"""In a layer: its output; the MLP's input before its norm, before the norm's gain, and after it;
what the MLP adds together with any edit of the layer's output; and the points of its sublayers."""


@dataclass(frozen=True, eq=False, repr=False)
class Direction:
    """A feature with activation `relu(h . read + bias)` on the output `h` of `layer`.

    Changing its activation by `x` adds `x * write` to `h`. Layers count from 0.
    """

    layer: int
    read: Tensor
    write: Tensor
    bias: float = 0.0
    _: KW_ONLY
    threshold: float = 0.0
    """The activation is zero unless it exceeds this, as in a JumpReLU."""
    gated: bool = True
    """If not, the activation is `h . read + bias` itself, of either sign."""
    name: str = "direction"
    OWN_NUMBERS: ClassVar[tuple[str, ...]] = ("read", "write", "bias", "threshold")
    """The fields that may vary by token, when the engine applies many features at once."""

    def __post_init__(self) -> None:
        for key in ("read", "write"):
            vector = torch.as_tensor(getattr(self, key)).detach().float()
            object.__setattr__(self, key, vector.clone(memory_format=torch.contiguous_format))
        for key, kind in (("layer", int), ("bias", float), ("threshold", float)):
            object.__setattr__(self, key, kind(getattr(self, key)))
        if self.read.ndim != 1 or self.read.shape != self.write.shape:
            raise CausalcheckError(
                f"'{self.name}' has read of shape {tuple(self.read.shape)} and write of shape "
                f"{tuple(self.write.shape)}. Give two vectors of the model's width."
            )
        if not (self.read.sum() + self.write.sum() + self.bias).isfinite():
            raise CausalcheckError(f"'{self.name}' holds NaN or infinity. Give finite vectors.")

    @staticmethod
    def between(
        layer: int, positive: Tensor, negative: Tensor, name: str = "difference of means"
    ) -> Direction:
        """From two sets of states. It is zero at the negative mean, to which ablation leads."""
        difference = positive.mean(0) - negative.mean(0)
        if not difference.any():
            raise CausalcheckError("The two sets have the same mean state. Give sets that differ.")
        unit = torch.nn.functional.normalize(difference, dim=0)
        bias = -float(negative.mean(0) @ unit)
        return Direction(layer, unit, unit, bias, gated=False, name=name)

    def __repr__(self) -> str:
        return f"<{self.name} at layer {self.layer}>"

    @property
    def site(self) -> ReadPoint:
        """Where it is read."""
        return "output"

    @property
    def written_to(self) -> ReadPoint:
        return "output"

    @property
    def id(self) -> tuple[int, int] | None:
        """Its layer and index, if it comes from a dictionary."""
        return None

    def activation(self, hidden: Tensor) -> Tensor:
        """[tokens, width] to [tokens], in fp32 whatever the model's dtype."""
        value = row_sums(hidden.float() * self.read) + self.bias
        return value.relu() * (value > self.threshold) if self.gated else value

    def displacement(self, hidden: Tensor, change: Tensor) -> Tensor:
        """What to add to `hidden` for a change of activation of `change`, one a token."""
        return change[:, None] * self.write

    def to(self, device: torch.device) -> Self:
        tensors, _ = self._parts()
        moved: dict[str, Any] = {key: tensor.to(device) for key, tensor in tensors.items()}
        return replace(self, **moved)

    @cached_property
    def sha256(self) -> str:
        """A hash of everything that decides what the feature does."""
        return hashlib.sha256(replace(self, name="").to_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        """The feature as a safetensors file, which `from_bytes` reads."""
        tensors, scalars = self._parts()
        encoded = torch.tensor(list(json.dumps(scalars).encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors | {"scalars": encoded})

    @staticmethod
    def from_bytes(data: bytes) -> Direction:
        parts: dict[str, Any] = safetensors.torch.load(data)
        parts |= json.loads(bytes(parts.pop("scalars").tolist()))
        if "reads" in parts:
            return TranscoderFeature(**parts)
        if "point" in parts:
            return SublayerFeature(**parts)
        return (SaeFeature if "index" in parts else Direction)(**parts)

    def _parts(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {key: value for key, value in values.items() if isinstance(value, Tensor)}
        return tensors, {key: value for key, value in values.items() if key not in tensors}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TranscoderFeature(Direction):
    """One feature of a transcoder, as `Transcoder.feature` makes it."""

    reads: ReadPoint

    @property
    def site(self) -> ReadPoint:
        return self.reads


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SaeFeature(Direction):
    """One feature of a sparse autoencoder, as `Sae.feature` makes it."""

    index: int
    center: Tensor
    """Subtracted before encoding: `b_dec` or zero."""
    normalization: Normalization
    k: int | None = None
    """For TopK, where the whole encoder decides whether this feature is among the `k`."""
    W_enc: Tensor | None = None
    b_enc: Tensor | None = None
    OWN_NUMBERS = (*Direction.OWN_NUMBERS, "index", "center")

    @property
    def id(self) -> tuple[int, int]:
        return self.layer, self.index

    def activation(self, hidden: Tensor) -> Tensor:
        encoded = self._normalized(hidden)[0] - self.center
        value = super().activation(encoded)
        if self.k is None or self.W_enc is None or self.b_enc is None:
            return value
        everyone = (pad_rows(encoded) @ self.W_enc + self.b_enc)[: len(encoded)]
        return value * everyone.topk(self.k).indices.T.eq(self.index).any(0)

    def displacement(self, hidden: Tensor, change: Tensor) -> Tensor:
        return super().displacement(hidden, change) * self._normalized(hidden)[1]

    def _normalized(self, hidden: Tensor) -> tuple[Tensor, Tensor | float]:
        """The SAE's input, and the factor by which sae-lens scales its output back."""
        hidden, width = hidden.float(), hidden.shape[-1]
        if self.normalization == "constant_norm_rescale":
            scale = (row_sums(hidden.square())[..., None] / width).sqrt()
            return hidden / scale, scale
        if self.normalization == "layer_norm":
            centered = hidden - row_sums(hidden)[..., None] / width
            scale = (row_sums(centered.square())[..., None] / (width - 1)).sqrt()
            return centered / (scale + 1e-5), scale
        return hidden, 1.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SublayerFeature(SaeFeature):
    """One feature of an SAE of an attention's or an MLP's output, where it is read and written."""

    point: SublayerPoint
    before_norm: bool = False
    """Whether the SAE saw the module's own output, which some families pass through a norm."""

    @property
    def site(self) -> ReadPoint:
        return self.point

    @property
    def written_to(self) -> ReadPoint:
        return self.point
