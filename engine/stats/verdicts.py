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
from causalcheck.engine.stats.units import (
    SMALLEST_SHOWN,
    amount,
    capitalized,
    figure,
    in_unit,
    movement,
    p_value,
)

CHANGES = {"greater": "a rise", "less": "a fall", "two-sided": "a change"}
MOVES = {"greater": "raise", "less": "lower", "two-sided": "move"}


@rule
def judge(
    effect: Effect,
    smallest_effect: float,
    level: float = 0.05,
    fired: bool = True,
    of: str = "score",
) -> Judgement:
    """Judges the claim that there is an effect in the direction of `effect.alternative`.

    `of` is what the reason calls the score.
    """
    if why := obstacle(effect, fired, smallest_effect):
        return Judgement("inconclusive", why)
    found = decide(effect.p, effect.p_short_of(smallest_effect), level)
    moves, p = f"The {of} {movement(effect, smallest_effect)}", f"({p_value(effect.p)})"
    wanted = effect_of_interest(effect, smallest_effect)
    is_contrary = effect.sign * effect.estimate < SMALLEST_SHOWN
    if is_contrary:
        moves += f", where the claim expects {CHANGES[effect.alternative]}"
    if found.verdict == "refuted":
        real = f", which is significant {p} but too small to matter" * (effect.p < level)
        limit = capitalized(limit_of(effect, smallest_effect, level))
        reasons = [f"{moves}{real}. {limit}. That rules out {wanted}."]
    elif found.verdict == "supported":
        found = replace(found, small=bool(abs(effect.estimate) < smallest_effect))
        small = (
            f" That is under {in_unit(smallest_effect, effect)}, the smallest effect of interest, "
            "though the true change may reach it."
        )
        reasons = [
            f"{moves}, which is significant {p}.{small * found.small}",
            *_discord(effect, level),
        ]
    else:
        reasons = [
            f"{moves}{'' if is_contrary else ', which is not significant'} {p}.",
            *_discord(effect, level),
            f"Yet the rows do not rule out {wanted}.",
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
            f"{_at_limit(effect, margin)}, so it has no room to lose "
            f"{in_unit(margin, effect)}, and a harmful edit would not show.",
        )
    low, high = (figure(effect.bound(side, level), margin) for side in (DOWN, UP))
    lies = {"supported": "lies inside", "refuted": "lies outside"}.get(
        found.verdict, "lies partly inside and partly outside"
    )
    return found.because(
        f"The change is {amount(effect.estimate, margin, effect, '+')}. Its "
        f"{100 - 200 * level:g}% interval, {low} to {high}, {lies} the margin of "
        f"±{in_unit(margin, effect)} that counts as no change.",
        effect.at_limit and f"{effect.at_limit}.",
    )


def obstacle(effect: Effect, fired: bool, needed_room: float = -math.inf) -> str | None:
    """Why these rows can decide nothing, if they cannot."""
    if not fired:
        return "The edit never fired: it changed no activation on any row, so nothing was tested."
    if effect.clusters < FEWEST_CLUSTERS:
        return (
            f"A verdict needs at least {FEWEST_CLUSTERS} independent rows or documents, and the "
            f"sample has only {effect.clusters}."
        )
    if not effect.has_enough_rows:
        return (
            f"A few large documents hold most of the rows, so the {effect.clusters} documents "
            f"count for {math.floor(effect.independent_cases)} of equal size, and a verdict needs "
            f"{FEWEST_EFFECTIVE_CLUSTERS}. Use more documents, or fewer rows of the largest."
        )
    if max(map(effect.room, effect.sides)) < needed_room:
        return (
            f"{_at_limit(effect, needed_room)}, so the edit cannot {MOVES[effect.alternative]} it "
            f"by {in_unit(needed_room, effect)}: the metric has no room to move that way."
        )
    if not effect.has_interval:
        return (
            f"Every row scores {effect.baseline:g}, with the edit and without it, so nothing shows "
            "how far a row could move. Give the metric's bounds: its lowest and highest score."
        )
    return None


def effect_of_interest(effect: Effect, size: float) -> str:
    change = f"{CHANGES[effect.alternative]} of {in_unit(size, effect)}"
    return f"{change}, the smallest effect of interest"


def limit_of(effect: Effect, smallest_effect: float, level: float) -> str:
    """The bounds that stand against the claim: "with 95% confidence, any rise is at most ..."."""
    if effect.alternative == "two-sided":
        low, high = (figure(effect.bound(side, level), smallest_effect) for side in effect.sides)
        between = f"between {low} and {in_unit(high, effect)}"
        return f"with {100 - 200 * level:g}% confidence, the change lies {between}"
    reach = effect.sign * effect.bound(effect.sign, level)
    size = amount(abs(reach), smallest_effect, effect)
    claimed, contrary = ("rise", "fall")[:: effect.sign]
    bound = f"any {claimed} is at most" if reach >= 0 else f"it is a {contrary} of at least"
    return f"with {100 - 100 * level:g}% confidence, {bound} {size}"


def rows_needed(effect: Effect, smallest_effect: float, level: float) -> int:
    """To detect the smallest effect of interest four times in five, on rows like these."""
    for_a_verdict = effect.n * max(
        FEWEST_CLUSTERS / effect.clusters, FEWEST_EFFECTIVE_CLUSTERS / effect.independent_cases
    )
    return math.ceil(max(effect.rows_to_detect(smallest_effect, level), for_a_verdict))


def _at_limit(effect: Effect, margin: float) -> str:
    baseline = amount(effect.baseline, margin, effect)
    return effect.at_limit or f"The baseline score, {baseline}, is at or near the end of its range"


def _discord(effect: Effect, level: float) -> list[str]:
    """The printed interval is two-sided and at 95%, and the test need be neither."""
    excludes_zero = effect.excludes_zero and effect.sign * effect.estimate > 0
    if excludes_zero == (effect.p < level):
        return []
    test = f"{'is one-sided and ' * (len(effect.sides) == 1)}has a level of {level:g}"
    zero = "excludes" if excludes_zero else "includes"
    return [f"The two-sided 95% interval {zero} zero, but the test {test}."]


def _more_rows(effect: Effect, smallest_effect: float, level: float) -> str:
    needed = rows_needed(effect, smallest_effect, level)
    if needed <= effect.n:
        return f"More than these {effect.n:,} rows would narrow the interval."
    detectable = amount(effect.smallest_detectable(level), smallest_effect, effect)
    return (
        f"These {effect.n:,} rows can detect a change of {detectable}, and detecting "
        f"{in_unit(smallest_effect, effect)} would take about {needed:,} rows."
    )
