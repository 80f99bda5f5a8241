"""A verdict with its reason, and the one decision that every rule ends in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import p_value

Verdict = Literal["supported", "refuted", "inconclusive", "error"]


@dataclass(frozen=True)
class Table:
    """Evidence to show with a verdict, ready to print."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    heading: str | None = None
    """With one, the page also shows it among the figures, under that heading."""


@dataclass(frozen=True)
class HeatMap:
    """Changes in a metric over a grid, to draw with a verdict."""

    title: str
    unit: str
    axes: tuple[str, str]
    """What the rows are, and what the columns are."""
    rows: list[str]
    columns: list[str]
    values: list[list[float]]
    picked: tuple[int, int] | None = None
    """The row and the column that a search chose."""


@dataclass(frozen=True)
class Conclusion:
    """A verdict, with the function that reached it and what that was given."""

    verdict: Verdict
    rule: str | None
    """None if it rests on something other than the report's effects."""
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Odds:
    """The two p-values behind a verdict, and the level that one of them must be under."""

    p_holds: float
    p_fails: float
    level: float


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    small: bool = False
    """Supported, but estimated under the smallest effect of interest."""
    tables: tuple[Table, ...] = ()
    odds: Odds | None = None
    """None if no test was made."""
    rule: str | None = field(default=None, compare=False)
    arguments: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def conclusion(self) -> Conclusion:
        return Conclusion(self.verdict, self.rule, self.arguments)

    @property
    def reference(self) -> dict[str, Any]:
        """What stands for it among another rule's arguments."""
        return {"conclusion": vars(self.conclusion)}

    def because(self, *sentences: str | None, tables: Sequence[Table] = ()) -> Self:
        reason = " ".join(dict.fromkeys(filter(None, sentences)))
        return replace(self, reason=reason, tables=(*self.tables, *tables))


def decide(p_holds: float, p_fails: float, level: float) -> Judgement:
    """Failure is asked first, so an effect that is real but negligible is never supported."""
    if p_fails < level:
        return Judgement("refuted", "", odds=Odds(1.0, p_fails, level))
    verdict: Verdict = "supported" if p_holds < level else "inconclusive"
    return Judgement(verdict, "", odds=Odds(p_holds, p_fails, level))


def conjunction(verdicts: Iterable[Verdict]) -> Verdict:
    order: list[Verdict] = ["error", "refuted", "inconclusive", "supported"]
    return min(verdicts, key=order.index)


@rule
def all_of(parts: Sequence[Judgement]) -> Judgement:
    """Judges a claim that needs all of its parts, with the reasons of those that decide it."""
    corrected = [_among(part, len(parts)) for part in parts]
    verdict = conjunction(part.verdict for part in corrected)
    deciding = [part for part in corrected if part.verdict == verdict]
    odds = None
    if tested := [part.odds for part in corrected if part.odds]:
        holds = max(each.p_holds for each in tested) if verdict == "supported" else 1.0
        odds = Odds(holds, min(each.p_fails for each in tested), tested[0].level)
    if verdict == "refuted" and not all(part.odds for part in deciding):
        odds = None  # a count has settled it
    return Judgement(verdict, "", odds=odds).because(*(part.reason for part in deciding))


def _among(part: Judgement, count: int) -> Judgement:
    """Any one part can refute the claim, so each gets a share of the level for that."""
    if part.odds is None:
        return part
    odds = replace(part.odds, p_fails=min(1.0, count * part.odds.p_fails))
    if part.verdict != "refuted" or odds.p_fails < odds.level:
        return replace(part, odds=odds)
    return Judgement("inconclusive", "", odds=odds).because(
        part.reason,
        f"That refutation does not survive the correction for the claim's {count} tests "
        f"({p_value(odds.p_fails)}), so the claim stays open.",
    )
