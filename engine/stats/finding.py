"""An effect with its verdict and its evidence, as the report holds it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from causalcheck.engine.stats.bootstrap import Effect
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.verdicts import FEWEST_CLUSTERS, Conclusion, Judgement, Verdict

Agreement = Literal["consistent", "smaller", "larger", "opposite"]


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
class Published:
    """What a paper reports for the same edit, and how the measured effect compares."""

    table: str
    edit: str
    change: float
    baseline: float | None
    significant: bool | None
    measured_is: Agreement


@dataclass(frozen=True)
class SecondTest:
    """The studentized test, where the study decides by its paper's."""

    p: float
    disagrees: bool


@dataclass(frozen=True)
class Control:
    """Changes from the unedited model."""

    feature_change: float
    draw_changes: dict[str, float]
    as_extreme: int


@dataclass(frozen=True)
class Evidence:
    """The series, in the table of examples, from which an effect is computed."""

    id: str
    """By which a conclusion refers to the effect."""
    baseline: str
    treated: str
    draws: dict[str, str]


@dataclass(frozen=True)
class Finding(Effect):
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
    baseline_outputs: Oddities | None = None
    treated_outputs: Oddities | None = None
    """None where nothing is generated."""
    examples: list[Comparison] = field(default_factory=list)
    setting: str | None = None
    decides: bool = True
    """False if the claim weighs it together with others."""
    published: Published | None = None
    studentized: SecondTest | None = None
    control: Control | None = None
    evidence: Evidence | None = None
    judged_by: Conclusion | None = None
    """None if its verdict is that of its own test."""

    @property
    def is_testable(self) -> bool:
        return self.fired_rows > 0 and self.clusters >= FEWEST_CLUSTERS

    @property
    def pooled_p(self) -> float:
        """What it counts for among other effects: nothing, if it could not be tested."""
        return self.p if self.is_testable else 1.0

    @property
    def judgement(self) -> Judgement:
        return verdict_on(self)

    @property
    def reference(self) -> dict[str, Any] | None:
        """What stands for it among a rule's arguments."""
        judged_by = self.judged_by and vars(self.judged_by)
        return {"effect": self.evidence.id, "judged_by": judged_by} if self.evidence else None

    def judged(self, judgement: Judgement) -> Self:
        return replace(
            self,
            verdict=judgement.verdict,
            reason=judgement.reason,
            small=judgement.small,
            judged_by=judgement.conclusion,
        )


@rule
def verdict_on(finding: Finding) -> Judgement:
    return Judgement(finding.verdict, finding.reason, finding.small)


def compare(effect: Effect, published: float) -> Agreement:
    """The published change is an estimate too, so the interval is widened for its error."""
    low, high = (effect.estimate + 2**0.5 * (end - effect.estimate) for end in effect.ci)
    if low <= published <= high:
        return "consistent"
    if all(end * published < 0 for end in effect.ci):
        return "opposite"
    beyond = effect.estimate * published >= 0 and abs(effect.estimate) > abs(published)
    return "larger" if beyond else "smaller"
