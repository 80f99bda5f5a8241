"""What a metric provides."""

from typing import Protocol

from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.examples import Example

Inputs = tuple[str, ...]


class Metric(Protocol):
    name: str
    unit: Unit
    signature: str
    """Everything besides the inputs that decides a score."""

    def inputs(self, output: str, example: Example) -> Inputs:
        """What a row's score depends on. Rows with equal inputs are scored once."""

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """Each row's sufficient statistics."""

    def score(self, sums: Array) -> Array:
        """The corpus score of summed statistics: [..., statistics] to [...]."""


def one_line(text: str) -> str:
    return " ".join(text.split())
