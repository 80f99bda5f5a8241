import pytest

from causalcheck.engine import Arm, Lab, Scale
from causalcheck.fixtures import Trial


def tripled(lab: Lab) -> Arm:
    return Scale(lab.feature, 3.0, at="last_prompt_token")


@pytest.mark.claim("praise", conditions=[tripled])
def test_tripling_makes_praise_likelier(trial: Trial) -> None:
    """Tripling the sentiment direction makes the model likelier to say "great"."""
    assert trial.effect(tripled, on="task_score", expect="greater").verdict == "supported"
