"""An effect as a share of its baseline, or of another effect."""

import math
from dataclasses import replace

import numpy as np

from causalcheck.engine.stats.bootstrap import influence_of, mean, paired_bootstrap
from causalcheck.engine.stats.effect import DOWN, UP, Effect
from causalcheck.engine.stats.finding import Finding, ShareLeft
from causalcheck.engine.stats.judgement import Judgement, decide
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.series import Series
from causalcheck.engine.stats.units import amount, movement

CLEAR_OF_ZERO = 4
"""In standard errors. A share of a baseline that is nearer to zero could be anything."""
STATES = {
    "supported": "show",
    "refuted": "rule out",
    "inconclusive": "neither show nor rule out",
}


def share_left(
    baseline: Series, treated: Series, effect: Effect, resamples: int, seed: int
) -> ShareLeft | None:
    """For a metric that is a mean. The interval allows for the baseline's error too."""
    before, after, whole = baseline.statistics[:, 0], treated.statistics[:, 0], baseline.total
    influence = influence_of(mean, baseline.statistics, baseline.rows.clusters)
    if not effect.has_interval or abs(whole) <= CLEAR_OF_ZERO * math.sqrt(influence @ influence):
        return None
    ratio = treated.total / whole
    # What each row adds to the ratio, to first order, around the change from 100%.
    rows = 100 * (ratio - 1 + (after - ratio * before) / whole)
    found = paired_bootstrap(
        np.zeros(len(rows)), rows, baseline.rows.clusters, "two-sided", resamples, seed
    )
    # Those rows all differ from zero, so where few really changed, the effect's allowance counts.
    rare = 100 * max(effect.unseen) / abs(whole) if np.any(before == after) else 0.0
    down, up = (max(each, rare) for each in found.unseen)

    def ends(interval: tuple[float, float], tail: float) -> tuple[float, float]:
        low, high = (found.estimate + math.log(tail) * step for step in (down, -up))
        return 100 + min(interval[0], low), 100 + max(interval[1], high)

    preferred = 100 * float(np.mean(before > 0)), 100 * float(np.mean(after > 0))
    return ShareLeft(
        100 * ratio, ends(found.ci, 0.025), ends(found.ci90, 0.05), (down, up), preferred
    )


@rule
def judge_share(finding: Finding, low: float, high: float | None, level: float) -> Judgement:
    """Judges the claim that the edit leaves from `low` to `high` percent of the baseline."""
    if not finding.is_testable:
        return finding.judgement
    if (share := finding.share) is None:
        return Judgement(
            "inconclusive",
            "The change cannot be given as a share of the unedited score. That needs a logit or "
            "probability difference that is clearly not zero without the edit.",
        )
    effect = replace(finding, estimate=share.percent, ci90=share.ci90, unseen=share.unseen)
    ends = [(low, UP), *([(high, DOWN)] if high is not None else [])]
    inside = max(effect.p_beyond(end, side) for end, side in ends)
    found = decide(inside, min(effect.p_beyond(end, -side) for end, side in ends), level)
    wanted = f"at least {low:z.0f}%" if high is None else f"{low:z.0f}% to {high:z.0f}%"
    return found.because(
        f"The edited score is {share.percent:z.0f}% of the unedited one (95% interval "
        f"{share.ci[0]:z.0f}% to {share.ci[1]:z.0f}%). The rows {STATES[found.verdict]} that it is "
        f"{wanted}."
    )


@rule
def judge_portion(part: Finding, whole: Finding, portion: float, level: float) -> Judgement:
    """Judges the claim that an effect is at least that portion of another's size.

    The two share their rows, so their errors are taken to add up in full.
    """
    if whole.verdict != "supported":
        reason = "The counterfactual is not shown to change the score, so there is no gap to close."
        return Judgement("inconclusive", f"{reason} {whole.reason}")
    if not part.odds or part.verdict == "refuted":
        return part.judgement
    factor = portion * part.sign * whole.sign
    step = -1 if factor > 0 else 1  # taking it away turns its interval round
    (low, high), (down, up) = whole.ci90[::step], whole.unseen[::step]
    excess = replace(
        part,
        estimate=part.estimate - factor * whole.estimate,
        ci90=(part.ci90[0] - factor * low, part.ci90[1] - factor * high),
        unseen=(part.unseen[0] + portion * down, part.unseen[1] + portion * up),
    )
    found = decide(max(part.p, excess.p_beyond(0, part.sign)), excess.p_short_of(0), level)
    covered = part.sign * part.estimate / abs(whole.estimate)
    size = part.smallest_effect
    return found.because(
        f"The score {movement(part, size)}, which closes {covered:z.0%} of the gap of "
        f"{amount(abs(whole.estimate), size, part)} between the prompt and its counterfactual. "
        f"The rows {STATES[found.verdict]} that the edit closes at least {portion:.0%} of it."
    )
