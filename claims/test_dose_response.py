"""A switch's effect follows the dose, up to a point."""

import pytest

from causalcheck.claims.conditions import dosed
from causalcheck.engine import Condition, Study, judge_at_least, judge_plateau
from causalcheck.fixtures import Trial


def doses(study: Study) -> list[Condition]:
    curve = study.dose_response
    return [dosed(factor) for factor in (*curve.low, *curve.peak, *curve.high)]


@pytest.mark.claim("dose_response", conditions=doses, on=["quality"])
def test_gains_peak_at_a_moderate_dose(trial: Trial) -> None:
    """Scaling the feature down lowers quality, a moderate dose raises it, and more adds nothing."""
    curve, top = trial.study.dose_response, dosed(max(trial.study.dose_response.peak))
    low = [trial.measure(dosed(x), on="quality", expect="less") for x in sorted(curve.low)]
    peak = [trial.measure(dosed(x), on="quality", expect="greater") for x in curve.peak]
    for factor in curve.high:  # the rest of the curve
        trial.measure(dosed(factor), on="quality", expect="greater")
    extra = [
        trial.measure(dosed(x), on="quality", expect="greater", against=top) for x in curve.high
    ]
    hurts = trial.conclude(judge_at_least(low[:1], 1, trial.level))
    helps = trial.conclude(judge_at_least(peak, 1, trial.level, of="moderate doses"))
    levels_off = trial.conclude(judge_plateau(extra, trial.level))
    assert hurts.verdict == helps.verdict == levels_off.verdict == "supported"
