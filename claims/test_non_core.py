"""Keeping only the features that recur has not thrown another switch away."""

from itertools import chain

import pytest

from causalcheck.claims.conditions import amplified
from causalcheck.engine import Each, Judgement, judge_at_least
from causalcheck.fixtures import Trial

OTHERS = Each("non_core_features", amplified)


@pytest.mark.claim("non_core", conditions=[amplified, OTHERS], on=["quality"], over="study")
def test_no_other_feature_comes_near(trial: Trial) -> None:
    """Amplifying the feature raises quality, and by more than any feature that does not recur."""
    own = trial.across(amplified, on="quality", expect="greater")
    trial.sweep(OTHERS, on="quality", expect="greater")  # reported beside the published values
    leads = list(chain(*trial.sweep(OTHERS, on="quality", expect="greater", lead=True).values()))
    judgement = judge_at_least([*own, *leads], None, trial.level, of="comparisons")
    if not leads:
        judgement = Judgement(
            "inconclusive",
            "Every feature that discovery found recurs, so there is none to compare with.",
        )
    assert trial.conclude(judgement).verdict == "supported"
