"""The experiments of a circuit paper, as a study lists them in [interventions]."""

import pytest

from causalcheck.engine import Condition, Each, Study, intervention, judge_share
from causalcheck.fixtures import Trial


def alone(study: Study, name: str) -> list[Condition]:
    return [intervention(study, name)]


def with_random_sets(study: Study, name: str) -> list[Condition | Each]:
    return [intervention(study, name), Each("random_sets", intervention(study, name))]


@pytest.mark.claim("interventions", alone, on="task_score", over="intervention")
def test_intervention(trial: Trial) -> None:
    """It moves the metric as the study expects, or keeps the share that the study says."""
    keys, [edit] = trial.study.interventions[trial.parameter], alone(trial.study, trial.parameter)
    found = trial.measure(edit, "task_score", keys.expect or "two-sided")
    kept = None if keys.keeps is None else judge_share(found, keys.keeps, None, trial.level)
    if found.share:
        before, after = found.share.right_preferred
        trial.remark(
            f"The model prefers the right answer on {after:.1f}% of the rows with the edit, and "
            f"on {before:.1f}% without it."
        )
    assert trial.decide(found, kept).verdict == "supported"


@pytest.mark.claim(
    "intervention_controls", with_random_sets, on="task_score", over="controlled_intervention"
)
def test_control(trial: Trial) -> None:
    """It does more than the same edit of random sets of the same kind and size."""
    keys, [edit] = trial.study.interventions[trial.parameter], alone(trial.study, trial.parameter)
    assert keys.expect is not None
    assert trial.control(edit, "random_sets", "task_score", keys.expect).verdict == "supported"


@pytest.mark.claim("published_shares", alone, on="task_score", over="published_intervention")
def test_published_share(trial: Trial) -> None:
    """The share of the baseline that it leaves is near the published one."""
    published, margin = (
        trial.study.interventions[trial.parameter].published,
        trial.study.circuit.tolerance,
    )
    assert published is not None
    found = trial.measure(intervention(trial.study, trial.parameter), "task_score", "two-sided")
    near = judge_share(found, published - margin, published + margin, trial.level)
    assert trial.conclude(near).verdict == "supported"
