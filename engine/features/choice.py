"""The feature that a study tests, and how it came to be chosen."""

from dataclasses import dataclass

FeatureId = tuple[int, int]
"""A layer, and an index in its dictionary."""


@dataclass(frozen=True)
class Candidate:
    name: str
    layer: int
    amplify_gain: float
    ablate_loss: float


@dataclass(frozen=True)
class TrainedDictionary:
    layer: int
    features: int
    tokens: int
    variance_explained: float
    """For an SAE, of its training tokens; for a transcoder, of held-out ones."""
    active_features: float


@dataclass(frozen=True)
class Choice:
    name: str
    layer: int
    sha256: str
    rule: str
    candidates: tuple[Candidate, ...] = ()
    dictionaries: tuple[TrainedDictionary, ...] = ()


def label_of(feature: FeatureId) -> str:
    return f"({feature[0]}, {feature[1]})"
