"""Computing a report's effects and verdicts again, from its table of examples."""

import math
from collections.abc import Iterator, Mapping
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
from causalcheck.engine.stats.finding import Finding, compare
from causalcheck.engine.stats.rules import RULES
from causalcheck.engine.stats.series import Series
from causalcheck.engine.stats.verdicts import Conclusion, Judgement, conjunction
from causalcheck.engine.study.schema import Statistics
from causalcheck.reports.evidence import Examples
from causalcheck.reports.merge import flattened
from causalcheck.reports.schema import ClaimResult, Report

WITHOUT_A_MODEL: dict[str, Metric] = {m.name: m for m in (ChrF(), RougeL(), EntityF1())}
RESCORED_ROWS = 16
NOT_RECOMPUTED = (
    "reason",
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
    verifier = _Verifier(Statistics.model_validate(report.study["statistics"]), examples)
    for claim in report.claims:
        try:
            problems = list(verifier.check(claim))
        except CausalcheckError as error:
            problems = [str(error)]
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            problems = [f"its conclusions do not fit its effects ({error!r})"]
        verifier.result.mismatches += [f"{claim.id}: {problem}" for problem in problems]
    return verifier.result


class _Verifier:
    def __init__(self, rules: Statistics, examples: Examples) -> None:
        self._rules, self._examples, self.result = rules, examples, Verification()
        self._series = lru_cache(maxsize=128)(self._read)
        self._effects: dict[str, Finding] = {}

    def check(self, claim: ClaimResult) -> Iterator[str]:
        again = list(map(self._recomputed, claim.effects))
        self._effects = {each.evidence.id: each for each in again if each.evidence}
        for reported, found in zip(claim.effects, again, strict=True):
            if reported.judged_by:
                found = found.judged(self._replayed(reported.judged_by))
            for difference in self._differences(reported, found):
                yield f"{reported.name} ({reported.setting}, {reported.metric}): {difference}"
        verdicts = [self._replayed(conclusion).verdict for conclusion in claim.conclusions]
        if verdicts != [conclusion.verdict for conclusion in claim.conclusions]:
            yield f"its conclusions are not those that the evidence gives: {', '.join(verdicts)}"
        verdicts += [effect.verdict for effect in claim.deciding_effects]
        if claim.verdict != (verdict := conjunction(verdicts or ["error"])):
            yield f"the verdict is {claim.verdict}, and the evidence gives {verdict}"
        if claim.verdict != "error" and not all(each.rule for each in claim.conclusions):
            self.result.stated.append(claim.id)

    def _recomputed(self, effect: Finding) -> Finding:
        if effect.evidence is None:
            raise CausalcheckError(f"{effect.name} names no evidence.")
        baseline, treated = map(self._series, (effect.evidence.baseline, effect.evidence.treated))
        how = effect.alternative, effect.smallest_effect, effect.metric_signature
        comparer = Comparer(self._rules, *how, by_percentile=effect.studentized is not None)
        found = comparer.compare(effect.name, baseline, treated)
        if draws := {label: self._series(id_) for label, id_ in effect.evidence.draws.items()}:
            return comparer.rank(effect.name, found, treated, draws)
        if paper := effect.published:
            return replace(
                found, published=replace(paper, measured_is=compare(found, paper.change))
            )
        return found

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

    def _differences(self, reported: Finding, found: Finding) -> Iterator[str]:
        said, computed = (
            dict(flattened({k: v for k, v in asdict(f).items() if k not in NOT_RECOMPUTED}))
            for f in (reported, found)
        )
        for name in said | computed:
            if not _same(said.get(name), computed.get(name)):
                yield f"{name} is {said.get(name)}, and the evidence gives {computed.get(name)}"


def _same(first: Any, second: Any) -> bool:
    """Another machine may sum in another order."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return all(map(_same, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-7, abs_tol=1e-9)
    return bool(first == second)
