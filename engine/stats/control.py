"""An effect among those of a control's draws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from causalcheck.engine.stats.bootstrap import Effect
from causalcheck.engine.stats.finding import Control, Finding
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.verdicts import Judgement, decimals, judge, judge_equivalence


def rank_among(size: float, draws: Sequence[float]) -> tuple[int, float]:
    """How many draws go at least as far the claimed way, and the p-value of that."""
    as_extreme = sum(other >= size for other in draws)
    # Doing less harm than the draws is not the claimed effect.
    return as_extreme, (1 + as_extreme) / (1 + len(draws)) if size > 0 else 1.0


def against_draws(
    own: Finding, lead: Effect, changes: Mapping[str, float], level: float
) -> Finding:
    """`own` and `changes` are from the unedited model, and `lead` from the mean draw."""
    sizes = [abs(c) if own.alternative == "two-sided" else own.sign * c for c in changes.values()]
    as_extreme, p = rank_among(own.sign * own.estimate, sizes)
    lead, d = replace(lead, p=p), decimals(own.smallest_effect)
    judgement = judge(lead, own.smallest_effect, level, own.fired_rows > 0)
    reason = (
        f"The edit's change is {own.estimate:+.{d}f}. The draws run from "
        f"{min(changes.values()):+.{d}f} to {max(changes.values()):+.{d}f}, and {as_extreme} of "
        f"{len(changes)} go as far. Against their mean: {judgement.reason}"
    )
    return replace(
        own,
        **vars(lead),
        detectable_effect=lead.smallest_detectable(level),
        published=None,
        studentized=None,
        control=Control(own.estimate, dict(changes), as_extreme),
        verdict=judgement.verdict,
        reason=reason,
        small=judgement.small,
    )


@rule
def judge_no_lead(finding: Finding) -> Judgement:
    """Judges the claim that an edit does the same as a control's draws, within the margin."""
    assert finding.control is not None
    unedited = finding.treated - finding.control.feature_change  # what there was to lose
    return judge_equivalence(
        replace(finding, baseline=unedited), finding.smallest_effect, finding.fired_rows > 0
    )
