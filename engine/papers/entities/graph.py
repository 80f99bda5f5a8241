"""An attribution graph, as circuit-tracer and Neuronpedia save it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.files import read_text


class Metadata(BaseModel):
    prompt: str
    prompt_tokens: list[str]


class Node(BaseModel):
    node_id: str
    feature_type: str
    is_target_logit: bool | None = False
    activation: float | None = None


class Link(BaseModel):
    weight: float


class File(BaseModel):
    metadata: Metadata
    nodes: list[Node]
    links: list[Link]


@dataclass(frozen=True)
class Graph:
    prompt: str
    prompt_tokens: int
    target: int
    """The token whose logit the graph explains."""
    features: FeatureSet
    nodes: Counter[str]
    """By type."""
    excitatory_edges: int
    inhibitory_edges: int


def read_graph(path: str | Path) -> Graph:
    remedy = "Give the graph JSON that circuit-tracer or Neuronpedia saves."
    text = read_text(Path(path))
    try:
        file = File.model_validate_json(text)
        # `feature` is coded one way in each version of the format, but ids have kept their form.
        features = [
            (*_numbers(n), n.activation or 0.0)
            for n in file.nodes
            if "transcoder" in n.feature_type
        ]
        targets = [_numbers(node)[2] for node in file.nodes if node.is_target_logit]
    except ValidationError as error:
        cause = first_problem(error)
        raise CausalcheckError(f"{path} is not a graph ({cause}). {remedy}") from None
    except ValueError:
        raise CausalcheckError(
            f"{path} has a node_id that is not layer_feature_position. {remedy}"
        ) from None
    if not (targets and features):
        raise CausalcheckError(f"{path} has no target logit, or no transcoder feature. {remedy}")
    return Graph(
        file.metadata.prompt,
        len(file.metadata.prompt_tokens),
        targets[0],
        FeatureSet.of(features),
        Counter(node.feature_type for node in file.nodes),
        sum(link.weight > 0 for link in file.links),
        sum(link.weight < 0 for link in file.links),
    )


def _numbers(node: Node) -> tuple[int, int, int]:
    layer, index, position = map(int, node.node_id.split("_"))
    return layer, position, index
