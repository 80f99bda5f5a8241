"""A metric that is a user's plain function of an output and its reference."""

import math
import runpy
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from causalcheck.engine.digest import file_digest
from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.metrics.metric import Inputs
from causalcheck.engine.stats.bootstrap import Array, mean
from causalcheck.engine.stats.effect import UNBOUNDED, Bounds
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.examples import Example


class Function:
    def __init__(self, address: str, unit: str | None = None, bounds: Bounds = UNBOUNDED) -> None:
        """`address` is `file.py:function` or `package.module:function`."""
        place, _, name = address.rpartition(":")
        try:
            names = runpy.run_path(place) if place.endswith(".py") else vars(resolve_name(place))
        except Exception as error:  # the user's module may raise anything
            raise CausalcheckError(
                f"Cannot load the metric's module {place}: {first_line(error)}. Correct it, or "
                "the task's metric."
            ) from error
        if not callable(names.get(name)):
            functions = [key for key, value in names.items() if callable(value)]
            raise CausalcheckError(f"{place} has no function '{name}'. {suggest(name, functions)}")
        self._function: Callable[[str, str], float] = names[name]
        file = Path(names["__file__"])
        # With its brackets, the name can never be taken for that of a corpus metric.
        self.name, self.signature = f"{name}()", f"{file.name} {file_digest(file)[:12]}"
        self.unit = Unit(unit or f"on {self.name}", bounds)

    def inputs(self, output: str, example: Example) -> Inputs:
        return output, example.reference

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """True and False stay as they are, since they show the metric's range."""
        return [[self._score_of(*row), True] for row in inputs]

    def score(self, sums: Array) -> Array:
        return mean(sums)

    def _score_of(self, output: str, reference: str) -> float:
        value = self._function(output, reference)
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise CausalcheckError(
                f"The metric {self.name} gave {value!r} for the output {output[:60]!r}. "
                "Make it return a finite number for every output."
            )
        low, high = self.unit.bounds
        if (low is not None and value < low) or (high is not None and value > high):
            raise CausalcheckError(
                f"The metric {self.name} gave {value!r} for the output {output[:60]!r}, which is "
                "outside the task's bounds. Correct the metric or the bounds."
            )
        return bool(value) if isinstance(value, bool | np.bool_) else float(value)
