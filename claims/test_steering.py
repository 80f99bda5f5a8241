"""The audit of a steering vector, at the layer and strength that its search has picked."""

import pytest

from causalcheck.engine import Each, judge_at_least, projected, steered
from causalcheck.fixtures import Trial

STEERED = steered()
DOSES = [steered(factor) for factor in (-1, -0.5, 0.5, 1)]


@pytest.mark.claim("steering", [STEERED], on="task_score")
def test_steering_has_its_effect(trial: Trial) -> None:
    """Adding the steering vector moves the score in the expected direction."""
    effect = trial.effect(STEERED, "task_score", trial.expected)
    trial.remark(
        f"The score moves the wrong way on {effect.wrong_way_rows} of {effect.n} rows.",
        kind="result",
    )
    assert effect.verdict == "supported"


@pytest.mark.claim("steering", [steered(-1)], on="task_score")
def test_the_opposite_strength_reverses_it(trial: Trial) -> None:
    """Subtracting the steering vector moves the score in the opposite direction."""
    assert trial.effect(steered(-1), "task_score", trial.opposite).verdict == "supported"


@pytest.mark.claim("steering", DOSES, on="task_score")
def test_the_effect_grows_with_the_strength(trial: Trial) -> None:
    """The full strength has a larger effect than half of it, both added and subtracted."""
    down, half_down, half_up, up = DOSES
    for dose in DOSES:  # the curve
        trial.measure(
            dose, "task_score", trial.expected if dose in (half_up, up) else trial.opposite
        )
    steps = [
        trial.measure(up, "task_score", trial.expected, against=half_up),
        trial.measure(down, "task_score", trial.opposite, against=half_down),
    ]
    grows = trial.conclude(judge_at_least(steps, None, trial.level, of="directions"))
    assert grows.verdict == "supported"


@pytest.mark.claim("steering", [STEERED, Each("random_vectors", STEERED)], on="task_score")
def test_it_beats_random_vectors(trial: Trial) -> None:
    """The vector beats random vectors of its length, each at its own best layer and strength."""
    lead = trial.control(STEERED, "random_vectors", "task_score", trial.expected)
    assert lead.verdict == "supported"


@pytest.mark.claim("steering", [STEERED], on="task_score", over="task")
def test_it_has_no_side_effect(trial: Trial) -> None:
    """Steering leaves the score on an unrelated task, such as everyday text, unchanged."""
    [main] = trial.across(STEERED, "task_score", trial.expected)
    assert trial.no_effect(STEERED, "task_score", main).verdict == "supported"


@pytest.mark.claim(
    "steering",
    [STEERED, Each("random_vectors", STEERED)],
    on="task_score",
    over="study",
    when=lambda study: len(study.models) > 1,
)
def test_it_works_in_every_model(trial: Trial) -> None:
    """In each of the study's models, steering has its effect and beats random vectors."""
    leads = [
        trial.rank(STEERED, "random_vectors", "task_score", trial.expected_in(name), setting=name)
        for name in trial.settings
    ]
    assert trial.conclude(judge_at_least(leads, None, trial.level)).verdict == "supported"


@pytest.mark.claim("projection", [projected()], on="task_score")
def test_projecting_it_out_moves_the_metric_the_other_way(trial: Trial) -> None:
    """Projecting the vector out of every layer moves the score in the opposite direction."""
    assert trial.effect(projected(), "task_score", trial.opposite).verdict == "supported"
