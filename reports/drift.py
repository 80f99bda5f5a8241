"""Whether effects and baselines have moved from one run to another by more than noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from causalcheck.engine.stats.bootstrap import Array, influence_of
from causalcheck.engine.stats.effect import tail_of
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.multiplicity import holm
from causalcheck.engine.stats.series import mean_of
from causalcheck.reports.evidence import Examples

LEVEL = 0.05
LEAST_SHARE = 0.25
"""Of the smallest effect of interest. On the same rows, any change of rounding is significant."""


@dataclass(frozen=True)
class Drift:
    effect: Finding
    of_baseline: bool
    before: float
    after: float
    se: float
    is_paired: bool

    @property
    def p(self) -> float:
        # A normal tail, since a resampled p cannot get under the level divided by hundreds.
        return min(1.0, 2 * tail_of(abs(self.after - self.before), self.se, 0))


@dataclass(frozen=True)
class _OfClusters:
    """How much each cluster of an effect's rows adds to its baseline, and to its estimate."""

    rows: str
    baseline: Array
    estimate: Array


class Influences:
    """A run's table of examples, as far as a comparison needs it."""

    def __init__(self, examples: Examples) -> None:
        self._series = lru_cache(maxsize=128)(examples.series)

    def of(self, effect: Finding) -> _OfClusters | None:
        if effect.evidence is None:
            return None
        treated = self._series(effect.evidence.treated)
        others = effect.evidence.draws.values() or [effect.evidence.baseline]
        before, after = (
            influence_of(treated.score, statistics, treated.rows.clusters)
            for statistics in (mean_of(map(self._series, others)), treated.statistics)
        )
        return _OfClusters(treated.rows.sha256, before, after - before)


def drifts(
    pairs: Sequence[tuple[Finding, Finding]], first: Influences | None, second: Influences | None
) -> list[Drift]:
    """The moves that survive Holm's correction for all of them, and are large enough to matter."""
    distinct: dict[object, Drift] = {}
    for old, new in pairs:
        then, now = (first.of(old), second.of(new)) if first and second else (None, None)
        for move in _moves(old, new, then, now):
            what = None if move.of_baseline else new.name
            distinct.setdefault((new.setting, new.metric, what, move.before, move.after), move)
    moves = list(distinct.values())
    return [
        move
        for move, p in zip(moves, holm([move.p for move in moves]), strict=True)
        if p < LEVEL and abs(move.after - move.before) >= LEAST_SHARE * move.effect.smallest_effect
    ]


def _moves(
    old: Finding, new: Finding, then: _OfClusters | None, now: _OfClusters | None
) -> Iterator[Drift]:
    if then is None or now is None:
        yield Drift(new, False, old.estimate, new.estimate, math.hypot(old.se, new.se), False)
        return
    is_paired = then.rows == now.rows
    for name in ("baseline", "estimate"):
        a, b = getattr(then, name), getattr(now, name)
        se = _error(b - a) if is_paired else math.hypot(_error(a), _error(b))
        yield Drift(new, name == "baseline", getattr(old, name), getattr(new, name), se, is_paired)


def _error(influence: Array) -> float:
    count = len(influence)
    return math.sqrt(influence @ influence * count / max(1, count - 1))
