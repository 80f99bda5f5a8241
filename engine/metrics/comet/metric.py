"""COMET as a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from causalcheck.engine.metrics.metric import Inputs, one_line
from causalcheck.engine.stats.bootstrap import Array, mean
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.examples import Example

Predict = Callable[[Sequence[Inputs]], list[float]]
"""Scores rows of (source, translation, reference)."""


@dataclass
class Comet:
    """The mean score, times 100."""

    predict: Predict
    signature: str
    name: str = "comet"
    unit = Unit("COMET points")  # a regression's output, which has no fixed range

    def inputs(self, output: str, example: Example) -> Inputs:
        return example.source, one_line(output), example.reference

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        return [[100 * score, 1.0] for score in self.predict(inputs)]

    def score(self, sums: Array) -> Array:
        return mean(sums)
