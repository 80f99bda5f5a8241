"""A Transformers model, taken apart so that any run of its layers can be called."""

import ctypes
import platform
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.model.architecture import ARCHITECTURES, Shape
from causalcheck.engine.model.attention import AttentionPlan, shared_attention
from causalcheck.engine.model.checkpoint import shape_of
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.layer import Interior, Layer
from causalcheck.engine.model.norms import with_fused_norms
from causalcheck.engine.model.products import with_own_products
from causalcheck.engine.model.sites import SiteKind
from causalcheck.engine.model.weights import Adapted, load_model
from causalcheck.engine.padding import pad_rows, row_sums

ATTENTION = "causalcheck"
LARGE_BYTES = 10**8
# The other kinds change with the longest sequence in the batch. So does longrope, but only past
# its original context, to which the engine keeps.
STATIC_ROPE_TYPES = {"default", "linear", "llama3", "longrope", "yarn"}


class Network:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register(ATTENTION, shared_attention)
        model = load_model(folder, hardware.dtype, hardware.device)
        self.hardware = hardware
        self._decoder = model.get_decoder().to(hardware.device)
        self._decoder.set_attn_implementation(ATTENTION)
        self._logit_cap = getattr(model.config, "final_logit_softcapping", None)

        config, self.parts = self._decoder.config, ARCHITECTURES[model.config.model_type]
        self._rotary = None if self.parts.learned_positions else self._decoder.rotary_emb
        _check_supported(config, self._rotary.rope_type if self._rotary else "default")
        ends = model.generation_config.eos_token_id
        self.end_tokens: list[int] = [ends] if isinstance(ends, int) else list(ends or [])
        self.shape: Shape = shape_of(folder)
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        self.context: int = config.max_position_embeddings
        if self._rotary and self._rotary.rope_type == "longrope":
            self.context = config.rope_parameters["original_max_position_embeddings"]
        self.vocabulary: int = config.vocab_size
        layers = self._part(self.parts.layers)
        attention = getattr(layers[0], self.parts.attention)
        self.head_width: int = getattr(attention, "head_dim", None) or attention.head_size
        self.widths: dict[SiteKind, int] = {
            "residual": self.width,
            "attention": self.width,
            "mlp": self.width,
            "head": self.shape.heads * self.head_width,
            "neuron": self.shape.neurons,
        }
        """Of all sites of a kind in one layer, side by side."""
        key_heads = getattr(config, "num_key_value_heads", self.shape.heads)
        self.slot_shape = 2, key_heads, self.head_width
        self.slot_bytes = torch.Size(self.slot_shape).numel() * hardware.dtype.itemsize
        self.weight_bytes: int = sum(weight.nbytes for weight in self._decoder.parameters())
        with_own_products(self._decoder, hardware)
        if hardware.has_kernels:
            with_fused_norms(self._decoder, self.parts.gain)
        self.layers = [Layer(layer, self.parts) for layer in layers]
        head = model.get_output_embeddings().to(hardware.device)
        self._head: Any = with_own_products(head, hardware)

    def return_memory(self) -> None:
        """glibc keeps what is freed between oneDNN's small kernels, which grows to gigabytes."""
        if (
            self.weight_bytes > LARGE_BYTES
            and platform.libc_ver()[0] == "glibc"
            and not self.hardware.is_gpu
        ):
            ctypes.CDLL(None).malloc_trim(0)

    @property
    def decoder(self) -> Any:
        """Transformers' own, for a plain run of one prompt."""
        return self._decoder

    @property
    def head(self) -> Any:
        return self._head

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        embedded: Tensor = self._part(self.parts.embedding)(tokens)
        if self.parts.learned_positions:
            embedded = embedded + self._part(self.parts.learned_positions)(positions)
        return embedded

    def run(
        self,
        layers: range,
        hidden: Tensor,
        positions: Tensor,
        plan: AttentionPlan,
        kept: Collection[ReadPoint],
    ) -> tuple[Tensor, Interior]:
        """Passes packed tokens, [tokens, width], through `layers`; also reads inside the last."""
        entering, context = self._up_to_last(layers, hidden, positions, plan)
        output, interior = self.layers[layers[-1]].run(entering, {}, kept, **context)
        return output[0, : len(hidden)], interior

    def run_to_heads(
        self, layers: range, hidden: Tensor, positions: Tensor, plan: AttentionPlan
    ) -> tuple[Tensor, Tensor]:
        """As `run`, but gives the last layer's input and heads, for that layer's `finish`."""
        entering, context = self._up_to_last(layers, hidden, positions, plan)
        heads = self.layers[layers[-1]].heads(entering, **context)
        return entering[0, : len(hidden)], heads[0, : len(hidden)]

    def logits(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The fp32 logits of the last layer's output, and for each token whether all are finite."""
        return self._capped(self._head(self._normed(hidden))[: len(hidden)])

    def chosen_logits(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """As `logits`, for each state's own few `tokens` alone: [states, few]."""
        if isinstance(self._head, Adapted):
            logits, finite = self.logits(hidden)
            return logits.gather(1, tokens), finite
        normed = self._normed(hidden)[: len(hidden), None].float()
        return self._capped(row_sums(normed * self._head.weight[tokens].float()))

    def _normed(self, hidden: Tensor) -> Tensor:
        normed: Tensor = self._part(self.parts.final_norm)(pad_rows(hidden))
        return normed

    def _capped(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        finite = logits.sum(-1, dtype=torch.float32).isfinite()  # before the cap hides infinities
        if self._logit_cap is not None:
            logits = logits.div_(self._logit_cap).tanh_() * self._logit_cap
        return logits.float(), finite

    def _up_to_last(
        self, layers: range, hidden: Tensor, positions: Tensor, plan: AttentionPlan
    ) -> tuple[Tensor, dict[str, Any]]:
        """The last layer's padded input, and what else it is called with."""
        hidden, positions = pad_rows(hidden)[None], pad_rows(positions[:, None]).T
        contexts: dict[int, dict[str, Any]] = {index: {"plan": plan} for index in layers}
        if self._rotary:
            # Gemma 3 has a rotary table for each type of layer.
            by_type = isinstance(self._rotary.rope_type, dict)
            types = {i: (self._decoder.config.layer_types[i],) if by_type else () for i in layers}
            angles = {kind: self._rotary(hidden, positions, *kind) for kind in set(types.values())}
            for index, context in contexts.items():
                context["position_embeddings"] = angles[types[index]]
        for index in layers[:-1]:
            hidden = self.layers[index](hidden, **contexts[index])
        return hidden, contexts[layers[-1]]

    def _part(self, name: str) -> Any:
        return getattr(self._decoder, name)


def _check_supported(config: Any, rope_type: str | dict[str, str]) -> None:
    by_type = isinstance(rope_type, dict)
    rope_types = set(rope_type.values()) if isinstance(rope_type, dict) else {rope_type}
    static = STATIC_ROPE_TYPES - {"longrope"} if by_type else STATIC_ROPE_TYPES
    if dynamic := rope_types - static:
        raise CausalcheckError(
            f"The engine cannot run '{min(dynamic)}' rotary embeddings. "
            f"Use a model with one of: {', '.join(sorted(static))}."
        )
    if getattr(config, "use_bidirectional_attention", False) or not getattr(
        config, "is_causal", True
    ):
        raise CausalcheckError("The engine cannot run bidirectional attention. Use a causal model.")
