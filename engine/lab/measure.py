"""From two arms of a study to a finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from causalcheck.engine.features.edits import Arm, Scale
from causalcheck.engine.lab.evidence import shown
from causalcheck.engine.stats.comparer import Comparer
from causalcheck.engine.stats.effect import UNBOUNDED, Alternative
from causalcheck.engine.stats.finding import Finding, Published, compare
from causalcheck.engine.stats.series import Series
from causalcheck.engine.study.examples import Sample
from causalcheck.engine.study.fields import Measure
from causalcheck.engine.study.published import PublishedEffect

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab
    from causalcheck.engine.lab.observer import Observation


@dataclass(frozen=True)
class Gauge:
    """One measure on one sample, and the way that a claim expects it to move."""

    lab: Lab
    sample: Sample
    measure: Measure
    expect: Alternative
    used: dict[str, Series]
    """Gets every series on which a finding rests."""

    def compare(self, name: str, arm: Arm, against: Arm = None) -> Finding:
        both = self._observe(against), self._observe(arm)
        comparer = self._comparer(self._smallest_effect(arm), both)
        finding = self._compared(name, comparer, *both)
        return replace(
            finding, published=self._published(arm, finding) if against is None else None
        )

    def compare_with_margin(self, name: str, arm: Arm) -> Finding:
        """For a claim of no effect, whose margin no published effect narrows."""
        both = self._observe(None), self._observe(arm)
        margin = self.lab.scorer.smallest_effect(self.measure, self.sample.setting)
        finding = self._compared(name, self._comparer(margin, both), *both)
        return replace(finding, published=self._published(arm, finding))

    def rank(self, name: str, arm: Arm, draws: Mapping[str, Arm], picked_from: int = 1) -> Finding:
        both = self._observe(None), self._observe(arm)
        drawn = {label: self._observe(draw) for label, draw in draws.items()}
        comparer = self._comparer(self._smallest_effect(arm), [*both, *drawn.values()])
        own = self._compared(name, comparer, *both)
        series = {label: each.series for label, each in drawn.items()}
        return comparer.rank(name, own, both[1].series, series, picked_from)

    def _compared(
        self, name: str, comparer: Comparer, baseline: Observation, treated: Observation
    ) -> Finding:
        return replace(
            comparer.compare(name, baseline.series, treated.series),
            baseline_outputs=baseline.oddities,
            treated_outputs=treated.oddities,
            examples=shown(baseline.series, treated.series),
        )

    def _observe(self, arm: Arm) -> Observation:
        observation = self.lab.observer.observe(self.sample, arm, self.measure)
        self.used[observation.series.id] = observation.series
        return observation

    def _comparer(self, smallest_effect: float, observed: Sequence[Observation]) -> Comparer:
        lab, setting = self.lab, self.sample.setting
        unit = lab.scorer.unit(self.measure, setting)
        if unit.bounds == UNBOUNDED and all(each.is_boolean for each in observed):
            unit = replace(unit, bounds=(0, 1))
        signature = lab.metric(self.measure, setting).signature
        return Comparer(lab.study.statistics, self.expect, smallest_effect, signature, unit)

    def _smallest_effect(self, arm: Arm) -> float:
        """At most half of what the paper finds, or an exact replication could be refuted."""
        size = self.lab.scorer.smallest_effect(self.measure, self.sample.setting)
        paper = self._in_the_paper(arm)
        if not (paper and paper.significant and paper.change):
            return size
        is_claimed = self.expect in ("two-sided", "greater" if paper.change > 0 else "less")
        return min(size, abs(paper.change) / 2) if is_claimed else size

    def _in_the_paper(self, arm: Arm) -> PublishedEffect | None:
        """For this feature and factor, at whatever position."""
        if not isinstance(arm, Scale) or arm.feature.id is None:
            return None
        metric = self.lab.metric(self.measure, self.sample.setting).name
        return self.lab.published.find(arm.feature.id, self.sample.setting, arm.value, metric)

    def _published(self, arm: Arm, effect: Finding) -> Published | None:
        """Only for the very edit that was published: the same feature, factor and position."""
        paper = self._in_the_paper(arm)
        if not (paper and isinstance(arm, Scale)):
            return None
        if arm.at != self.lab.study.edits.at or self.sample.template is not None:
            return None
        edit, agreement = f"{arm.feature.id} ×{arm.value:g}", compare(effect, paper.change)
        return Published(
            paper.table, edit, paper.change, paper.baseline, paper.significant, agreement, effect.n
        )
