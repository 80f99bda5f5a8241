"""What `report.json` holds. docs/report.md describes it."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from causalcheck.engine.lab.choice import Choice, TrainedDictionary
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.verdicts import Table, Verdict

SCHEMA = 1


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

    @property
    def deciding_effects(self) -> list[Finding]:
        return [effect for effect in self.effects if effect.decides]


@dataclass(frozen=True)
class Provenance:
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


@dataclass(frozen=True)
class Work:
    generated_tokens: int = 0
    """What this run had to generate, as against what it found in the store."""
    largest_batch: int = 0
    """The most rows that ran together."""
    cache_bytes: int = 0
    """The memory allowed for keys and values, which bounds the batch."""


@dataclass(frozen=True, kw_only=True)
class Report:
    schema: int = SCHEMA
    created: str
    partial: bool = False
    """Whether the run stopped before all of its claims were judged."""
    claims: list[ClaimResult]
    work: Work = field(default_factory=Work)
    provenance: Provenance | None
    study: dict[str, Any]

    def merged(self, other: "Report") -> "Report":
        """With the claims and work of another part of the same run."""
        claims = {claim.id: claim for claim in other.claims + self.claims}
        for claim in other.claims:
            if claim.verdict != "error":  # a measurement outranks another worker's failure to start
                claims[claim.id] = claim
        work = Work(
            self.work.generated_tokens + other.work.generated_tokens,
            max(self.work.largest_batch, other.work.largest_batch),
            max(self.work.cache_bytes, other.work.cache_bytes),
        )
        # The study's settings in their order, then other tasks, then the claims that span settings.
        place = {name: index for index, name in enumerate(self.study["settings"])}

        def order(claim: ClaimResult) -> tuple[int, bool, str, int, str]:
            setting, declared = (
                claim.setting or "",
                self.study["claims"]["declared"].index(claim.claim),
            )
            return place.get(setting, len(place)), not setting, setting, declared, claim.id

        return replace(
            self,
            claims=sorted(claims.values(), key=order),
            work=work,
            provenance=self.provenance or other.provenance,
        )

    @property
    def is_good(self) -> bool:
        return not self.partial and all(claim.verdict != "error" for claim in self.claims)

    def to_json(self) -> bytes:
        return _ADAPTER.dump_json(self, indent=1)

    @staticmethod
    def from_json(data: str | bytes) -> "Report":
        return _ADAPTER.validate_json(data)


_ADAPTER = TypeAdapter(Report)
