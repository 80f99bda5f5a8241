"""One of Transformers' layers, which can be read, edited inside, and stopped at its heads.

Up to the heads' outputs, a token depends on those before it. From there on it stands alone, so the
rest of a layer can run on other tokens than the first part: more for edits, or only those read.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.architecture import Architecture
from causalcheck.engine.model.norms import epsilon_of
from causalcheck.engine.model.transfer import take
from causalcheck.engine.padding import pad_rows, row_sums

Taps = Mapping[ReadPoint, Callable[[Tensor], Tensor]]
"""By point, what to do to its values, [tokens and padding, width], as the layer runs."""


@dataclass(frozen=True)
class Interior:
    """Values from inside a layer: the residual stream that its MLP reads, and others if kept."""

    values: Mapping[ReadPoint, Tensor]
    norm: Any
    parallel: bool
    """Whether the MLP reads the layer's input, beside the attention and not after it."""

    def at(self, point: ReadPoint, places: Indices) -> Tensor:
        """The tokens at `places`, in fp32."""
        if point in self.values:
            return take(self.values[point], places).float()
        residual = take(self.values["mlp_residual"], places)
        if point == "mlp_input":
            return (self.norm(residual) if self.norm else residual).float()
        if self.norm is None:
            raise CausalcheckError(
                "This model has no norm before its MLPs. Use a transcoder of the MLP's input."
            )
        residual, width = residual.float(), residual.shape[1]
        if isinstance(self.norm, nn.LayerNorm):
            residual = residual - row_sums(residual)[:, None] / width
        variance = row_sums(residual.square())[:, None] / width
        return residual * (variance + epsilon_of(self.norm)).rsqrt()

    def without_mlp(self, places: Indices) -> Tensor:
        """The layer's output, less what its MLP adds."""
        residual = self.at("mlp_residual", places)
        return residual + self.at("attention", places) if self.parallel else residual


class Layer:
    """Calls take and give [1, tokens, width]; `context` is what the layer's attention needs."""

    def __init__(self, module: nn.Module, parts: Architecture) -> None:
        self._module, find = module, module.get_submodule
        attention, down = find(parts.attention), find(parts.down_projection)
        projection = attention.get_submodule(parts.output_projection)
        module.set_submodule(parts.attention, _Resumable(attention, projection))
        self._norm = find(parts.mlp_norm) if parts.mlp_norm else None
        self._parallel = bool(getattr(module, "use_parallel_residual", False))
        last = list(map(find, parts.output_norms)) if parts.output_norms else [projection, down]
        self._input_of: dict[ReadPoint, nn.Module] = {
            "head": projection,
            "mlp_residual": self._norm or find("mlp"),
            "neuron": down,
        }
        self._output_of: dict[ReadPoint, nn.Module] = {"attention": last[0], "mlp": last[1]}

    def __call__(self, hidden: Tensor, **context: Any) -> Tensor:
        output: Tensor = self._module(hidden, **context)
        return output

    def run(
        self, hidden: Tensor, taps: Taps, kept: Collection[ReadPoint], **context: Any
    ) -> tuple[Tensor, Interior]:
        keep = {"mlp_residual", *kept, *(["attention"] if self._parallel else [])}
        seen: dict[ReadPoint, Tensor] = {}

        def tap(point: ReadPoint, _: nn.Module, inputs: Any, output: Any = None) -> Tensor | None:
            values = (inputs[0] if output is None else output)[0]
            values = taps[point](values) if point in taps else values
            if point in keep:
                seen[point] = values
            return values[None] if point in taps else None

        with ExitStack() as hooks:
            for point, module in self._input_of.items():
                if point in keep or point in taps:
                    hooks.enter_context(module.register_forward_pre_hook(partial(tap, point)))
            for point, module in self._output_of.items():
                if point in keep or point in taps:
                    hooks.enter_context(module.register_forward_hook(partial(tap, point)))
            return self(hidden, **context), Interior(seen, self._norm, self._parallel)

    def heads(self, hidden: Tensor, **context: Any) -> Tensor:
        """The heads' outputs side by side. Nothing after them is computed."""

        def stop(_: nn.Module, inputs: tuple[Tensor]) -> None:
            raise _AtHeads(inputs[0])

        try:
            with self._input_of["head"].register_forward_pre_hook(stop):
                self(hidden, **context)
        except _AtHeads as reached:
            heads: Tensor = reached.args[0]
            return heads
        raise AssertionError("The layer did not call its output projection.")

    def finish(
        self, hidden: Tensor, heads: Tensor, taps: Taps, kept: Collection[ReadPoint]
    ) -> tuple[Tensor, Interior]:
        """The layer's output from its input and its heads' outputs, all [tokens, width]."""
        output, interior = self.run(pad_rows(hidden)[None], taps, kept, heads=pad_rows(heads)[None])
        return output[0, : len(hidden)], interior


class _AtHeads(Exception):
    """Leaves a layer's forward pass, with its heads' outputs."""


class _Resumable(nn.Module):
    """A layer's attention, of which only the output projection runs if it is given the heads."""

    def __init__(self, attention: nn.Module, projection: nn.Module) -> None:
        super().__init__()
        self.attention, self.projection = attention, projection

    def forward(self, *inputs: Any, heads: Tensor | None = None, **context: Any) -> Any:
        if heads is None:
            return self.attention(*inputs, **context)
        return self.projection(heads), None
