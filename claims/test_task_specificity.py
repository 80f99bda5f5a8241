"""A translation switch is about translation, not about writing well in general."""

import pytest

from causalcheck.claims.conditions import amplified
from causalcheck.fixtures import Trial


@pytest.mark.claim("task_specificity", conditions=[amplified], on=["quality"], over="task")
def test_amplifying_leaves_the_task_unchanged(trial: Trial) -> None:
    """Amplifying the feature leaves the score on another task unchanged."""
    [translation] = trial.across(amplified, on="quality", expect="greater")
    effect = trial.no_effect(amplified, on="task_score", main=translation)
    assert effect.verdict == "supported"
