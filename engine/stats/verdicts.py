"""From an effect to a verdict, with the sentence that explains it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from causalcheck.engine.stats.bootstrap import Effect
from causalcheck.engine.stats.rules import rule

Verdict = Literal["supported", "refuted", "inconclusive", "error"]

FEWEST_CLUSTERS = 20


@dataclass(frozen=True)
class Table:
    """Evidence to show with a verdict, ready to print."""

    title: str
    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Conclusion:
    """A verdict, with the function that reached it and what that was given."""

    verdict: Verdict
    rule: str | None
    """None if it rests on something other than the report's effects."""
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    small: bool = False
    """Supported, but estimated under the smallest effect of interest."""
    tables: tuple[Table, ...] = ()
    rule: str | None = field(default=None, compare=False)
    arguments: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def conclusion(self) -> Conclusion:
        return Conclusion(self.verdict, self.rule, self.arguments)

    @property
    def reference(self) -> dict[str, Any]:
        """What stands for it among another rule's arguments."""
        return {"conclusion": vars(self.conclusion)}


def decimals(smallest_effect: float) -> int:
    """Enough to show an effect of that size: some metrics run to 100, and some to 1."""
    return 2 if smallest_effect >= 0.1 else 4


@rule
def judge(
    effect: Effect, smallest_effect: float, level: float = 0.05, fired: bool = True
) -> Judgement:
    """Judges the claim that there is an effect in the direction of `effect.alternative`."""
    if untestable := _untestable(effect, fired):
        return untestable
    low, high = effect.ci90
    d = decimals(smallest_effect)
    change = f"The change of {effect.estimate:+.{d}f}"
    if effect.p < level:
        small = abs(effect.estimate) < smallest_effect
        caveat = (
            f", but under the smallest effect of interest, {smallest_effect:g}" if small else ""
        )
        return Judgement(
            "supported", f"{change} is significant (p = {effect.p:.2g}){caveat}.", small
        )
    bound, wanted = {
        "greater": (high, f"a rise of {smallest_effect:g}"),
        "less": (-low, f"a fall of {smallest_effect:g}"),
        "two-sided": (max(high, -low), f"a change of {smallest_effect:g} either way"),
    }[effect.alternative]
    if bound < smallest_effect:
        return Judgement(
            "refuted",
            f"{change} has one-sided 95% bounds of {low:+.{d}f} and {high:+.{d}f}, which rules "
            f"out {wanted}, the smallest effect of interest.",
        )
    detectable = effect.smallest_detectable(level)
    needed = max(effect.n + 1, rows_needed(effect, smallest_effect, level))
    return Judgement(
        "inconclusive",
        f"{change} is not significant (p = {effect.p:.2g}), nor does it rule out {wanted}. "
        f"These {effect.n} rows can detect {detectable:.{d}f}; detecting {smallest_effect:g} "
        f"needs about {needed:,}.",
    )


@rule
def judge_equivalence(effect: Effect, margin: float, fired: bool = True) -> Judgement:
    """Judges the claim that the effect lies within `margin` of zero."""
    if untestable := _untestable(effect, fired):
        return untestable
    d = decimals(margin)
    if abs(effect.baseline) <= margin:
        return Judgement(
            "inconclusive",
            f"The baseline, {effect.baseline:.{d}f}, is within the margin of {margin:g}, so "
            "losing all of it would count as no effect.",
        )
    low, high = effect.ci90
    interval = f"The 90% interval, {low:+.{d}f} to {high:+.{d}f},"
    if -margin < low and high < margin:
        return Judgement("supported", f"{interval} lies inside the margin of {margin:g}.")
    if low > margin or high < -margin:
        return Judgement("refuted", f"{interval} lies outside the margin of {margin:g}.")
    return Judgement("inconclusive", f"{interval} crosses the margin of {margin:g}.")


def rows_needed(effect: Effect, smallest_effect: float, level: float) -> int:
    """To detect the smallest effect of interest four times in five, on rows like these."""
    for_power = effect.n * (effect.smallest_detectable(level) / smallest_effect) ** 2
    return math.ceil(max(for_power, FEWEST_CLUSTERS * effect.n / effect.clusters))


def conjunction(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a claim that needs all of its parts to hold."""
    order: list[Verdict] = ["error", "refuted", "inconclusive", "supported"]
    return min(verdicts, key=order.index)


@rule
def all_of(parts: Sequence[Judgement]) -> Judgement:
    """The conjunction, with the reasons of the parts that decide it."""
    verdict = conjunction(part.verdict for part in parts)
    reasons = dict.fromkeys(part.reason for part in parts if part.verdict == verdict)
    return Judgement(verdict, " ".join(reasons))


def _untestable(effect: Effect, fired: bool) -> Judgement | None:
    if not fired:
        return Judgement("inconclusive", "The edit never fired, so it has tested nothing.")
    if effect.clusters < FEWEST_CLUSTERS:
        return Judgement(
            "inconclusive",
            f"There are {effect.clusters} independent rows or documents, and a verdict needs "
            f"{FEWEST_CLUSTERS}.",
        )
    return None
