"""What the entity claims keep of a prompt's attribution graph, which is too large to store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.stats.drawing import GraphDrawing

FeatureRows = list[tuple[int, int, int, float]]
TINY = 1e-30


@dataclass(frozen=True)
class Traced:
    target: int
    """The likeliest next token."""
    edges: int
    inhibitory_edges: int
    greatest_weights: list[float]
    """From the greatest down. These and the counts are of the whole graph."""
    pruned: FeatureRows
    """The pruned graph's features, each with what the edges say that it adds to the target."""
    influential: FeatureRows
    """The same for the whole graph's most influential features."""
    drawing: GraphDrawing

    @property
    def inhibitory_share(self) -> float:
        """In percent."""
        return 100 * self.inhibitory_edges / max(1, self.edges)

    def supporting(self, count: int) -> FeatureSet:
        """The pruned graph's features that it says do most for the target."""
        features = FeatureSet.of(self.pruned)
        return features[features.values > 0].top(count)

    def log_greatest_weight(self, among: int | None = None) -> float:
        """With `among`, of the greatest weight to expect in that many edges, drawn at random."""
        weights, drawn = (
            np.array(self.greatest_weights or [0.0]),
            min(among or self.edges, self.edges),
        )
        # The chance that a draw lacks each weight, given that it lacks the greater ones.
        lacks = 1 - drawn / np.maximum(1, self.edges - np.arange(len(weights) - 1))
        reaches = np.cumprod([1, *lacks.clip(0)])
        return float(np.log(max(TINY, (reaches - [*reaches[1:], 0]) @ weights)))


def correlation(predicted: Sequence[float], found: Sequence[float]) -> float:
    """Pearson's. What does not vary predicts nothing, and cannot be predicted."""
    if len(predicted) < 3 or not (np.ptp(predicted) and np.ptp(found)):
        return 0.0
    return float(np.corrcoef(predicted, found)[0, 1])
