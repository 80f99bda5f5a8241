"""Computing a report's effects and verdicts again, from its table of examples."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

import numpy as np

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.metric import Inputs
from causalcheck.engine.metrics.table import METRICS
from causalcheck.engine.papers.translation import switch  # noqa: F401 (it registers its rule)
from causalcheck.engine.redaction import is_redacted
from causalcheck.engine.stats import pooled  # noqa: F401 (as do these)
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Conclusion, Judgement, all_of
from causalcheck.engine.stats.paired_test import PairedTest
from causalcheck.engine.stats.rules import RULES
from causalcheck.engine.stats.series import Series, mean_of
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.sections import Statistics
from causalcheck.reports.evidence import Examples
from causalcheck.reports.merge import flattened
from causalcheck.reports.published import with_one_label
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.verification import Verification, differences

RESCORED_ROWS = 16
NOT_RECOMPUTED = "reason", "at_limit", "decides", "judged_by", "treatment"
EVIDENCE = "the evidence"


class Recomputer:
    def __init__(
        self, report: Report, rules: Statistics, examples: Examples, result: Verification
    ) -> None:
        self._rules, self._examples, self._result = rules, examples, result
        self._series = lru_cache(maxsize=256)(self._read)
        self._effects: dict[str, Finding] = {}
        # The labels follow from the effects' numbers, each of which is checked in its turn.
        self._labelled = {claim.id: claim for claim in with_one_label(report).claims}

    def check(self, claim: ClaimResult) -> Iterator[str]:
        again = list(map(self._recomputed, self._labelled[claim.id].effects))
        self._effects = {each.evidence.id: each for each in again if each.evidence}
        for reported, found in zip(claim.effects, again, strict=True):
            if reported.judged_by:
                found = found.judged(self._replayed(reported.judged_by))
            yield from _differences(reported, _fields(found))
        parts = list(map(self._replayed, claim.conclusions))
        verdicts = [part.verdict for part in parts]
        if verdicts != [conclusion.verdict for conclusion in claim.conclusions]:
            yield f"its conclusions are not those that the evidence gives: {', '.join(verdicts)}"
        whole = all_of(parts or [Judgement("error", "")])
        deciding = {effect.verdict for effect in claim.deciding_effects}
        if claim.verdict != whole.verdict:
            yield f"the verdict is {claim.verdict}, and the evidence gives {whole.verdict}"
        elif claim.verdict == "supported" and deciding - {"supported"}:
            yield "it is supported, and an effect that decides it is not"
        if all(each.rule for each in claim.conclusions):
            yield from differences(
                {"p": claim.p}, {"p": whole.odds and whole.odds.p_holds}, EVIDENCE
            )
        elif claim.verdict != "error":
            self._result.take_as_stated("a verdict that rests on more than effects", claim.id)

    def check_estimates(self, claim: ClaimResult) -> Iterator[str]:
        """What follows from the evidence under any rules."""
        for effect in claim.effects:
            baseline, treated, *draws = self.arms(effect)
            before = float(treated.score(mean_of(draws).sum(0))) if draws else baseline.total
            found = {"baseline": before, "treated": treated.total, "n": len(treated.fired)}
            found["estimate"] = treated.total - before
            for label, draw in zip(
                effect.evidence.draws if effect.evidence else (), draws, strict=True
            ):
                found[f"control.draw_changes.{label}"] = draw.total - baseline.total
            yield from _differences(effect, found, only=list(found))

    def arms(self, effect: Finding) -> list[Series]:
        """Its baseline, its treated arm, and then a control's draws."""
        if (evidence := effect.evidence) is None:
            raise CausalcheckError(f"{effect.name} names no evidence.")
        return list(
            map(self._series, [evidence.baseline, evidence.treated, *evidence.draws.values()])
        )

    def _recomputed(self, effect: Finding) -> Finding:
        baseline, treated, *drawn = self.arms(effect)
        how = effect.alternative, effect.smallest_effect, effect.metric_signature
        gives_shares = effect.metric in METRICS and METRICS[effect.metric].gives_shares
        test = PairedTest(self._rules, *how, Unit(effect.unit, effect.bounds), gives_shares)
        found = test.compare(effect.name, baseline, treated)
        found = found if effect.decides else replace(found, examples=[])
        if effect.control and effect.evidence:
            draws = dict(zip(effect.evidence.draws, drawn, strict=True))
            return test.rank(effect.name, found, treated, draws, effect.control.picked_from)
        return replace(found, published=effect.published)

    def _read(self, id_: str) -> Series:
        series = self._examples.series(id_)
        if (
            (metric := METRICS.get(series.metric))
            and metric.needs_only_the_report
            and series.outputs
        ):
            # Unseeded, so that no row is safe from it.
            rows = np.random.default_rng().permutation(len(series.outputs))[:RESCORED_ROWS].tolist()
            texts: dict[int, Inputs] = {
                r: (series.outputs[r], series.rows.references[r]) for r in rows
            }
            if secret := [row for row, pair in texts.items() if is_redacted(pair)]:
                self._result.take_as_stated(
                    "the scores of texts with a secret removed", series.setting
                )
                texts = {row: pair for row, pair in texts.items() if row not in secret}
            scored = metric.best_statistics(list(texts.values())) if texts else None
            self._result.rescored += len(texts)
            if scored and not np.allclose(scored, series.statistics[list(texts)]):
                raise CausalcheckError(f"the scores of series {id_} are not those of its outputs.")
        return series

    def _replayed(self, conclusion: Conclusion) -> Judgement:
        if conclusion.rule is None:
            return Judgement(conclusion.verdict, "")
        arguments = {name: self._argument(value) for name, value in conclusion.arguments.items()}
        return RULES[conclusion.rule](**arguments)

    def _argument(self, value: Any) -> Any:
        match value:
            case list():
                return list(map(self._argument, value))
            case {"named": Mapping() as named}:
                return {name: self._argument(each) for name, each in named.items()}
            case {"conclusion": conclusion}:
                return self._replayed(Conclusion(**conclusion))
            case {"effect": id_, "judged_by": judged_by}:
                effect = self._effects[id_]
                return (
                    effect.judged(self._replayed(Conclusion(**judged_by))) if judged_by else effect
                )
        return value


def _fields(effect: Finding) -> dict[str, Any]:
    return dict(flattened({k: v for k, v in asdict(effect).items() if k not in NOT_RECOMPUTED}))


def _differences(
    reported: Finding, found: Mapping[str, Any], only: list[str] | None = None
) -> Iterator[str]:
    where = f"{reported.name} ({reported.setting}, {reported.metric})"
    return (
        f"{where}: {each}" for each in differences(_fields(reported), found, EVIDENCE, only or ())
    )
