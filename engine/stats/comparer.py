"""From series to findings. A run and `causalcheck verify` both come this way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from causalcheck.engine.digest import digest
from causalcheck.engine.stats.bootstrap import (
    Alternative,
    Array,
    Effect,
    paired_bootstrap,
    percentile_p,
)
from causalcheck.engine.stats.control import against_draws
from causalcheck.engine.stats.finding import Evidence, Finding, SecondTest
from causalcheck.engine.stats.series import Series
from causalcheck.engine.stats.verdicts import judge
from causalcheck.engine.study.schema import Statistics


@dataclass(frozen=True)
class Comparer:
    rules: Statistics
    alternative: Alternative
    smallest_effect: float
    signature: str
    by_percentile: bool = False

    def compare(self, name: str, baseline: Series, treated: Series) -> Finding:
        before, after, rules = baseline.statistics, treated.statistics, self.rules
        effect, second_test = self._bootstrap(before, treated), None
        if self.by_percentile:
            how = self.alternative, rules.percentile_resamples, rules.seed, treated.score
            p = percentile_p(before, after, treated.rows.ids, *how)
            second_test = SecondTest(effect.p, (p < rules.level) != (effect.p < rules.level))
            effect = replace(effect, p=p)
        judgement = judge(effect, self.smallest_effect, rules.level, bool(treated.fired.any()))
        return Finding(
            **vars(effect),
            name=name,
            metric=treated.metric,
            metric_signature=self.signature,
            verdict=judgement.verdict,
            reason=judgement.reason,
            small=judgement.small,
            smallest_effect=self.smallest_effect,
            detectable_effect=effect.smallest_detectable(rules.level),
            fired_rows=int(treated.fired.sum()),
            changed_rows=int(treated.differs_from(baseline).sum()),
            setting=treated.setting,
            studentized=second_test,
            evidence=self._evidence(name, baseline.id, treated.id, {}),
        )

    def rank(
        self, name: str, own: Finding, treated: Series, draws: Mapping[str, Series]
    ) -> Finding:
        """Sets `own` among a control's draws. The estimate is its lead over their mean."""
        assert own.evidence is not None
        drawn = [draw.statistics for draw in draws.values()]
        changes = [float(treated.score(each.sum(0))) - own.baseline for each in drawn]
        lead = self._bootstrap(np.mean(drawn, axis=0), treated)
        ranked = against_draws(own, lead, dict(zip(draws, changes, strict=True)), self.rules.level)
        ids = {label: draw.id for label, draw in draws.items()}
        evidence = self._evidence(name, own.evidence.baseline, treated.id, ids)
        return replace(ranked, name=name, evidence=evidence)

    def _bootstrap(self, before: Array, treated: Series) -> Effect:
        how = self.alternative, self.rules.resamples, self.rules.seed, treated.score
        return paired_bootstrap(before, treated.statistics, treated.rows.clusters, *how)

    def _evidence(self, name: str, baseline: str, treated: str, draws: dict[str, str]) -> Evidence:
        id_ = digest(name, baseline, treated, draws, self.alternative)[:12]
        return Evidence(id_, baseline, treated, draws)
