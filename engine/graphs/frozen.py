"""One run of a prompt, kept as the linear model that is left once patterns and norms are frozen."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.model.architecture import Gain
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.norms import epsilon_of
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.model.transfer import upload
from causalcheck.engine.model.weights import Adapted

DENSE = torch.contiguous_format


@dataclass(frozen=True)
class FrozenNorm:
    """A norm that divides by what it divided by in the run. States are [..., tokens, width]."""

    scale: Tensor | None = None
    """[tokens, width], with the gain. None where the model has no norm."""
    bias: Tensor | float = 0.0
    centres: bool = False

    def forward(self, states: Tensor) -> Tensor:
        """Without the bias."""
        return states if self.scale is None else self._centred(states) * self.scale

    def backward(self, gradients: Tensor, positions: slice) -> Tensor:
        return gradients if self.scale is None else self._centred(gradients * self.scale[positions])

    def _centred(self, states: Tensor) -> Tensor:
        return states - states.mean(-1, keepdim=True) if self.centres else states


@dataclass(frozen=True)
class FrozenAttention:
    """What a layer's attention adds to the residual stream, by the patterns of the run."""

    before: FrozenNorm
    W_V: Tensor  # [key heads * head width, width]
    b_V: Tensor
    pattern: Tensor  # [key heads, query heads of each, queries, keys]
    W_O: Tensor  # [width, heads * head width]
    b_O: Tensor
    after: FrozenNorm

    def forward(self, states: Tensor) -> Tensor:
        """Of [rows, tokens, width], without the biases."""
        values = self.before.forward(states) @ self.W_V.float().T
        return self.after.forward(self._written(values))

    def constant(self) -> Tensor:
        """What the biases add, whatever the states: [tokens, width]."""
        normed = self.b_O.new_zeros(self.pattern.shape[-1], len(self.b_O)) + self.before.bias
        values = normed @ self.W_V.float().T + self.b_V
        return self.after.forward(self._written(values[None])[0] + self.b_O)

    def backward(self, gradients: Tensor, positions: slice) -> Tensor:
        """The transpose of `forward`, for gradients that are zero past those positions."""
        pattern = self.pattern[..., positions, positions]
        heads = product(self.after.backward(gradients, positions), self.W_O)
        heads = heads.unflatten(-1, (*pattern.shape[:2], -1))
        # Each copy here changes the layout and the dtype at once.
        by_key_head = heads.permute(2, 3, 1, 0, 4).to(pattern.dtype, memory_format=DENSE, copy=True)
        mixed = pattern.flatten(1, 2).mT @ by_key_head.flatten(1, 2).flatten(2)
        values = mixed.unflatten(2, (len(heads), -1)).permute(2, 1, 0, 3)
        values = values.to(heads.dtype, memory_format=DENSE, copy=True).flatten(2)
        return self.before.backward(product(values, self.W_V), positions)

    def _written(self, values: Tensor) -> Tensor:
        values = values.unflatten(-1, (len(self.pattern), -1))
        heads = torch.einsum("rpkd,kgqp->rqkgd", values, self.pattern).flatten(2)
        return heads @ self.W_O.float().T


@dataclass(frozen=True)
class FrozenLayer:
    attention: FrozenAttention
    is_parallel: bool
    """Whether the MLP reads the layer's input, beside the attention and not after it."""
    norm: FrozenNorm
    """From the residual stream to what a transcoder reads."""
    read: Tensor  # [tokens, width]
    mlp_output: Tensor


@dataclass(frozen=True)
class FrozenRun:
    embeddings: Tensor  # [tokens, width]
    positions: Tensor
    """What a learned table of positions adds to them."""
    layers: list[FrozenLayer]
    final_norm: FrozenNorm
    last_state: Tensor
    """The last layer's output at the last token, in the model's dtype."""


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix` in the matrix's dtype. On AMD's CPUs, oneDNN is twice as fast as BLAS."""
    rows = rows.to(matrix.dtype)
    if rows.is_cpu and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        found: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix.T, None, "none", [], "")
        return found
    return rows @ matrix


def freeze(network: Network, tokens: Tokens, site: ReadPoint) -> FrozenRun:
    """`site` is where the transcoders read."""
    decoder, parts = network.decoder, network.parts
    if site == "mlp_normalized" and parts.mlp_norm is None:
        raise CausalcheckError(
            "This model has no norm before its MLPs. Use a transcoder of the MLP's input."
        )
    layers, final = getattr(decoder, parts.layers), getattr(decoder, parts.final_norm)
    names = [parts.attention, parts.attention_norm, parts.mlp_norm, *(parts.output_norms or ())]
    watched = [layer.get_submodule(name) for layer in layers for name in [*names, "mlp"] if name]
    ids = upload(np.array([tokens], np.int64), network.hardware.device)
    embedded = getattr(decoder, parts.embedding)(ids)
    with _recording([*watched, final]) as seen, _with_patterns(decoder):
        decoder(inputs_embeds=embedded, use_cache=False)
    embeddings = embedded[0].float()
    entering = network.embed(ids[0], torch.arange(len(tokens), device=ids.device)).float()
    return FrozenRun(
        embeddings,
        entering - embeddings,
        [_layer(network, layer, seen, site) for layer in layers],
        _norm(final, seen[final][0], parts.gain),
        seen[final][0][-1:],
    )


def unembedding(network: Network, tokens: Tensor) -> Tensor:
    """The tokens' rows of the output layer, less the mean row, which changes no probability."""
    weight = _weight(network.head)
    total = sum(block.sum(0, dtype=torch.float32) for block in weight.split(8192))
    return weight[tokens].float() - total / len(weight)


Seen = dict[nn.Module, tuple[Tensor, Tensor]]
"""By module, its input and its output. For attention, its output and its patterns."""


@contextmanager
def _recording(modules: list[nn.Module]) -> Iterator[Seen]:
    seen: Seen = {}

    def record(module: nn.Module, inputs: Any, output: Any) -> None:
        first, second = output if isinstance(output, tuple) else (inputs[0], output)
        seen[module] = first[0], second[0]

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record))
        yield seen


@contextmanager
def _with_patterns(decoder: Any) -> Iterator[None]:
    """Transformers' eager attention gives its patterns, and the engine's does not."""
    own = decoder.config._attn_implementation
    decoder.set_attn_implementation("eager")
    try:
        yield
    finally:
        decoder.set_attn_implementation(own)


def _layer(network: Network, layer: nn.Module, seen: Seen, site: ReadPoint) -> FrozenLayer:
    parts, find = network.parts, layer.get_submodule
    mlp_input, mlp_output = seen[find("mlp")]

    def norm(name: str | None, with_gain: bool = True) -> FrozenNorm:
        gain = parts.gain if with_gain else None
        return _norm(find(name), seen[find(name)][0], gain) if name else FrozenNorm()

    after_attention, after_mlp = parts.output_norms or (None, None)
    wrapped = find(parts.attention)
    W_V, b_V = _values(network, wrapped.get_submodule(f"attention.{parts.value_projection}"))
    output = wrapped.get_submodule(f"attention.{parts.output_projection}")
    pattern = seen[wrapped][1].float().unflatten(0, (len(W_V) // network.head_width, -1))
    attention = FrozenAttention(
        norm(parts.attention_norm), W_V, b_V, pattern, *_affine(output), norm(after_attention)
    )
    residual = seen[find(parts.mlp_norm)][0] if parts.mlp_norm else mlp_input
    reading = FrozenNorm() if site == "mlp_residual" else norm(parts.mlp_norm, site == "mlp_input")
    return FrozenLayer(
        attention,
        bool(getattr(layer, "use_parallel_residual", False)),
        reading,
        reading.forward(residual.float()) + reading.bias,
        (seen[find(after_mlp)][1] if after_mlp else mlp_output).float(),
    )


def _norm(module: Any, states: Tensor, gain: Gain | None) -> FrozenNorm:
    """Without `gain`, it stops short of the module's weights."""
    states, centres = states.float(), isinstance(module, nn.LayerNorm)
    spread = states.var(-1, correction=0) if centres else states.square().mean(-1)
    scale = (spread + epsilon_of(module)).rsqrt()[:, None]
    if gain is None:
        return FrozenNorm(scale, centres=centres)
    if centres:
        return FrozenNorm(scale * module.weight, module.bias.float(), centres)
    return FrozenNorm(scale * (module.weight.float() + (gain == "plus_one")))


def _values(network: Network, projection: nn.Module) -> tuple[Tensor, Tensor]:
    """The values' part of a projection that may make the queries and the keys too."""
    _, key_heads, head_width = network.slot_shape
    groups = key_heads if network.parts.fused_by_head else 1
    weight, bias = (
        each.unflatten(0, (groups, -1))[:, -key_heads * head_width // groups :].flatten(0, 1)
        for each in _affine(projection)
    )
    return weight, bias


def _affine(module: nn.Module) -> tuple[Tensor, Tensor]:
    weight = _weight(module)
    bias = module(weight.new_zeros(1, weight.shape[1]))[0].float()
    # Gradients are too small for fp16's range.
    return weight.float() if weight.dtype == torch.float16 else weight, bias


def _weight(module: Any) -> Tensor:
    if isinstance(module, Adapted):
        base = _weight(module.base)
        return (base + module.update()).to(base.dtype)
    weight: Tensor = module.weight
    return weight
