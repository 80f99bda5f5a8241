"""Recurrence is not enough: a feature can turn up in every setting and switch nothing."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.engine import Each, judge_sole_switch
from causalcheck.fixtures import Trial

UP, DOWN = Each("recurrent_features", amplified), Each("recurrent_features", ablated)


@pytest.mark.claim("recurrence", [UP, DOWN], on=["quality", "second_quality"], over="study")
def test_one_feature_alone_is_a_switch(trial: Trial) -> None:
    """Of the features that recur in every setting, only the study's acts as a switch."""
    gains = trial.sweep(UP, on="quality", expect="greater")
    losses = trial.sweep(DOWN, on="quality", expect="less")
    trial.sweep(UP, on="second_quality", expect="greater")  # reported, as in the paper's appendix
    trial.sweep(DOWN, on="second_quality", expect="less")
    own, mean_effect = trial.lab.groups.own_label, trial.study.recurrence.mean_effect
    sole = trial.conclude(judge_sole_switch(own, gains, losses, mean_effect, trial.level))
    assert sole.verdict == "supported"
