"""A Transformers model, taken apart so that any run of its layers can be called."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.architecture import ARCHITECTURES
from causalcheck.engine.model.attention import AttentionPlan, shared_attention
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.products import with_own_products
from causalcheck.engine.model.transfer import take
from causalcheck.engine.padding import pad_rows

ATTENTION = "causalcheck"
# The other kinds change with the longest sequence in the batch.
STATIC_ROPE_TYPES = {"default", "linear", "llama3", "yarn"}


@dataclass(frozen=True)
class MlpInput:
    """The residual stream between a layer's attention and its MLP."""

    residual: Tensor
    norm: Any
    epsilon: float

    def at(self, site: ReadPoint, places: Indices) -> Tensor:
        """The tokens at `places`, as a transcoder of that site reads them, in fp32."""
        residual = take(self.residual, places)
        if site == "mlp_input":
            residual = self.norm(residual)
        residual = residual.float()
        if site == "mlp_normalized":
            return residual * (residual.square().mean(-1, keepdim=True) + self.epsilon).rsqrt()
        return residual


class Network:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        model = _load(folder, hardware.dtype)
        self.hardware = hardware
        self._decoder = model.get_decoder().to(hardware.device)
        self._decoder.set_attn_implementation(ATTENTION)
        self._logit_cap = getattr(model.config, "final_logit_softcapping", None)

        config, self._parts = self._decoder.config, ARCHITECTURES[model.config.model_type]
        self._layers, self._rotary = map(self._part, (self._parts.layers, self._parts.positions))
        _check_supported(config, self._rotary.rope_type)
        ends = model.generation_config.eos_token_id
        self.end_tokens: list[int] = [ends] if isinstance(ends, int) else list(ends or [])
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        self.context: int = config.max_position_embeddings
        head_width = getattr(self._layers[0], self._parts.attention).head_dim
        self.slot_shape = 2, config.num_key_value_heads, head_width
        self.slot_bytes = torch.Size(self.slot_shape).numel() * hardware.dtype.itemsize
        self.weight_bytes: int = sum(weight.nbytes for weight in self._decoder.parameters())
        with_own_products(self._decoder, hardware)
        self._head = with_own_products(model.get_output_embeddings().to(hardware.device), hardware)

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self._part(self._parts.embedding)(tokens)
        return embedded

    def run(
        self, layers: range, hidden: Tensor, positions: Tensor, plan: AttentionPlan
    ) -> tuple[Tensor, MlpInput]:
        """Passes packed tokens, [tokens, width], through `layers`; keeps the last MLP's input."""
        count = len(hidden)
        hidden, positions = pad_rows(hidden)[None], pad_rows(positions[:, None]).T
        # Gemma 3 has a rotary table for each type of layer.
        by_type = isinstance(self._rotary.rope_type, dict)
        types = {i: (self._decoder.config.layer_types[i],) if by_type else () for i in layers}
        angles = {kind: self._rotary(hidden, positions, *kind) for kind in set(types.values())}
        norm, seen = getattr(self._layers[layers[-1]], self._parts.mlp_norm), []
        with norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
            for index in layers:
                layer = self._layers[index]
                hidden = layer(hidden, position_embeddings=angles[types[index]], plan=plan)
        return hidden[0, :count], MlpInput(seen[0], norm, self._decoder.config.rms_norm_eps)

    def logits(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The fp32 logits of the last layer's output, and for each token whether all are finite."""
        logits = self._head(self._part(self._parts.final_norm)(pad_rows(hidden)))[: len(hidden)]
        finite = logits.sum(-1, dtype=torch.float32).isfinite()  # before the cap hides infinities
        if self._logit_cap is not None:
            logits = logits.div_(self._logit_cap).tanh_() * self._logit_cap
        return logits.float(), finite

    def _part(self, name: str) -> Any:
        return getattr(self._decoder, name)


def _load(folder: Path, dtype: torch.dtype) -> Any:
    from transformers import AttentionInterface, AutoModelForCausalLM

    AttentionInterface.register(ATTENTION, shared_attention)
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            use_safetensors=True,
            use_kernels=False,  # kernels fetched from the hub would change results under one key
            output_loading_info=True,
        )
    except Exception as error:  # Transformers passes on whatever its readers raise
        raise CausalcheckError(
            f"Could not load the weights in {folder}: {first_line(error)}. "
            "The engine needs a whole model in safetensors files."
        ) from error
    model, findings = loaded
    if missing := sorted(findings["missing_keys"]):
        raise CausalcheckError(
            f"The model in {folder} lacks {len(missing)} weights, such as {missing[0]}, which "
            "would be random. Use a whole causal language model."
        )
    return model.eval().requires_grad_(False)


def _check_supported(config: Any, rope_type: str | dict[str, str]) -> None:
    rope_types = set(rope_type.values()) if isinstance(rope_type, dict) else {rope_type}
    if dynamic := rope_types - STATIC_ROPE_TYPES:
        raise CausalcheckError(
            f"The engine cannot run '{min(dynamic)}' rotary embeddings. "
            f"Use a model with one of: {', '.join(sorted(STATIC_ROPE_TYPES))}."
        )
    if getattr(config, "use_bidirectional_attention", False):
        raise CausalcheckError("The engine cannot run bidirectional attention. Use a causal model.")
