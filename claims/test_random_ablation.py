"""A switch does more than any edit of its size would."""

import pytest

from causalcheck.claims.conditions import ablated, amplified
from causalcheck.engine import Each
from causalcheck.fixtures import Trial


@pytest.mark.claim("random_ablation", [ablated, Each("random_directions", ablated)], on=["quality"])
def test_ablating_beats_random_directions(trial: Trial) -> None:
    """Ablating the feature lowers quality more than the same edit along random directions."""
    effect = trial.control(ablated, against="random_directions", on="quality", expect="less")
    assert effect.verdict == "supported"


@pytest.mark.claim("random_ablation", [ablated, Each("matched_features", ablated)], on=["quality"])
def test_ablating_beats_matched_features(trial: Trial) -> None:
    """Ablating the feature lowers quality more than editing others that fire as often."""
    effect = trial.control(ablated, against="matched_features", on="quality", expect="less")
    assert effect.verdict == "supported"


@pytest.mark.claim(
    "random_ablation", [amplified, Each("random_directions", amplified)], on=["quality"]
)
def test_amplifying_beats_random_directions(trial: Trial) -> None:
    """Amplifying the feature raises quality more than the same edit along random directions."""
    effect = trial.control(amplified, against="random_directions", on="quality", expect="greater")
    assert effect.verdict == "supported"


@pytest.mark.claim(
    "random_ablation", [amplified, Each("matched_features", amplified)], on=["quality"]
)
def test_amplifying_beats_matched_features(trial: Trial) -> None:
    """Amplifying the feature raises quality more than editing others that fire as often."""
    effect = trial.control(amplified, against="matched_features", on="quality", expect="greater")
    assert effect.verdict == "supported"
