"""From two arms of a study to a finding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from causalcheck.engine.features.edits import Arm, Scale
from causalcheck.engine.lab.evidence import shown
from causalcheck.engine.stats.bootstrap import Alternative
from causalcheck.engine.stats.comparer import Comparer
from causalcheck.engine.stats.finding import Finding, Published, compare
from causalcheck.engine.stats.series import Series
from causalcheck.engine.study.examples import Sample
from causalcheck.engine.study.fields import Measure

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
        baseline, treated = self._observe(against), self._observe(arm)
        finding = self._comparer().compare(name, baseline.series, treated.series)
        return replace(
            finding,
            baseline_outputs=baseline.oddities,
            treated_outputs=treated.oddities,
            examples=shown(baseline.series, treated.series),
            published=self._published(arm, finding) if against is None else None,
        )

    def rank(self, name: str, arm: Arm, draws: Mapping[str, Arm]) -> Finding:
        own, treated = self.compare(name, arm), self._observe(arm).series
        drawn = {label: self._observe(draw).series for label, draw in draws.items()}
        return self._comparer().rank(name, own, treated, drawn)

    def _observe(self, arm: Arm) -> Observation:
        observation = self.lab.observer.observe(self.sample, arm, self.measure)
        self.used[observation.series.id] = observation.series
        return observation

    def _comparer(self) -> Comparer:
        lab, rules, setting = self.lab, self.lab.study.statistics, self.sample.setting
        return Comparer(
            rules,
            self.expect,
            lab.scorer.smallest_effect(self.measure, setting),
            lab.metric(self.measure, setting).signature,
            by_percentile=rules.test == "percentile",
        )

    def _published(self, arm: Arm, effect: Finding) -> Published | None:
        """Only for the very edit that was published: the same feature, factor and position."""
        if not isinstance(arm, Scale) or arm.at != self.lab.study.edits.at:
            return None
        if self.sample.template is not None or arm.feature.id is None:
            return None
        setting = self.sample.setting
        paper = self.lab.published.find(arm.feature.id, setting, arm.value, effect.metric)
        if paper is None:
            return None
        edit, agreement = f"{arm.feature.id} ×{arm.value:g}", compare(effect, paper.change)
        return Published(
            paper.table, edit, paper.change, paper.baseline, paper.significant, agreement
        )
