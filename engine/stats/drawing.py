"""The part of an attribution graph that a report draws."""

from dataclasses import dataclass
from typing import Literal

NodeKind = Literal["feature", "error", "embedding", "logit"]


@dataclass(frozen=True)
class DrawnNode:
    kind: NodeKind
    layer: int
    """-1 for an embedding, and the number of layers for a logit."""
    position: int
    label: str
    """A feature's index, or a logit's token and probability."""


@dataclass(frozen=True)
class DrawnEdge:
    source: int
    target: int
    """Places among the nodes."""
    weight: float


@dataclass(frozen=True)
class GraphDrawing:
    """The most influential nodes of a pruned attribution graph, and their strongest edges."""

    title: str
    caption: str
    tokens: list[str]
    nodes: list[DrawnNode]
    edges: list[DrawnEdge]
