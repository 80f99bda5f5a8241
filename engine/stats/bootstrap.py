"""Paired bootstraps: the studentized one, and the percentile one that papers use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.stats.allowance import Array as Array
from causalcheck.engine.stats.allowance import (
    checked_bounds,
    effective_count,
    span_of,
    unseen_cluster,
)
from causalcheck.engine.stats.effect import Alternative, Effect, tail_of, z_of

Statistic = Callable[[Array], Array]
"""A corpus metric: from sums of sufficient statistics, [..., statistics], to scores, [...]."""

MOST_RESAMPLES = 1_000_000
BLOCK_CELLS = 2**24
CELLS_A_PRODUCT = 2**18
LEAST_SPREAD = 0.25


def paired_bootstrap(
    baseline: ArrayLike,
    treated: ArrayLike,
    clusters: ArrayLike | None = None,
    alternative: Alternative = "greater",
    resamples: int = 10_000,
    seed: int = 42,
    statistic: Statistic | None = None,
    bounds: Sequence[float | None] | None = None,
) -> Effect:
    """Compares two arms on the same rows. Rows with one label in `clusters` are drawn together.

    Each row has one score or, with `statistic`, a vector of sufficient statistics. `bounds` are
    the lowest and the highest score that the metric can give.
    """
    before, after, statistic = _checked(baseline, treated, statistic, alternative, resamples)
    n, bounds = len(before), checked_bounds(bounds)
    span = span_of(statistic(np.vstack((before, after))), bounds)
    sizes, before, after = _by_cluster(clusters, np.ones(n), before, after)
    count = len(sizes)
    scores = float(statistic(before.sum(0))), float(statistic(after.sum(0)))
    estimate = scores[1] - scores[0]

    influence = _influence(statistic, after) - _influence(statistic, before)
    se = float(np.sqrt(influence @ influence))
    columns = np.column_stack(
        (influence, influence**2, influence * sizes, sizes, sizes**2, before, after)
    )
    sums = np.hstack([columns.T @ weights for weights in _weights(count, resamples, seed)])
    u, uu, um, m, mm = sums[:5]
    resampled_before, resampled_after = np.split(sums[5:].T, 2, axis=1)
    errors = statistic(resampled_after) - statistic(resampled_before) - estimate
    spread = uu - 2 * (u / m) * um + (u / m) ** 2 * mm
    # A resample of nothing but ties has no spread of its own, and borrows the sample's. One of
    # near ties has so little that it would put a bound anywhere.
    resampled_se = np.where(spread > 1e-9 * uu, np.sqrt(np.abs(spread)) * n / m, se)
    resampled_se = resampled_se.clip(min=LEAST_SPREAD * se)
    pivots = errors * np.divide(se, resampled_se, out=np.zeros(resamples), where=resampled_se > 0)
    pivots.sort()

    se *= (count / (count - 1)) ** 0.5 if count > 1 else 0
    changed = int(np.sum(statistic(before) != statistic(after)))
    unseen = unseen_cluster(estimate, influence, sizes, changed, span)
    rise = _OneSided(estimate, pivots, se, unseen[0], changed)
    fall = _OneSided(-estimate, -pivots[::-1], se, unseen[1], changed)
    most = math.inf if None in bounds else span
    ci, ci90 = (
        (max(-most, rise.at_least(tail)), min(most, -fall.at_least(tail))) for tail in (0.025, 0.05)
    )
    return Effect(
        *(estimate, ci, ci90, _p_of(alternative, rise.p, fall.p), se, alternative),
        *(*scores, n, count),
        effective_clusters=effective_count(sizes),
        unseen=unseen,
        bounds=bounds,
    )


@dataclass(frozen=True)
class _OneSided:
    """The test that a change is above zero, and the lower bound that always agrees with it.

    Among many ties a few changed rows can look skewed by chance, and the bootstrap then trusts the
    short side too far. So neither is ever bolder than the normal approximation.
    """

    estimate: float
    sorted_pivots: Array
    se: float
    unseen: float
    changed_clusters: int

    @property
    def p(self) -> float:
        count = len(self.sorted_pivots)
        as_far = count - int(self.sorted_pivots.searchsorted(self.estimate))
        all_one_way_by_chance = 0.5**self.changed_clusters
        others = tail_of(self.estimate, self.se, self.unseen), all_one_way_by_chance
        return max((1 + as_far) / (1 + count), *others)

    def at_least(self, tail: float) -> float:
        place = max(1, math.ceil(round(tail * (1 + len(self.sorted_pivots)), 9)) - 1)
        resampled = float(self.sorted_pivots[-place])
        bound = self.estimate - max(resampled, z_of(tail) * self.se, -math.log(tail) * self.unseen)
        return bound if self.p < tail else min(bound, 0.0)


def percentile_p(
    baseline: ArrayLike,
    treated: ArrayLike,
    clusters: ArrayLike | None = None,
    alternative: Alternative = "greater",
    resamples: int = 1000,
    seed: int = 42,
    statistic: Statistic | None = None,
) -> float:
    """The share of resamples in which the change fails to go the claimed way, never 0."""
    before, after, statistic = _checked(baseline, treated, statistic, alternative, resamples)
    before, after = _by_cluster(clusters, before, after)
    blocks = _weights(len(before), resamples, seed)
    changes = np.concatenate([statistic(w.T @ after) - statistic(w.T @ before) for w in blocks])
    greater, less = (float(1 + np.sum(side * changes <= 0)) / (1 + resamples) for side in (1, -1))
    return _p_of(alternative, greater, less)


def _p_of(alternative: Alternative, greater: float, less: float) -> float:
    two_sided = min(1.0, 2 * min(greater, less))
    return {"greater": greater, "less": less, "two-sided": two_sided}[alternative]


def influence_of(statistic: Statistic, rows: Array, clusters: ArrayLike) -> Array:
    """What each cluster adds to a score's error. Its square sums to the score's variance."""
    [sums] = _by_cluster(clusters, rows)
    return _influence(statistic, sums)


def mean(sums: Array) -> Array:
    """The mean, from the sufficient statistics (score, 1)."""
    return sums[..., 0] / sums[..., 1]


def _checked(
    baseline: ArrayLike,
    treated: ArrayLike,
    statistic: Statistic | None,
    alternative: str,
    resamples: int,
) -> tuple[Array, Array, Statistic]:
    before, after = np.asarray(baseline, float), np.asarray(treated, float)
    if before.shape != after.shape or before.ndim != (2 if statistic else 1) or not before.size:
        raise CausalcheckError(
            f"The baseline has shape {before.shape} and the treated arm {after.shape}. Give both "
            "one score a row or, with `statistic`, one vector a row."
        )
    if not (np.isfinite(before).all() and np.isfinite(after).all()):
        raise CausalcheckError("Some scores are NaN or infinite. Every row needs a finite score.")
    if alternative not in get_args(Alternative):
        remedy = suggest(alternative, get_args(Alternative))
        raise CausalcheckError(f"Unknown alternative '{alternative}'. {remedy}")
    if not 1 <= resamples <= MOST_RESAMPLES:
        raise CausalcheckError(f"Use 1 to {MOST_RESAMPLES:,} resamples, not {resamples:,}.")
    if statistic is None:
        before, after = (np.column_stack((x, np.ones(len(x)))) for x in (before, after))
    return before, after, statistic or mean


def _by_cluster(clusters: ArrayLike | None, *arrays: Array) -> Iterator[Array]:
    rows = len(arrays[0])
    labels = np.arange(rows) if clusters is None else np.asarray(clusters)
    if labels.shape != (rows,):
        raise CausalcheckError(f"There are {rows} rows and {labels.size} labels. Give one a row.")
    order = np.argsort(labels, kind="stable")
    _, starts = np.unique(labels[order], return_index=True)
    return (np.add.reduceat(array[order], starts) for array in arrays)


def _influence(statistic: Statistic, clusters: Array) -> Array:
    """How fast the score moves with each cluster's weight: the delta method, numerically."""
    total, step = clusters.sum(0), 1e-3
    slope = (statistic(total + step * clusters) - statistic(total - step * clusters)) / (2 * step)
    return np.asarray(slope - slope.mean())


def _weights(clusters: int, resamples: int, seed: int) -> Iterator[Array]:
    """How often each cluster is drawn: [clusters, resamples], in blocks of bounded memory."""
    size, part = (max(1, cells // clusters) for cells in (BLOCK_CELLS, CELLS_A_PRODUCT))
    for start in range(0, resamples, size):
        block = _block(clusters, min(size, resamples - start), (seed, start))
        for first in range(0, len(block), part):
            yield block[first : first + part].astype(float).T


@lru_cache(maxsize=32)  # the effects of a study all draw the same resamples
def _block(clusters: int, resamples: int, seed: tuple[int, int]) -> NDArray[np.uint8]:
    """In bytes, so that those of 50,000 clusters can be kept. No count comes near 255."""
    random = np.random.default_rng(seed)
    counts = np.empty((resamples, clusters), np.uint8)
    for part in np.array_split(counts, -(-counts.size // CELLS_A_PRODUCT)):
        draws = random.integers(clusters, size=part.shape)
        draws += np.arange(len(part))[:, None] * clusters
        part[:] = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return counts
