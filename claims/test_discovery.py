"""Features that are active on translation prompts turn up again in other languages."""

import pytest

from causalcheck.engine import judge_overlap, judge_rediscovery
from causalcheck.fixtures import Trial

pytestmark = pytest.mark.claim("discovery", over="study", discovery=True)


def test_some_features_recur(trial: Trial) -> None:
    """Some SAE features recur: they are active, with a consistent effect, in every setting."""
    assert trial.conclude(judge_overlap(trial.lab)).verdict == "supported"


def test_the_feature_is_found_again(trial: Trial) -> None:
    """The study's feature is one of the SAE features that recur in every setting."""
    assert trial.conclude(judge_rediscovery(trial.lab)).verdict == "supported"
