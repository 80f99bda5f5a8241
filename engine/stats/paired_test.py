"""From series to findings. A run and `causalcheck verify` both come this way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from causalcheck.engine.digest import digest
from causalcheck.engine.sections import Section
from causalcheck.engine.stats.bootstrap import MOST_RESAMPLES, Array, paired_bootstrap, percentile_p
from causalcheck.engine.stats.control import against_draws
from causalcheck.engine.stats.effect import Alternative, Effect
from causalcheck.engine.stats.finding import Evidence, Finding, SecondTest
from causalcheck.engine.stats.series import UNEDITED, Series, mean_of
from causalcheck.engine.stats.share import share_left
from causalcheck.engine.stats.shown import oddities, shown
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.stats.verdicts import judge

Resamples = Annotated[int, Field(gt=0, le=MOST_RESAMPLES)]


class Resampling(Section):
    level: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    test: Literal["studentized", "percentile"] = "studentized"
    """`percentile` sets the paper's test beside the studentized one, which always decides."""
    resamples: Resamples = 10_000
    percentile_resamples: Resamples = 1000
    seed: NonNegativeInt = 42

    @model_validator(mode="after")
    def _level_is_reachable(self) -> Self:
        self.check_reachable(tests=1)
        if self.test == "percentile" and 1 / (1 + self.percentile_resamples) >= self.level:
            raise ValueError(
                f"{self.percentile_resamples} percentile_resamples can never give "
                f"p < {self.level:g}. Use at least {int(1 / self.level)}"
            )
        return self

    def check_reachable(self, tests: int) -> None:
        """Whether p can get under the level after a correction for that many tests."""
        if tests / (1 + self.resamples) >= self.level:
            corrected = f" after a correction for {tests} tests" if tests > 1 else ""
            raise ValueError(
                f"{self.resamples} resamples can never give p < {self.level:g}{corrected}. "
                f"Use at least {int(tests / self.level)}"
            )


@dataclass(frozen=True)
class PairedTest:
    rules: Resampling
    alternative: Alternative
    smallest_effect: float
    signature: str
    unit: Unit
    gives_shares: bool = False

    def compare(self, name: str, baseline: Series, treated: Series) -> Finding:
        effect, level = self._bootstrap(baseline.statistics, treated), self.rules.level
        if baseline.arm == UNEDITED:
            effect = replace(effect, at_limit=self.unit.at_limit(effect, self.smallest_effect))
        changes = treated.score(treated.statistics) - baseline.score(baseline.statistics)
        fired = bool(treated.fired.any())
        judgement = judge(effect, self.smallest_effect, level, fired, self.unit.of)
        return Finding(
            **vars(effect),
            name=name,
            metric=treated.metric,
            metric_signature=self.signature,
            verdict=judgement.verdict,
            reason=judgement.reason,
            small=judgement.small,
            odds=judgement.odds,
            smallest_effect=self.smallest_effect,
            detectable_effect=effect.smallest_detectable(level),
            fired_rows=int(treated.fired.sum()),
            changed_rows=int(treated.differs_from(baseline).sum()),
            baseline_outputs=oddities(baseline),
            treated_outputs=oddities(treated),
            examples=shown(baseline, treated),
            setting=treated.setting,
            wrong_way_rows=None
            if self.alternative == "two-sided"
            else int(np.sum(effect.sign * changes < 0)),
            percentile=self._papers_test(baseline, treated, effect),
            share=share_left(baseline, treated, effect, self.rules.resamples, self.rules.seed)
            if self.gives_shares and baseline.arm == UNEDITED
            else None,
            evidence=self._evidence(name, baseline.id, treated.id, {}),
        )

    def rank(
        self,
        name: str,
        own: Finding,
        treated: Series,
        draws: Mapping[str, Series],
        picked_from: int = 1,
    ) -> Finding:
        """Sets `own` among a control's draws. The estimate is its lead over their mean."""
        assert own.evidence is not None
        changes = {label: draw.total - own.baseline for label, draw in draws.items()}
        lead = self._bootstrap(mean_of(draws.values()), treated)
        ranked = against_draws(own, lead, changes, self.rules.level, picked_from)
        ids = {label: draw.id for label, draw in draws.items()}
        evidence = self._evidence(name, own.evidence.baseline, treated.id, ids)
        return replace(ranked, name=name, evidence=evidence)

    def _bootstrap(self, before: Array, treated: Series) -> Effect:
        how = self.alternative, self.rules.resamples, self.rules.seed, treated.score
        after, clusters = treated.statistics, treated.rows.clusters
        effect = paired_bootstrap(before, after, clusters, *how, self.unit.bounds)
        return replace(effect, unit=self.unit.name)

    def _papers_test(self, baseline: Series, treated: Series, ours: Effect) -> SecondTest | None:
        rules = self.rules
        if rules.test != "percentile":
            return None
        how = self.alternative, rules.percentile_resamples, rules.seed, treated.score
        p = percentile_p(baseline.statistics, treated.statistics, treated.rows.ids, *how)
        return SecondTest(p, (p < rules.level) != (ours.p < rules.level))

    def _evidence(self, name: str, baseline: str, treated: str, draws: dict[str, str]) -> Evidence:
        id_ = digest(name, baseline, treated, draws, self.alternative)[:12]
        return Evidence(id_, baseline, treated, draws)
