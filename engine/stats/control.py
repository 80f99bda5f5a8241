"""An effect among those of a control's draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from causalcheck.engine.stats.effect import Effect, tail_of, z_of
from causalcheck.engine.stats.finding import Control, Finding
from causalcheck.engine.stats.judgement import Judgement, decide
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import amount, capitalized, figure, in_unit, p_value
from causalcheck.engine.stats.verdicts import (
    effect_of_interest,
    judge_equivalence,
    limit_of,
    obstacle,
)


def rank_among(size: float, draws: Sequence[float], picked_from: int = 1) -> tuple[int, float]:
    """How many draws go at least as far the claimed way, and the p-value of that.

    It is the chance that the best of `picked_from` further draws would rank as high.
    """
    as_extreme, count = sum(other >= size for other in draws), len(draws)
    all_lower = math.comb(count - as_extreme + picked_from - 1, picked_from)
    orders = math.comb(count + picked_from, picked_from)
    # Doing less harm than the draws is not the claimed effect.
    return as_extreme, (orders - all_lower) / orders if size > 0 else 1.0


def against_draws(
    own: Finding, lead: Effect, changes: Mapping[str, float], level: float, picked_from: int = 1
) -> Finding:
    """`own` and `changes` are from the unedited model, and `lead` from the mean draw.

    The edit must have its effect, lead the mean draw over these rows, and outrank the draws.
    """
    sizes = [max(side * change for side in own.sides) for change in changes.values()]
    as_extreme, p_rank = rank_among(own.sign * own.estimate, sizes, picked_from)
    lead = _with_both_samples(lead, own, stdev(changes.values()) / len(changes) ** 0.5)
    tests = {"its rank among them": p_rank, "that difference": lead.p, "its own change": own.p}
    lead = replace(lead, p=max(tests.values()), unit=own.unit)
    judgement = _judged(own, lead, tests, level)
    size, kind = own.smallest_effect, own.treatment.against or "draws"
    low, high = (figure(end(changes.values()), size) for end in (min, max))
    picked = f" The feature was picked as the best of {picked_from}, and the test allows for that."
    tally = (
        f"The edit changes the score by {amount(own.estimate, size, own, '+')}. The {len(changes)} "
        f"{kind} change it by {low} to {in_unit(high, own)}, and {_go_as_far(as_extreme)}."
    )
    return replace(
        own,
        **vars(lead),
        detectable_effect=lead.smallest_detectable(level),
        published=None,
        share=None,
        percentile=None,
        control=Control(own.estimate, dict(changes), as_extreme, picked_from),
        verdict=judgement.verdict,
        reason=f"{tally}{picked * (picked_from > 1)} {judgement.reason}",
        small=judgement.verdict == "supported"
        and min(abs(lead.estimate), abs(own.estimate)) < own.smallest_effect,
        odds=judgement.odds,
    )


@rule
def judge_no_lead(finding: Finding, level: float = 0.05) -> Judgement:
    """Judges the claim that an edit does the same as a control's draws, within the margin."""
    margin = finding.smallest_effect
    found = judge_equivalence(finding, margin, finding.fired_rows > 0, level)
    is_saturated = min(map(finding.room, finding.sides)) <= margin
    if is_saturated and finding.is_testable and found.verdict != "refuted":
        return Judgement(
            "inconclusive",
            f"The control edits alone take the score to {amount(finding.baseline, margin, finding)}"
            ", at the end of its range, so there is no room for the edit to do more than they do.",
        )
    return found


def judge_one_prompt(
    size: float, draws: Sequence[float], smallest_effect: float, level: float
) -> Judgement:
    """A control on a single prompt, where the draws are all that is sampled."""
    as_extreme, p = rank_among(size, draws)
    lead, error = size - fmean(draws), stdev(draws) / len(draws) ** 0.5
    p_short = tail_of(smallest_effect - lead, error, 0) if size >= smallest_effect else 0.0
    found = decide(p, p_short, level)
    ruled_out = (
        f"The edit does not beat the mean of {len(draws)} control edits by {smallest_effect:g}, "
        "the smallest effect of interest."
    )
    rank = f"There are {len(draws)} control edits, and {_go_as_far(as_extreme)} ({p_value(p)})."
    return found.because(ruled_out if found.verdict == "refuted" else rank)


def _with_both_samples(lead: Effect, own: Effect, error_of_draws: float) -> Effect:
    """Allows for the draws as a sample, and for the rare rows of the edit, which they can hide."""
    unseen = max(lead.unseen[0], own.unseen[0]), max(lead.unseen[1], own.unseen[1])

    def widened(ends: tuple[float, float], tail: float) -> tuple[float, float]:
        down, up = (
            math.hypot(
                max(abs(end - lead.estimate), -math.log(tail) * step), z_of(tail) * error_of_draws
            )
            for end, step in zip(ends, unseen, strict=True)
        )
        return lead.estimate - down, lead.estimate + up

    lead = replace(
        lead,
        ci=widened(lead.ci, 0.025),
        ci90=widened(lead.ci90, 0.05),
        se=math.hypot(lead.se, error_of_draws),
        unseen=unseen,
    )
    p = len(lead.sides) * lead.p_beyond(0, lead.sign)
    return replace(lead, p=min(1.0, max(lead.p, p)))


def _judged(own: Finding, lead: Effect, tests: Mapping[str, float], level: float) -> Judgement:
    size = own.smallest_effect
    if why := obstacle(own, own.fired_rows > 0, size):
        return Judgement("inconclusive", why)
    # The edit's own change counts only against a lead that comes from harmful draws.
    is_flattered = own.sign * lead.estimate > own.sign * own.estimate
    p_short, p_own_short = lead.p_short_of(size), 2 * own.p_fails if is_flattered else 1.0
    found = decide(max(lead.p, own.p_holds), min(p_short, p_own_short), level)
    differs = f"The edit differs from their mean by {amount(lead.estimate, size, lead, '+')}"
    wanted = effect_of_interest(own, size)
    if p_short < level:
        limit = capitalized(limit_of(lead, size, level))
        reason = f"{differs}. {limit} against that mean, which rules out {wanted}."
    elif own.verdict == "refuted":
        reason = f"The edit's own effect is too small to matter: {limit_of(own, size, level)}."
        if found.verdict != "refuted":
            reason += f" Against their mean, though, the rows do not rule out {wanted}."
    elif found.verdict == "supported":
        reason = f"{differs}, and it beats them by more than chance ({p_value(lead.p)})."
    else:
        weak = " and ".join(f"{name} ({p_value(p)})" for name, p in tests.items() if p >= level)
        reason = f"{differs}. Chance could explain {weak}, yet the rows do not rule out {wanted}."
    return found.because(reason, own.at_limit and f"{own.at_limit}.")


def _go_as_far(count: int) -> str:
    return (
        f"{count or 'none'} of them {'go' if count > 1 else 'goes'} as far in the claimed direction"
    )
