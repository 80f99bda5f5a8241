"""From the outputs of two arms to a finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from causalcheck.engine.features.edits import Arm, Scale
from causalcheck.engine.lab.evidence import oddities, shown
from causalcheck.engine.lab.plan import Measure
from causalcheck.engine.stats.bootstrap import (
    Alternative,
    Array,
    Effect,
    paired_bootstrap,
    percentile_p,
)
from causalcheck.engine.stats.control import against_draws
from causalcheck.engine.stats.finding import Finding, Published, SecondTest, compare
from causalcheck.engine.study.examples import Sample

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab
    from causalcheck.engine.model.model import Generation


@dataclass(frozen=True)
class Gauge:
    """One measure on one sample, and the way that a claim expects it to move."""

    lab: Lab
    sample: Sample
    measure: Measure
    expect: Alternative

    def compare(self, name: str, arm: Arm, against: Arm = None) -> Finding:
        lab, rules = self.lab, self.lab.study.statistics
        metric, examples = lab.metric(self.measure, self.sample.setting), lab.examples(self.sample)
        baseline, treated = (lab.outputs(self.sample, each) for each in (against, arm))
        before, after = self._statistics(baseline), self._statistics(treated)
        effect, second_test = self._bootstrap(before, after), None
        if rules.test == "percentile":
            sentences = [example.id for example in examples]
            resamples = rules.percentile_resamples
            p = percentile_p(
                before, after, sentences, self.expect, resamples, rules.seed, metric.score
            )
            second_test = SecondTest(effect.p, (p < rules.level) != (effect.p < rules.level))
            effect = replace(effect, p=p)
        return Finding.of(
            effect,
            lab.scorer.smallest_effect(self.measure, self.sample.setting),
            rules.level,
            fired_rows=sum(output.fired > 0 for output in treated),
            name=name,
            metric=metric.name,
            metric_signature=metric.signature,
            changed_rows=sum(a.text != b.text for a, b in zip(baseline, treated, strict=True)),
            baseline_outputs=oddities(examples, baseline),
            treated_outputs=oddities(examples, treated),
            examples=shown(examples, baseline, treated, metric.score(after) - metric.score(before)),
            setting=self.sample.setting,
            published=self._published(arm, metric.name, effect) if against is None else None,
            studentized=second_test,
        )

    def rank(self, name: str, arm: Arm, draws: Mapping[str, Arm]) -> Finding:
        """Compares an arm with the draws of a control. The estimate is its lead over their mean."""
        own, level = self.compare(name, arm), self.lab.study.statistics.level
        score = self.lab.metric(self.measure, self.sample.setting).score
        treated, *drawn = (
            self._statistics(self.lab.outputs(self.sample, each)) for each in (arm, *draws.values())
        )
        changes = [float(score(each.sum(0))) - own.baseline for each in drawn]
        lead = self._bootstrap(np.mean(drawn, axis=0), treated)
        return against_draws(own, lead, dict(zip(draws, changes, strict=True)), level)

    def _statistics(self, outputs: Sequence[Generation]) -> Array:
        metric = self.lab.metric(self.measure, self.sample.setting)
        return self.lab.statistics(self.sample, outputs, metric)

    def _bootstrap(self, before: Array, after: Array) -> Effect:
        rules = self.lab.study.statistics
        return paired_bootstrap(
            before,
            after,
            clusters=[example.document for example in self.lab.examples(self.sample)],
            alternative=self.expect,
            resamples=rules.resamples,
            seed=rules.seed,
            statistic=self.lab.metric(self.measure, self.sample.setting).score,
        )

    def _published(self, arm: Arm, metric: str, effect: Effect) -> Published | None:
        """Only for the very edit that was published: the same feature, factor and position."""
        if not isinstance(arm, Scale) or arm.at != self.lab.study.edits.at:
            return None
        if self.sample.template is not None or arm.feature.id is None:
            return None
        paper = self.lab.published.find(arm.feature.id, self.sample.setting, arm.value, metric)
        if paper is None:
            return None
        edit, agreement = f"{arm.feature.id} ×{arm.value:g}", compare(effect, paper.change)
        return Published(
            paper.table, edit, paper.change, paper.baseline, paper.significant, agreement
        )
