"""From two arms of a study to a finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.lab.plan import Each
from causalcheck.engine.metrics.described import described
from causalcheck.engine.model.edits import Arm, Scale
from causalcheck.engine.sections import Measure
from causalcheck.engine.stats.comparer import Comparer
from causalcheck.engine.stats.effect import UNBOUNDED, Alternative
from causalcheck.engine.stats.finding import Finding, Published, compare
from causalcheck.engine.stats.series import Series
from causalcheck.engine.study.examples import Sample
from causalcheck.engine.study.published import PublishedEffect, narrowed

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

    def compare(self, name: str, arm: Arm, against: Arm = None, is_margin: bool = False) -> Finding:
        """`is_margin` is for a claim of no effect, whose margin no published effect narrows."""
        baseline, treated = self._observe(against), self._observe(arm)
        paper = self.in_the_paper(arm)
        comparer = self._comparer(None if is_margin else paper, [baseline, treated])
        finding = comparer.compare(name, baseline.series, treated.series)
        if paper and isinstance(arm, Scale) and against is None and self._is_as_published(arm):
            edit, label = f"{arm.feature.id} ×{arm.value:g}", compare(finding, paper.change)
            printed = paper.change, paper.baseline, paper.significant
            return replace(
                finding, published=Published(paper.table, edit, *printed, label, finding.n)
            )
        return finding

    def rank(self, name: str, each: Each) -> tuple[Finding, Mapping[str, Arm]]:
        """Sets a condition among the draws of a group, which come back too."""
        lab, setting, count = self.lab, self.sample.setting, self.lab.study.controls.draws
        arm, draws = each.condition(lab), each.edits(lab, setting)
        if len(draws) < count:
            raise CausalcheckError(
                f"The control needs {count} draws, and there are only {len(draws)} "
                f"{each.group.replace('_', ' ')} in {setting}. Use more discovery rows, or a "
                "larger SAE."
            )
        found = self._ranked(name, arm, draws, 1)
        if found.verdict == "supported" and (picks := len(lab.chosen[1].candidates)) > 1:
            # The best of several would often beat single draws. Only now are more worth their cost.
            draws, inputs = each.edits(lab, setting, picks * count), lab.inputs(self.sample)
            lab.runner.generate([(setting, draw, inputs) for draw in draws.values()])
            found = self._ranked(name, arm, draws, picks)
        return found, draws

    def in_the_paper(self, arm: Arm) -> PublishedEffect | None:
        """For this feature and factor, at whatever position."""
        if not isinstance(arm, Scale) or arm.feature.id is None:
            return None
        metric = described(self.lab.study, self.measure, self.sample.setting).name
        return self.lab.published.find(arm.feature.id, self.sample.setting, arm.value, metric)

    def _is_as_published(self, arm: Scale) -> bool:
        return arm.at == self.lab.study.edits.at and self.sample.template is None

    def _ranked(self, name: str, arm: Arm, draws: Mapping[str, Arm], picked_from: int) -> Finding:
        baseline, treated = self._observe(None), self._observe(arm)
        drawn = {label: self._observe(draw) for label, draw in draws.items()}
        comparer = self._comparer(self.in_the_paper(arm), [baseline, treated, *drawn.values()])
        own = comparer.compare(name, baseline.series, treated.series)
        series = {label: each.series for label, each in drawn.items()}
        return comparer.rank(name, own, treated.series, series, picked_from)

    def _observe(self, arm: Arm) -> Observation:
        observation = self.lab.observer.observe(self.sample, arm, self.measure)
        self.used[observation.series.id] = observation.series
        return observation

    def _comparer(self, paper: PublishedEffect | None, observed: Sequence[Observation]) -> Comparer:
        lab, setting = self.lab, self.sample.setting
        metric = described(lab.study, self.measure, setting)
        unit, smallest = metric.unit, narrowed(metric.smallest_effect, paper, self.expect)
        if unit.bounds == UNBOUNDED and all(each.is_boolean for each in observed):
            unit = replace(unit, bounds=(0, 1))
        signature = lab.metric(self.measure, setting).signature
        return Comparer(lab.study.statistics, self.expect, smallest, signature, unit)
