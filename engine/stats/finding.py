"""An effect with its verdict and its evidence, as the report holds it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from causalcheck.engine.stats.effect import Effect
from causalcheck.engine.stats.judgement import Conclusion, Judgement, Odds, Verdict
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import capitalized

Agreement = Literal[
    "consistent", "smaller", "larger", "absent", "opposite", "cannot tell", "not comparable"
]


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
    on_rows: int | None = None
    """Where several claims measure the edit, the one with the most rows speaks for all."""


@dataclass(frozen=True)
class SecondTest:
    """A test that stands beside the one that decides."""

    p: float
    disagrees: bool


@dataclass(frozen=True)
class Control:
    """Changes from the unedited model."""

    feature_change: float
    draw_changes: dict[str, float]
    as_extreme: int
    picked_from: int = 1
    """Of how many candidates the feature was picked as the best."""


@dataclass(frozen=True)
class Evidence:
    """The series, in the table of examples, from which an effect is computed."""

    id: str
    """By which a conclusion refers to the effect."""
    baseline: str
    treated: str
    draws: dict[str, str]


@dataclass(frozen=True)
class ShareLeft:
    """The treated score as a share of the unedited one, in percent."""

    percent: float
    ci: tuple[float, float]
    ci90: tuple[float, float]
    unseen: tuple[float, float]
    right_preferred: tuple[float, float]
    """The rows on which the right answer leads, in percent: unedited, and treated."""


@dataclass(frozen=True)
class Treatment:
    """What an effect is the effect of. The report draws its figures by these fields."""

    condition: str
    against: str | None = None
    """The condition or control that takes the unedited model's place."""
    feature: str | None = None
    """The label of the edited feature, if it is one of a group."""
    dose: float | None = None
    curve: str = ""
    """For one point of a dose curve, its dose and the curve's label."""
    published_share: float | None = None

    @property
    def name(self) -> str:
        edit = f"{self.feature} {self.condition}" if self.feature else self.condition
        return f"{edit} against {self.against}" if self.against else edit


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
    treatment: Treatment = Treatment("")
    decides: bool = True
    """False if the claim weighs it together with others."""
    odds: Odds | None = None
    published: Published | None = None
    percentile: SecondTest | None = None
    """The paper's test, if the study asks for it."""
    studentized: SecondTest | None = None
    """Only in schema 1, where the paper's test could decide."""
    control: Control | None = None
    share: ShareLeft | None = None
    wrong_way_rows: int | None = None
    """Those whose own score moves against the claimed direction, which a mean can hide."""
    evidence: Evidence | None = None
    judged_by: Conclusion | None = None
    """None if its verdict is that of its own test."""

    @property
    def is_testable(self) -> bool:
        return self.fired_rows > 0 and self.has_interval

    @property
    def p_holds(self) -> float:
        """What it counts for among other effects: nothing, if it is untestable or negligible."""
        return self.odds.p_holds if self.odds else 1.0

    @property
    def p_fails(self) -> float:
        return self.odds.p_fails if self.odds else 1.0

    @property
    def judgement(self) -> Judgement:
        return verdict_on(self)

    @property
    def named_judgement(self) -> Judgement:
        """For a reason that stands among those of other edits."""
        return self.judgement.because(f"{capitalized(self.name)}: {self.reason}")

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
            odds=judgement.odds,
            judged_by=judgement.conclusion,
        )


@rule
def verdict_on(finding: Finding) -> Judgement:
    return Judgement(finding.verdict, finding.reason, finding.small, odds=finding.odds)


def compare(finding: Finding, published: float) -> Agreement:
    """The published change is an estimate too, so the interval is widened for its error."""
    if not finding.is_testable:
        return "not comparable"
    estimate = finding.estimate
    low, high = (estimate + 2**0.5 * (end - estimate) for end in finding.ci)
    same_sign = estimate * published > 0
    if low <= published <= high:
        return "consistent" if finding.excludes_zero and same_sign else "cannot tell"
    if same_sign or published == 0:
        return "larger" if abs(estimate) > abs(published) else "smaller"
    return "opposite" if finding.excludes_zero else "absent"
