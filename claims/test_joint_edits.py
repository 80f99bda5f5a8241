"""Features that do little alone might do more together. The paper leaves this open."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.engine import Together
from causalcheck.fixtures import Trial


@pytest.mark.claim("joint_edits", [Together(amplified), Together(ablated)], on=["quality"])
def test_the_others_together_are_a_switch(trial: Trial) -> None:
    """Together, the other recurrent features raise quality if amplified and lower it if ablated."""
    gain = trial.effect(Together(amplified), on="quality", expect="greater")
    loss = trial.effect(Together(ablated), on="quality", expect="less")
    assert gain.verdict == loss.verdict == "supported"
