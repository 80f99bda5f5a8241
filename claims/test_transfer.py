"""A translation switch works whatever the source, target and prompt languages are."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.engine import judge_at_least
from causalcheck.fixtures import Trial


@pytest.mark.claim("transfer", conditions=[amplified], on=["quality"], over="study")
def test_amplifying_raises_quality_across_settings(trial: Trial) -> None:
    """Amplifying the feature raises quality in as many settings as the study claims."""
    effects = trial.across(amplified, on="quality", expect="greater")
    transfer = trial.conclude(judge_at_least(effects, trial.study.transfer.amplified, trial.level))
    assert transfer.verdict == "supported"


@pytest.mark.claim("transfer", conditions=[ablated], on=["quality"], over="study")
def test_ablating_lowers_quality_across_settings(trial: Trial) -> None:
    """Ablating the feature lowers quality in as many settings as the study claims."""
    effects = trial.across(ablated, on="quality", expect="less")
    transfer = trial.conclude(judge_at_least(effects, trial.study.transfer.ablated, trial.level))
    assert transfer.verdict == "supported"
