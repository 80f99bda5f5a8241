"""A graph's nodes and metadata, with the names that circuit-tracer and Neuronpedia give them."""

from pydantic import BaseModel

from causalcheck.engine.stats.drawing import NodeKind

FEATURE, ERROR = "cross layer transcoder", "mlp reconstruction error"
"""The viewers know per-layer features by that name too."""


class Metadata(BaseModel, extra="allow"):
    prompt: str
    prompt_tokens: list[str]
    scan: str | None = None
    """The model's name on Neuronpedia."""
    node_threshold: float | None = None


class Node(BaseModel, extra="allow"):
    node_id: str
    feature_type: str
    layer: str | int = ""
    ctx_idx: int = 0
    feature: int | None = None
    jsNodeId: str = ""
    clerp: str | None = ""
    """Its label."""
    is_target_logit: bool | None = False
    token_prob: float | None = 0.0
    activation: float | None = None
    influence: float | None = None
    """The share of all influence that it and the more influential nodes hold."""

    @property
    def kind(self) -> NodeKind:
        if "transcoder" in self.feature_type:
            return "feature"
        kinds: dict[str, NodeKind] = {"embedding": "embedding", "logit": "logit"}
        return kinds.get(self.feature_type, "error")

    @property
    def numbers(self) -> tuple[int, int, int]:
        """The layer, the position and the index of a feature, or of a logit's token.

        `feature` is coded one way in each version of the format, but ids have kept their form.
        """
        layer, index, position = map(int, self.node_id.split("_"))
        return layer, position, index


def feature_node(layer: int, position: int, index: int, activation: float) -> Node:
    return Node(
        node_id=f"{layer}_{index}_{position}",
        feature_type=FEATURE,
        layer=str(layer),
        ctx_idx=position,
        feature=(layer + index) * (layer + index + 1) // 2 + index,  # Cantor's pairing
        jsNodeId=f"{layer}_{index}-0",
        activation=activation,
    )


def error_node(layer: int, position: int) -> Node:
    """circuit-tracer's own id, 0_layer_position, can also be that of a feature of layer 0."""
    return Node(
        node_id=f"{layer}_-1_{position}",
        feature_type=ERROR,
        layer=str(layer),
        ctx_idx=position,
        feature=-1,
        jsNodeId=f"{layer}_-1-{position}",
    )


def embedding_node(token: int, position: int) -> Node:
    return Node(
        node_id=f"E_{token}_{position}",
        feature_type="embedding",
        layer="E",
        ctx_idx=position,
        feature=position,
        jsNodeId=f"E_{token}-{position}",
    )


def logit_node(
    token: int, text: str, probability: float, depth: int, position: int, is_target: bool
) -> Node:
    return Node(
        node_id=f"{depth + 1}_{token}_{position}",
        feature_type="logit",
        layer=str(depth + 1),
        ctx_idx=position,
        feature=token,
        jsNodeId=f"L_{token}-{position}",
        clerp=f'Output "{text}" (p={probability:.3f})',  # the viewers parse this
        is_target_logit=is_target,
        token_prob=probability,
    )
