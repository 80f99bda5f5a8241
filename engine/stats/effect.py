"""A measured change, and what it rules out."""

import math
from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Literal

Alternative = Literal["greater", "less", "two-sided"]
Bounds = tuple[float | None, float | None]
"""A metric's lowest and highest score. None is an open end."""

UNBOUNDED: Bounds = None, None
DOWN, UP = -1, 1
FEWEST_CLUSTERS, FEWEST_EFFECTIVE_CLUSTERS = 20, 15
POWER = 0.8


@dataclass(frozen=True)
class Effect:
    """Treated less baseline."""

    estimate: float
    ci: tuple[float, float]
    """The 95% interval."""
    ci90: tuple[float, float]
    """The 90% interval, whose ends are the one-sided 95% bounds."""
    p: float
    se: float
    alternative: Alternative
    baseline: float
    treated: float
    n: int
    clusters: int
    _: KW_ONLY
    effective_clusters: float | None = None
    """How many clusters of equal size would say as much."""
    unseen: tuple[float, float] = (0.0, 0.0)
    """How far one cluster of a kind that the sample missed would move the estimate: down, up."""
    bounds: Bounds = UNBOUNDED
    unit: str = ""
    at_limit: str | None = None
    """If the baseline lies at an end of the metric's range, what that says of the model."""

    @property
    def sign(self) -> int:
        """The claimed direction: +1 or -1, and that of the estimate if either will do."""
        if self.alternative == "two-sided":
            return UP if self.estimate >= 0 else DOWN
        return UP if self.alternative == "greater" else DOWN

    @property
    def sides(self) -> tuple[int, ...]:
        """The directions in which a change would bear the claim out."""
        return (DOWN, UP) if self.alternative == "two-sided" else (self.sign,)

    @property
    def independent_cases(self) -> float:
        return self.effective_clusters or self.clusters

    @property
    def has_enough_rows(self) -> bool:
        return (
            self.clusters >= FEWEST_CLUSTERS and self.independent_cases >= FEWEST_EFFECTIVE_CLUSTERS
        )

    @property
    def has_interval(self) -> bool:
        """One score throughout, on a metric without bounds, gives an interval of no width."""
        return self.has_enough_rows and self.ci[0] < self.ci[1]

    @property
    def excludes_zero(self) -> bool:
        """Whether the 95% interval does."""
        return self.ci[0] > 0 or self.ci[1] < 0

    def room(self, side: int) -> float:
        """How far the metric can move that way from the baseline."""
        end = self.bounds[side == UP]
        return math.inf if end is None else side * (end - self.baseline)

    def bound(self, side: int, level: float) -> float:
        """The one-sided bound on that side. At a level of 0.05 it is an end of `ci90`."""
        reach = max(z_of(level) * self._spread(side), -math.log(level) * self.unseen[side == UP])
        return self.estimate + side * reach

    def p_beyond(self, value: float, side: int) -> float:
        """The p-value of the claim that the change lies on that side of `value`."""
        distance = side * (self.estimate - value)
        return tail_of(distance, self._spread(-side), self.unseen[side == DOWN])

    def p_short_of(self, size: float) -> float:
        """The p-value of the claim that the change falls short of `size` in the claimed way."""
        return max(self.p_beyond(side * size, -side) for side in self.sides)

    def smallest_detectable(self, level: float = 0.05) -> float:
        """The true effect that a test at `level` on such a sample finds four times in five."""
        return max(sum(parts) for parts in self._detectable(level))

    def rows_to_detect(self, size: float, level: float) -> float:
        """The standard error falls with the root of the rows, and the allowance with the rows."""
        return self.n * max(
            ((error + math.sqrt(error**2 + 4 * allowance * size)) / (2 * size)) ** 2
            for error, allowance in self._detectable(level)
        )

    def _detectable(self, level: float) -> list[tuple[float, float]]:
        """For the bootstrap's bound and for the allowance: the part of each kind."""
        tail, margin = level / len(self.sides), z_of(1 - POWER) * self.se
        return [(z_of(tail) * self.se + margin, 0.0), (margin, -math.log(tail) * max(self.unseen))]

    def _spread(self, side: int) -> float:
        """The standard error that would put a normal bound where the bootstrap put its own."""
        return side * (self.ci90[side == UP] - self.estimate) / z_of(0.05)


def z_of(tail: float) -> float:
    return NormalDist().inv_cdf(1 - tail)


def tail_of(distance: float, spread: float, unseen: float) -> float:
    """The chance of erring by `distance`: through noise, or by missing enough rare clusters."""
    noise = math.erfc(distance / spread / math.sqrt(2)) / 2 if spread > 0 else float(distance <= 0)
    missed = math.exp(-max(distance, 0) / unseen) if unseen > 0 else 0.0
    return max(noise, min(missed, 0.5))
