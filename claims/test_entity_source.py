"""The source's own pairs give its published values, under its own protocol."""

import pytest

from causalcheck.engine import Source
from causalcheck.fixtures import EntityTrial

pytestmark = pytest.mark.claim("entity_source", over="source")


def test_unedited_probabilities(trial: EntityTrial) -> None:
    """The tracked token has the published probability on the known and the unknown prompts."""
    assert trial.conclude(Source(trial.entities).judge(["known", "unknown"])).verdict == "supported"


def test_steered_probabilities(trial: EntityTrial) -> None:
    """It has the published probability at each dose, and with English features on Arabic."""
    values = Source(trial.entities).judge(["boosted", "injected", "injected_at_last"])
    assert trial.conclude(values).verdict == "supported"


def test_ablations(trial: EntityTrial) -> None:
    """Ablating an entity's own features, or the shared ones, has the published effect."""
    values = Source(trial.entities).judge(
        ["ablated", "random_drop", "shared_drop", "shared_random_drop"]
    )
    assert trial.conclude(values).verdict == "supported"


def test_feature_counts(trial: EntityTrial) -> None:
    """The prompts have the published numbers of active features, and of their own."""
    values = Source(trial.entities).judge(
        ["known_features", "unknown_features", "own_features", "dropped_features"]
    )
    assert trial.conclude(values).verdict == "supported"


def test_shared_feature_counts(trial: EntityTrial) -> None:
    """The known entities share the published number of features, in the published layer."""
    values = Source(trial.entities).judge(["shared_features", "shared_in_layer"])
    assert trial.conclude(values).verdict == "supported"


def test_attribution_edges(trial: EntityTrial) -> None:
    """The graphs have the published numbers of inhibitory edges, and greatest weights."""
    values = Source(trial.entities).judge(
        [
            "known_inhibitory_edges",
            "unknown_inhibitory_edges",
            "known_greatest_weight",
            "unknown_greatest_weight",
        ]
    )
    assert trial.conclude(values).verdict == "supported"
