"""The allowance for what a sample has missed, which no resampling of it can see.

A sample of K clusters has a 5% chance of holding none of a kind that makes up 3 in K. So no bound
may lie nearer to the estimate than three such clusters would move it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.stats.effect import UNBOUNDED, Bounds

Array = NDArray[np.float64]

TAIL_REACH = 2
"""An unseen cluster may lie this many times as far out as the furthest that was seen."""
TELLING_CHANGES = 10
"""With this many changed clusters, their sizes count for as much as the metric's range."""
ROUNDING = 1e-6


def effective_count(sizes: Array) -> float:
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def unseen_cluster(
    estimate: float, influence: Array, sizes: Array, changed: int, span: float
) -> tuple[float, float]:
    """How far one unseen cluster would move the estimate: down, and up."""
    effective = effective_count(sizes)
    # While few clusters have changed, the next could change by the metric's whole range.
    unknown = (1 - changed / len(sizes)) * TELLING_CHANGES / (TELLING_CHANGES + changed)
    # Where all have changed alike, the next could fail to.
    least = max(span * unknown, abs(estimate)) / effective
    # A cluster that is merely large shows no long tail.
    typical = influence * np.minimum(1, sizes.sum() / effective / sizes)
    down, up = (max(least, TAIL_REACH * float(each.max())) for each in (-typical, typical))
    return down, up


def checked_bounds(bounds: Sequence[float | None] | None) -> Bounds:
    """An infinite end is an open one."""
    if bounds is None:
        return UNBOUNDED
    if len(bounds) == 2:
        low = -math.inf if bounds[0] is None else float(bounds[0])
        high = math.inf if bounds[1] is None else float(bounds[1])
        if low < high:
            return (low if low > -math.inf else None), (high if high < math.inf else None)
    raise CausalcheckError(
        f"The bounds {list(bounds)} are no range. Give the lowest score, and then the highest."
    )


def span_of(scores: Array, bounds: Bounds) -> float:
    """The metric's range. At an open end, the scores that were seen stand in for it."""
    seen = float(scores.min()), float(scores.max())
    low, high = (each if end is None else end for end, each in zip(bounds, seen, strict=True))
    slack = ROUNDING * max(1, high - low)
    if seen[0] < low - slack or seen[1] > high + slack:
        raise CausalcheckError(
            f"The scores run from {seen[0]:g} to {seen[1]:g}, which is outside the metric's "
            "bounds. Correct the metric or its bounds."
        )
    return high - low
