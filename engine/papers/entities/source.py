"""A source's own pairs under its own protocol: single values, each within a tolerance."""

from collections.abc import Collection
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel

from causalcheck.engine.data.records import Number, read_records
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.papers.entities.case import Case, Probe
from causalcheck.engine.papers.entities.pairs import read_pairs
from causalcheck.engine.papers.entities.shared import Shared, layers_of
from causalcheck.engine.stats.judgement import Judgement, Table

if TYPE_CHECKING:
    from causalcheck.engine.papers.entities.entities import Entities

Quantity = Literal[
    "known",
    "unknown",
    "boosted",
    "injected",
    "injected_at_last",
    "ablated",
    "random_drop",
    "shared_drop",
    "shared_random_drop",
    "known_features",
    "unknown_features",
    "own_features",
    "dropped_features",
    "shared_features",
    "shared_in_layer",
    "known_inhibitory_edges",
    "unknown_inhibitory_edges",
    "known_greatest_weight",
    "unknown_greatest_weight",
]


class SourceValue(BaseModel, allow_inf_nan=False):
    pair: str
    language: str
    quantity: Quantity
    at: Number = 0
    """The dose, the layer, the number of draws, or on how many known prompts a feature is."""
    published: Number | None = None
    tolerance: Number | None = None
    """Without one, the value is shown and decides nothing."""


class Source:
    def __init__(self, entities: Entities) -> None:
        assert entities.rules.source is not None
        self._entities, self._rule = entities, entities.rules.source
        rows = list(read_records(self._rule.values, SourceValue, "published values"))
        self._values = [value for value, _ in rows if value.language in entities.rules.languages]
        languages = {entities.rules.languages[0], *(value.language for value in self._values)}
        self._pairs = {
            (pair.id, code): pair
            for code in languages
            for pair in read_pairs(self._rule.pairs, code).pairs
        }

    def judge(self, quantities: Collection[Quantity]) -> Judgement:
        rows, missed, compared = [], 0, 0
        for value in (value for value in self._values if value.quantity in quantities):
            measured, top = self._measure(value)
            within = ""
            if value.published is not None and value.tolerance is not None:
                is_close = abs(measured - value.published) <= value.tolerance
                compared, missed = compared + 1, missed + (not is_close)
                within = f"{'within' if is_close else 'outside'} {value.tolerance:,.10g}"
            name = value.quantity.replace("_", " ") + (f" ({value.at:g})" if value.at else "")
            published = "" if value.published is None else f"{value.published:,.10g}"
            entity = self._case(value.pair, value.language).pair.known
            rows.append([entity, name, f"{round(measured, 1):,.10g}", published, within, top])
        columns = ["entity", "quantity", "measured", "published", "tolerance", "top tokens"]
        tables = (Table("Probabilities are in percent, and drops in points", columns, rows),)
        if not compared:
            return Judgement("inconclusive", "No such value is published.", tables=tables)
        reason = f"{compared - missed} of {compared} values are within their tolerance."
        return Judgement("refuted" if missed else "supported", reason, tables=tables)

    def _measure(self, value: SourceValue) -> tuple[float, str]:
        case, quantity = self._case(value.pair, value.language), value.quantity
        if quantity.endswith(("_features", "_in_layer")):
            return self._count(case, value), ""
        if quantity.endswith(("_edges", "_weight")):
            [graph] = self._entities.graphs([getattr(case, quantity.partition("_")[0])])
            is_count = quantity.endswith("_edges")
            return graph.inhibitory_edges if is_count else max(
                graph.greatest_weights, default=0
            ), ""
        probes = self._probes(case, value)
        *outcomes, unedited = self._entities.outcomes(
            [*probes, case.known.probe()], value.language, "Source"
        )
        percent = fmean(outcome.tracked for outcome in outcomes)
        if quantity.endswith("_drop"):
            return unedited.tracked - percent, ""
        return percent, ", ".join(f"{text} {p:.1f}" for text, p in outcomes[0].top)

    def _probes(self, case: Case, value: SourceValue) -> list[Probe]:
        known, own, draws = case.known, case.own("index"), range(int(value.at))
        match value.quantity:
            case "known":
                return [known.probe()]
            case "unknown":
                return [case.unknown.probe()]
            case "boosted":
                return [case.unknown.probe(case.carried(known, "index").scaled(value.at))]
            case "injected" | "injected_at_last":
                first = self._case(value.pair, self._entities.rules.languages[0])
                moved = known.take(first.own("index"), first.known, "index")
                if value.quantity == "injected_at_last":
                    moved = first.own("index").piled(len(known.tokens) - 1)
                return [known.probe(moved.scaled(value.at))]
            case "ablated":
                ablated = [own]
            case "random_drop":
                ablated = [known.active.sample(len(own), case.random("source", n)) for n in draws]
            case "shared_drop":
                ablated = [_everywhere(self._shared(2).features, case)]
            case _:
                pool = np.unique(known.active.unplaced)
                count = min(len(self._shared(2).features), len(pool))
                chosen = (
                    case.random("source", n).choice(pool, count, replace=False) for n in draws
                )
                ablated = [_everywhere(each, case) for each in chosen]
        return [known.probe(features.scaled(0)) for features in ablated]

    def _count(self, case: Case, value: SourceValue) -> int:
        own = case.own("index")
        if value.quantity == "shared_in_layer":
            return layers_of(self._shared(len(self._rule.shared_among)).features)[int(value.at)]
        if value.quantity == "shared_features":
            return len(self._shared(value.at).features)
        return {
            "known_features": len(case.known.active),
            "unknown_features": len(case.unknown.active),
            "own_features": len(own),
            "dropped_features": len(own) - len(case.carried(case.known, "index")),
        }[value.quantity]

    def _shared(self, fewest: float) -> Shared:
        cases = [
            self._case(id_, self._entities.rules.languages[0]) for id_ in self._rule.shared_among
        ]
        return Shared.among(cases, fewest, twin_ratio=0)

    def _case(self, id_: str, language: str) -> Case:
        if (id_, language) not in self._cases:
            raise CausalcheckError(
                f"{self._rule.pairs} has no pair '{id_}' in '{language}'. Add it."
            )
        return self._cases[id_, language]

    @cached_property
    def _cases(self) -> dict[tuple[str, str], Case]:
        return dict(
            zip(self._pairs, self._entities.cases_of(list(self._pairs.values())), strict=True)
        )


def _everywhere(unplaced: np.ndarray, case: Case) -> FeatureSet:
    """Those features at every position of the known prompt, active there or not."""
    at_start = FeatureSet(np.sort(unplaced), np.zeros(len(unplaced), np.float32))
    return at_start.moved([0] * len(case.known.tokens))
