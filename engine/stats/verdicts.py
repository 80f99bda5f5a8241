"""From one effect to a verdict, with the sentences that explain it."""

import math
from dataclasses import replace

from causalcheck.engine.stats.effect import (
    DOWN,
    FEWEST_CLUSTERS,
    FEWEST_EFFECTIVE_CLUSTERS,
    UNBOUNDED,
    UP,
    Effect,
)
from causalcheck.engine.stats.judgement import Judgement, decide
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import figure, in_unit, p_value

CHANGES = {"greater": "a rise", "less": "a fall", "two-sided": "a change"}
MOVES = {"greater": "raise", "less": "lower", "two-sided": "move"}


@rule
def judge(
    effect: Effect, smallest_effect: float, level: float = 0.05, fired: bool = True
) -> Judgement:
    """Judges the claim that there is an effect in the direction of `effect.alternative`."""
    if why := obstacle(effect, fired, smallest_effect):
        return Judgement("inconclusive", why)
    found = decide(effect.p, effect.p_short_of(smallest_effect), level)
    change = f"The change of {in_unit(figure(effect.estimate, smallest_effect), effect)}"
    wanted = f"{CHANGES[effect.alternative]} of {in_unit(smallest_effect, effect)}"
    p = f"({p_value(effect.p)})"
    if found.verdict == "refuted":
        real = f"is real {p}, but too small to matter: it " if effect.p < level else ""
        reasons = [
            f"{change} {real}rules out {wanted}, the smallest effect of interest "
            f"(it {limit_of(effect, smallest_effect, level)})."
        ]
    elif found.verdict == "supported":
        found = replace(found, small=bool(abs(effect.estimate) < smallest_effect))
        small = (
            f". It is under {smallest_effect:g}, the smallest effect of interest, but may reach it"
        )
        reasons = [f"{change} is significant {p}{small * found.small}.", *_discord(effect, level)]
    else:
        reasons = [
            f"{change} is not significant {p}, nor does it rule out {wanted}.",
            *_discord(effect, level),
            _more_rows(effect, smallest_effect, level),
        ]
    return found.because(*reasons, effect.at_limit and f"{effect.at_limit}.")


@rule
def judge_equivalence(
    effect: Effect, margin: float, fired: bool = True, level: float = 0.05
) -> Judgement:
    """Judges the claim that the effect lies within `margin` of zero."""
    if why := obstacle(effect, fired):
        return Judgement("inconclusive", why)
    inside = max(effect.p_beyond(side * margin, -side) for side in (DOWN, UP))
    outside = min(effect.p_beyond(side * margin, side) for side in (DOWN, UP))
    found = decide(inside, outside, level)
    # A metric that declares no range is taken to have nothing left to lose at zero.
    to_lose = abs(effect.baseline) if effect.bounds == UNBOUNDED else effect.room(DOWN)
    if found.verdict != "refuted" and to_lose <= margin:
        return Judgement(
            "inconclusive",
            f"{_at_limit(effect, margin)}, so there is no room for a loss of "
            f"{in_unit(margin, effect)} to show.",
        )
    low, high = (figure(effect.bound(side, level), margin) for side in (DOWN, UP))
    lies = {"supported": "lies inside", "refuted": "lies outside"}.get(found.verdict, "crosses")
    return found.because(
        f"The {100 - 200 * level:g}% interval, {low} to {in_unit(high, effect)}, {lies} the "
        f"margin of ±{margin:g}.",
        effect.at_limit and f"{effect.at_limit}.",
    )


def obstacle(effect: Effect, fired: bool, needed_room: float = -math.inf) -> str | None:
    """Why these rows can decide nothing, if they cannot."""
    if not fired:
        return "The edit never fired, so it has tested nothing."
    if effect.clusters < FEWEST_CLUSTERS:
        return (
            f"A verdict needs {FEWEST_CLUSTERS} independent rows or documents, and the sample has "
            f"{effect.clusters}."
        )
    if not effect.has_enough_rows:
        return (
            f"A few large documents hold most of the rows, so the {effect.clusters} count for "
            f"{math.floor(effect.independent_cases)} of equal size, and a verdict needs "
            f"{FEWEST_EFFECTIVE_CLUSTERS}. Use more documents, or fewer rows of the largest."
        )
    if max(map(effect.room, effect.sides)) < needed_room:
        return (
            f"{_at_limit(effect, needed_room)}, so the edit cannot {MOVES[effect.alternative]} it "
            f"by {in_unit(needed_room, effect)}: the metric has no room to move that way."
        )
    if not effect.has_interval:
        return (
            f"Every score is {effect.baseline:g} in both arms, so nothing shows how far a row "
            "could move. Give the metric's bounds."
        )
    return None


def limit_of(effect: Effect, smallest_effect: float, level: float) -> str:
    """The one-sided bounds that stand against the claim, as in "is at most +0.3, with ..."."""
    ends = (
        f"at {'most' if side == UP else 'least'} "
        f"{figure(effect.bound(side, level), smallest_effect)}"
        for side in effect.sides
    )
    return f"is {' and '.join(ends)}, with {100 - 100 * level:g}% confidence"


def rows_needed(effect: Effect, smallest_effect: float, level: float) -> int:
    """To detect the smallest effect of interest four times in five, on rows like these."""
    for_a_verdict = effect.n * max(
        FEWEST_CLUSTERS / effect.clusters, FEWEST_EFFECTIVE_CLUSTERS / effect.independent_cases
    )
    return math.ceil(max(effect.rows_to_detect(smallest_effect, level), for_a_verdict))


def _at_limit(effect: Effect, margin: float) -> str:
    baseline = in_unit(figure(effect.baseline, margin, sign=""), effect)
    return effect.at_limit or f"The baseline, {baseline}, is at or near the end of its range"


def _discord(effect: Effect, level: float) -> list[str]:
    """The printed interval is two-sided and at 95%, and the test need be neither."""
    excludes_zero = effect.excludes_zero and effect.sign * effect.estimate > 0
    if excludes_zero == (effect.p < level):
        return []
    test = f"{'one-sided, ' * (len(effect.sides) == 1)}at a level of {level:g}"
    zero = "leaves out" if excludes_zero else "holds"
    return [f"The 95% interval {zero} zero, but the test is {test}."]


def _more_rows(effect: Effect, smallest_effect: float, level: float) -> str:
    needed = rows_needed(effect, smallest_effect, level)
    if needed <= effect.n:
        return f"These {effect.n:,} rows leave both open, and more would narrow the interval."
    detectable = figure(effect.smallest_detectable(level), smallest_effect, sign="")
    return (
        f"These {effect.n:,} rows can detect {in_unit(detectable, effect)}; detecting "
        f"{smallest_effect:g} needs about {needed:,}."
    )
