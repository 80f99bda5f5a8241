"""A computed graph with all of its edges: their influence, what they predict, and pruning."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet, Indices
from causalcheck.engine.graphs.graph import Graph, Weights
from causalcheck.engine.stats.drawing import NodeKind

Mask = NDArray[np.bool_]
ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False, repr=False)
class WholeGraph(Graph):
    """`weights` is a matrix, [target, source], over the features, errors, embeddings and logits."""

    bias: Weights = field(kw_only=True)
    """What each feature or logit gets from no node. With its edges, that is its pre-activation."""

    def links(self) -> Iterator[tuple[str, str, float]]:
        targets, sources = self.weights.nonzero()
        weights = self.weights[targets, sources].tolist()
        return zip(self._ids[sources], self._ids[targets], weights, strict=True)

    @cached_property
    def influence(self) -> NDArray[np.float64]:
        """For each node, the strength of all its paths to the logits, whatever their signs."""
        return _influence(self.weights, self._probabilities, self._levels)

    def predicted_effects(self) -> FeatureSet:
        """The features, each valued at what it adds to the target's log-probability by all paths.

        An edge is proportional to its source's activation, so this is what the graph says that
        ablating the feature would take away, to first order.
        """
        count, is_target = len(self.features), [bool(n.is_target_logit) for n in self.node_list]
        activations = np.pad(self.features.values, (0, len(is_target) - count), constant_values=1)
        worth = is_target - self._probabilities
        for rows in _downwards(self._levels):
            worth += (worth[rows] / activations[rows]).astype(np.float32) @ self.weights[rows]
        return FeatureSet(self.features.keys, worth[:count].astype(np.float32))

    def prune(self, node_threshold: float = 0.8, edge_threshold: float = 0.98) -> Graph:
        """Keeps the nodes, and then the edges, that hold those shares of all influence."""
        if not (0 <= node_threshold <= 1 and 0 <= edge_threshold <= 1):
            raise CausalcheckError(
                f"The thresholds are {node_threshold} and {edge_threshold}. Give 0 to 1."
            )
        always, is_feature = self._is("embedding") | self._is("logit"), self._is("feature")
        kept = np.flatnonzero(always | (self.influence >= _cut(self.influence, node_threshold)))
        weights = self.weights[np.ix_(kept, kept)]
        edges = _strong_edges(
            weights, self._probabilities[kept], self._levels[kept], edge_threshold
        )
        alive = _connected(edges, always[kept], is_feature[kept])
        targets, sources = edges.nonzero()

        order, shares = np.argsort(-self.influence, kind="stable"), np.zeros(len(self.influence))
        shares[order] = np.cumsum(self.influence[order]) / (self.influence.sum() or 1)
        nodes = [self.node_list[number].model_copy() for number in kept[alive]]
        for node, share in zip(nodes, shares[kept[alive]].tolist(), strict=True):
            node.influence = None if node.kind == "logit" else share
        return Graph(
            self.metadata.model_copy(update={"node_threshold": node_threshold}),
            nodes,
            weights[targets, sources],
            self._ids[kept[sources]].tolist(),
            self._ids[kept[targets]].tolist(),
        )

    @cached_property
    def _ids(self) -> NDArray[np.object_]:
        return np.array([node.node_id for node in self.node_list], object)

    @cached_property
    def _probabilities(self) -> NDArray[np.float64]:
        return np.array([node.token_prob for node in self.node_list], float)

    @cached_property
    def _levels(self) -> Indices:
        """An edge comes from a lower level than it goes to. None goes to level -1."""
        has_inputs = "feature", "logit"
        return np.array([int(n.layer) if n.kind in has_inputs else -1 for n in self.node_list])

    def _is(self, kind: NodeKind) -> Mask:
        return np.array([node.kind == kind for node in self.node_list])


def _downwards(levels: Indices) -> Iterator[slice]:
    """Runs of rows of one level, each after all the nodes that it has edges to."""
    ends = [0, *(np.flatnonzero(np.diff(levels)) + 1), len(levels)]
    for start, stop in reversed(list(pairwise(ends))):
        for first in range(start, stop if levels[start] >= 0 else start, ROWS_AT_ONCE):
            yield slice(first, min(stop, first + ROWS_AT_ONCE))


def _shares(weights: Weights) -> Weights:
    """Each edge's share of its target's inputs, by size."""
    sizes: Weights = np.abs(weights)
    sizes /= sizes.sum(1, keepdims=True).clip(1e-10)
    return sizes


def _influence(
    weights: Weights, probabilities: NDArray[np.float64], levels: Indices
) -> NDArray[np.float64]:
    """The graph has no cycles, so one pass from the top sums the paths of every length."""
    influence = np.zeros(len(weights))
    for rows in _downwards(levels):
        influence += (influence + probabilities)[rows].astype(np.float32) @ _shares(weights[rows])
    return influence


def _strong_edges(
    weights: Weights, probabilities: NDArray[np.float64], levels: Indices, threshold: float
) -> Mask:
    scores = _shares(weights)
    scores *= (_influence(weights, probabilities, levels) + probabilities)[:, None]
    strong: Mask = scores >= _cut(scores, threshold)
    return strong


def _cut(scores: NDArray[np.floating], share: float) -> float:
    """The least of the fewest scores that hold that share of their sum."""
    ranked = np.sort(scores[scores > 0])[::-1]
    if share == 1 or not len(ranked):
        return float(ranked[-1]) if len(ranked) else np.inf
    sums = np.cumsum(ranked, dtype=np.float64)
    return float(ranked[np.searchsorted(sums, share * sums[-1])])


def _connected(edges: Mask, always: Mask, is_feature: Mask) -> Mask:
    """Drops each node without an output, and each feature without an input, with their edges."""
    alive = np.ones(len(edges), bool)
    while True:
        left = always | (edges.any(0) & (edges.any(1) | ~is_feature))
        if np.array_equal(left, alive):
            return alive
        alive = left
        edges[~alive] = edges[:, ~alive] = False
