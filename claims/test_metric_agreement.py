"""A switch's effect is no quirk of one metric."""

from collections.abc import Callable

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.engine import Arm, Lab, judge_agreement
from causalcheck.fixtures import Trial

BOTH = ["quality", "second_quality"]


def agreement(trial: Trial, condition: Callable[[Lab], Arm]) -> str:
    first = trial.across(condition, on="quality", expect="two-sided")
    second = trial.across(condition, on="second_quality", expect="two-sided")
    return trial.conclude(judge_agreement(first, second, trial.level)).verdict


@pytest.mark.claim("metric_agreement", conditions=[amplified], on=BOTH, over="study")
def test_metrics_agree_on_amplifying(trial: Trial) -> None:
    """Amplifying the feature moves both quality metrics the same way in most settings."""
    assert agreement(trial, amplified) == "supported"


@pytest.mark.claim("metric_agreement", conditions=[ablated], on=BOTH, over="study")
def test_metrics_agree_on_ablating(trial: Trial) -> None:
    """Ablating the feature moves both quality metrics the same way in most settings."""
    assert agreement(trial, ablated) == "supported"
