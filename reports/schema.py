"""What `report.json` holds. docs/report.md describes it."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from causalcheck.engine.lab.choice import Choice
from causalcheck.engine.stats.bootstrap import Effect
from causalcheck.engine.stats.verdicts import Verdict

SCHEMA = 1


@dataclass(frozen=True)
class Comparison:
    """One prompt under both arms."""

    id: str
    shown_as: str
    prompt: str
    reference: str
    baseline: str
    treated: str
    change: float


@dataclass(frozen=True)
class Oddities:
    """Counts of the outputs whose scores can mislead."""

    empty: int
    copied_source: int
    cut_off: int
    """Still going at the limit on new tokens."""


@dataclass(frozen=True)
class Finding(Effect):
    """An effect with its verdict and its evidence."""

    name: str
    metric: str
    metric_signature: str
    verdict: Verdict
    reason: str
    small: bool
    smallest_effect: float
    detectable_effect: float
    fired_rows: int
    changed_rows: int
    baseline_outputs: Oddities
    treated_outputs: Oddities
    examples: list[Comparison]


@dataclass(frozen=True)
class ClaimResult:
    id: str
    claim: str
    setting: str
    verdict: Verdict
    reason: str
    required: bool
    hypothesis: str
    note: str | None
    effects: list[Finding]


@dataclass(frozen=True)
class Provenance:
    model: str
    model_revision: str | None
    model_sha256: str
    data_sha256: str
    device: str
    dtype: str
    versions: dict[str, str]
    feature: Choice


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
            if claim.effects:  # a measurement outranks another worker's failure to start
                claims[claim.id] = claim
        work = Work(
            self.work.generated_tokens + other.work.generated_tokens,
            max(self.work.largest_batch, other.work.largest_batch),
            max(self.work.cache_bytes, other.work.cache_bytes),
        )
        settings = self.study["settings"]
        return replace(
            self,
            claims=sorted(claims.values(), key=lambda c: (settings.index(c.setting), c.id)),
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
