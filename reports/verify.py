"""Computing a report's effects and verdicts again, from its table of examples."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.chrf import ChrF
from causalcheck.engine.metrics.entity_f1 import EntityF1
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.rouge import RougeL
from causalcheck.engine.stats import pooled, switch  # noqa: F401 (they register their rules)
from causalcheck.engine.stats.comparer import Comparer
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Conclusion, Judgement, all_of
from causalcheck.engine.stats.rules import RULES
from causalcheck.engine.stats.series import Series, mean_of
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.schema import Statistics
from causalcheck.reports.evidence import Examples
from causalcheck.reports.merge import flattened
from causalcheck.reports.published import with_one_label
from causalcheck.reports.schema import ClaimResult, Report

WITHOUT_A_MODEL: dict[str, Metric] = {m.name: m for m in (ChrF(), RougeL(), EntityF1())}
RESCORED_ROWS = 16
NOT_RECOMPUTED = (
    "reason",
    "at_limit",
    "examples",
    "baseline_outputs",
    "treated_outputs",
    "decides",
    "judged_by",
)


@dataclass
class Verification:
    mismatches: list[str] = field(default_factory=list)
    stated: list[str] = field(default_factory=list)
    """The claims with a conclusion that rests on counts, and not on scores by example."""
    rescored: int = 0


def verify(report: Report, examples: Examples) -> Verification:
    verifier = _Verifier(report, examples)
    for claim in report.claims:
        try:
            check = verifier.check_estimates if report.has_earlier_rules else verifier.check
            problems = list(check(claim))
        except CausalcheckError as error:
            problems = [str(error)]
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            problems = [f"its conclusions do not fit its effects ({error!r})"]
        verifier.result.mismatches += [f"{claim.id}: {problem}" for problem in problems]
    return verifier.result


class _Verifier:
    def __init__(self, report: Report, examples: Examples) -> None:
        self._rules = Statistics.model_validate(report.study["statistics"])
        self._examples, self.result = examples, Verification()
        self._series = lru_cache(maxsize=128)(self._read)
        self._effects: dict[str, Finding] = {}
        # The labels follow from the effects' numbers, each of which is checked in its turn.
        self._labelled = {claim.id: claim for claim in with_one_label(report).claims}

    def check(self, claim: ClaimResult) -> Iterator[str]:
        again = list(map(self._recomputed, self._labelled[claim.id].effects))
        self._effects = {each.evidence.id: each for each in again if each.evidence}
        for reported, found in zip(claim.effects, again, strict=True):
            if reported.judged_by:
                found = found.judged(self._replayed(reported.judged_by))
            yield from _differences(reported, _checked_fields(found))
        parts = list(map(self._replayed, claim.conclusions))
        verdicts = [part.verdict for part in parts]
        if verdicts != [conclusion.verdict for conclusion in claim.conclusions]:
            yield f"its conclusions are not those that the evidence gives: {', '.join(verdicts)}"
        whole = all_of(parts or [Judgement("error", "")])
        if claim.verdict != whole.verdict:
            yield f"the verdict is {claim.verdict}, and the evidence gives {whole.verdict}"
        elif claim.verdict == "supported" and {e.verdict for e in claim.deciding_effects} - {
            "supported"
        }:
            yield "it is supported, and an effect that decides it is not"
        if not all(each.rule for each in claim.conclusions):
            self.result.stated += [claim.id] * (claim.verdict != "error")
        elif not _same(claim.p, p := whole.odds and whole.odds.p_holds):
            yield f"p is {claim.p}, and the evidence gives {p}"

    def check_estimates(self, claim: ClaimResult) -> Iterator[str]:
        """What follows from the evidence under any rules."""
        for effect in claim.effects:
            baseline, treated, draws = self._arms(effect)
            before = treated.score(mean_of(draws.values()).sum(0)) if draws else baseline.total
            found = {"baseline": float(before), "treated": treated.total, "n": len(treated.fired)}
            found["estimate"] = treated.total - float(before)
            for label, draw in draws.items():
                found[f"control.draw_changes.{label}"] = draw.total - baseline.total
            yield from _differences(effect, found, only=found)

    def _arms(self, effect: Finding) -> tuple[Series, Series, dict[str, Series]]:
        if (evidence := effect.evidence) is None:
            raise CausalcheckError(f"{effect.name} names no evidence.")
        draws = {label: self._series(id_) for label, id_ in evidence.draws.items()}
        return self._series(evidence.baseline), self._series(evidence.treated), draws

    def _recomputed(self, effect: Finding) -> Finding:
        baseline, treated, draws = self._arms(effect)
        how = effect.alternative, effect.smallest_effect, effect.metric_signature
        comparer = Comparer(self._rules, *how, Unit(effect.unit, effect.bounds))
        found = comparer.compare(effect.name, baseline, treated)
        if effect.control:
            return comparer.rank(effect.name, found, treated, draws, effect.control.picked_from)
        return replace(found, published=effect.published)

    def _read(self, id_: str) -> Series:
        series = self._examples.series(id_)
        if (metric := WITHOUT_A_MODEL.get(series.metric)) and series.outputs:
            # Unseeded, so that no row is safe from it.
            rows = np.random.default_rng().permutation(len(series.outputs))[:RESCORED_ROWS]
            scored = metric.statistics(
                [(series.outputs[r], series.rows.references[r]) for r in rows]
            )
            self.result.rescored += len(rows)
            if not np.allclose(scored, series.statistics[rows]):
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


def _checked_fields(effect: Finding) -> dict[str, Any]:
    return dict(flattened({k: v for k, v in asdict(effect).items() if k not in NOT_RECOMPUTED}))


def _differences(
    reported: Finding, found: Mapping[str, Any], only: Iterable[str] | None = None
) -> Iterator[str]:
    said, where = (
        _checked_fields(reported),
        f"{reported.name} ({reported.setting}, {reported.metric})",
    )
    for name in only or {**said, **found}:
        if not _same(said.get(name), found.get(name)):
            yield f"{where}: {name} is {said.get(name)}, and the evidence gives {found.get(name)}"


def _same(first: Any, second: Any) -> bool:
    """Another machine may sum in another order."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return all(map(_same, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-7, abs_tol=1e-9)
    return bool(first == second)
