"""A translation switch decides whether the model starts to translate at all."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.fixtures import Trial


@pytest.mark.claim("initiation", conditions=[amplified], on=["non_translation"])
def test_amplifying_lowers_non_translation(trial: Trial) -> None:
    """Amplifying the feature leaves fewer outputs untranslated."""
    effect = trial.effect(amplified, on="non_translation", expect="less")
    assert effect.verdict == "supported"


@pytest.mark.claim("initiation", conditions=[ablated], on=["non_translation"])
def test_ablating_raises_non_translation(trial: Trial) -> None:
    """Ablating the feature leaves more outputs untranslated."""
    effect = trial.effect(ablated, on="non_translation", expect="greater")
    assert effect.verdict == "supported"
