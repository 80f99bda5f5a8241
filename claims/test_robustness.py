"""A switch's effects do not hang on choices that the paper leaves unclear."""

import pytest

from causalcheck.claims.conditions import ablated, ablated_elsewhere, amplified, amplified_elsewhere
from causalcheck.engine import judge_survival
from causalcheck.fixtures import Trial

EDITS = [amplified, ablated]


@pytest.mark.claim("robustness", [*EDITS, amplified_elsewhere, ablated_elsewhere], on=["quality"])
def test_effects_survive_the_other_edit_position(trial: Trial) -> None:
    """Amplifying still raises quality, and ablating lowers it, when other tokens are edited."""
    gains = [trial.measure(c, "quality", "greater") for c in (amplified, amplified_elsewhere)]
    losses = [trial.measure(c, "quality", "less") for c in (ablated, ablated_elsewhere)]
    assert trial.conclude(judge_survival([gains, losses], trial.level)).verdict == "supported"


@pytest.mark.claim("robustness", EDITS, on=["quality"], each_template=True)
def test_effects_survive_each_template_alone(trial: Trial) -> None:
    """Amplifying raises quality and ablating lowers it under each prompt template alone."""
    templates = [None, *trial.templates]
    gains = [trial.measure(amplified, "quality", "greater", template=t) for t in templates]
    losses = [trial.measure(ablated, "quality", "less", template=t) for t in templates]
    assert trial.conclude(judge_survival([gains, losses], trial.level)).verdict == "supported"
