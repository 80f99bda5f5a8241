"""A translation switch makes translations better when turned up, and worse when turned off."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.fixtures import Trial


@pytest.mark.claim("switch_signature", conditions=[amplified], on=["quality"])
def test_amplifying_raises_quality(trial: Trial) -> None:
    """Amplifying the feature raises translation quality."""
    effect = trial.effect(amplified, on="quality", expect="greater")
    assert effect.verdict == "supported"


@pytest.mark.claim("switch_signature", conditions=[ablated], on=["quality"])
def test_ablating_lowers_quality(trial: Trial) -> None:
    """Ablating the feature lowers translation quality."""
    effect = trial.effect(ablated, on="quality", expect="less")
    assert effect.verdict == "supported"
