"""What `report.json` holds. docs/report.md describes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from causalcheck.engine.features.choice import Choice, TrainedDictionary
from causalcheck.engine.stats.drawing import GraphDrawing
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Conclusion, HeatMap, Table, Verdict
from causalcheck.reports.migration import with_fields
from causalcheck.reports.plan import PlannedEffect, RunPlan

SCHEMA = 2
"""Schema 1 has the same fields or fewer, but its verdicts were made under earlier rules."""
RemarkKind = Literal["note", "protocol", "sample size", "result"]
"""`protocol` says that a verdict depends on it. The terminal repeats the last two kinds."""


@dataclass(frozen=True)
class Remark:
    text: str
    kind: RemarkKind


@dataclass(frozen=True)
class ClaimResult:
    id: str
    claim: str
    setting: str | None
    """None for a claim that spans settings."""
    verdict: Verdict
    reason: str
    required: bool
    hypothesis: str
    note: str | None
    effects: list[Finding]
    tables: list[Table] = field(default_factory=list)
    conclusions: list[Conclusion] = field(default_factory=list)
    """The claim holds if all of them do."""
    p: float | None = None
    """Of the claim as a whole. None if it rests on counts, or could not be tested."""
    remarks: list[Remark] = field(default_factory=list)
    """Its reason ends with them."""
    heat_maps: list[HeatMap] = field(default_factory=list)
    drawings: list[GraphDrawing] = field(default_factory=list)

    def remarks_on(self, *kinds: RemarkKind) -> list[str]:
        return [remark.text for remark in self.remarks if remark.kind in kinds]

    @property
    def deciding_effects(self) -> list[Finding]:
        return [effect for effect in self.effects if effect.decides]

    @property
    def is_small(self) -> bool:
        return self.verdict == "supported" and any(effect.small for effect in self.deciding_effects)


@dataclass(frozen=True)
class NotRun:
    """A claim of the study that has no verdict in this report."""

    id: str
    claim: str
    setting: str | None
    selected: bool
    """True if the run was to judge it: it stopped first, or the claim is another shard's."""


@dataclass(frozen=True)
class Provenance:
    """The model, features, data, code and machine behind the results."""

    model: str
    model_revision: str | None
    model_sha256: str
    data_sha256: str
    device: str
    dtype: str
    versions: dict[str, str]
    feature: Choice | None
    """None if only claims about entities ran."""
    transcoders_sha256: str | None = None
    trained_transcoders: list[TrainedDictionary] = field(default_factory=list)
    data: dict[str, str] = field(default_factory=dict)
    dictionaries: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    """The file of each function that scores outputs, by the tasks that use it."""
    engine_sha256: str | None = None
    system: str | None = None
    search: list[HeatMap] = field(default_factory=list)
    """The grid from which a steering vector's layer and strength were picked."""
    models: dict[str, Provenance] = field(default_factory=dict)
    """In a study of several, each one's model, feature and search."""


@dataclass(frozen=True)
class Work:
    """What the run had to compute."""

    generated_tokens: int = 0
    """What this run had to generate or score, as against what it found in the store."""
    largest_batch: int = 0
    """The most rows that ran together."""
    cache_bytes: int = 0
    """The memory allowed for keys and values, which bounds the batch."""
    rechecked: int = 0
    changed_on_recheck: int = 0
    """Of the outputs that were generated a second time, in another batch."""


def _has_the_basics(study: dict[str, Any]) -> dict[str, Any]:
    """What every release has written, and every page needs."""
    match study:
        case {
            "name": str(),
            "settings": list(),
            "claims": {"declared": list()},
            "model": {"name": str()},
            "statistics": {"level": float()},
        }:
            return study
    raise ValueError("it lacks its name, settings, claims, model or statistics")


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdicts of one run of a study, with their effects and their provenance."""

    schema: Annotated[int, Field(le=SCHEMA)] = SCHEMA
    created: str
    command: str | None = None
    partial: bool = False
    """Whether some of the selected claims were not judged."""
    claims: list[ClaimResult]
    not_run: list[NotRun] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    provenance: Provenance | None
    study: Annotated[dict[str, Any], AfterValidator(_has_the_basics)]
    plan: RunPlan | None = None

    def planned_effects(self) -> Iterator[tuple[Finding, PlannedEffect]]:
        for claim in self.claims if self.plan else ():
            assert self.plan is not None
            yield from zip(claim.effects, self.plan.claims[claim.id].effects, strict=True)

    def as_errors(self, reason: str) -> Report:
        """The same claims, with nothing measured."""
        assert self.plan is not None
        nothing: dict[str, Any] = {"effects": [], "conclusions": [Conclusion("error", None, {})]}
        claims = [
            replace(
                c,
                verdict="error",
                reason=reason,
                tables=[],
                p=None,
                remarks=[],
                heat_maps=[],
                drawings=[],
                **nothing,
            )
            for c in self.claims
        ]
        planned = {c.id: replace(self.plan.claims[c.id], **nothing) for c in self.claims}
        return replace(
            self, claims=claims, plan=replace(self.plan, claims=self.plan.claims | planned)
        )

    @property
    def effects(self) -> list[Finding]:
        return [effect for claim in self.claims for effect in claim.effects]

    @property
    def has_earlier_rules(self) -> bool:
        return self.schema < SCHEMA

    @property
    def is_good(self) -> bool:
        return not self.partial and all(claim.verdict != "error" for claim in self.claims)

    def to_json(self) -> bytes:
        return _ADAPTER.dump_json(self, indent=1)

    @staticmethod
    def from_json(data: str | bytes) -> Report:
        return _ADAPTER.validate_json(with_fields(data))


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | _ADAPTER.json_schema()


_ADAPTER = TypeAdapter(Report)
