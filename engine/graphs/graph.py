"""An attribution graph, and the JSON in which circuit-tracer and Neuronpedia keep one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.files import read_text
from causalcheck.engine.graphs.nodes import Metadata, Node

Weights = NDArray[np.float32]
MOST_SAVED_EDGES = 10_000_000
"""So that `read_graph` can open the file."""
INFO = {"generator": {"name": "causalcheck"}}
OPENING = to_json({"metadata": {"info": INFO}}).removesuffix(b"}}")
"""How a file of ours starts. The viewer rewrites one to which its user adds labels."""
VIEW = {"pinnedIds": [], "supernodes": [], "linkType": "both", "clickedId": "", "sg_pos": ""}
INDEX = "graph-metadata.json"


class Link(BaseModel):
    source: str = ""
    target: str = ""
    weight: float


class File(BaseModel):
    metadata: Metadata
    nodes: list[Node]
    links: list[Link]


class GraphIndex(BaseModel, extra="allow"):
    graphs: list[dict[str, object]]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    metadata: Metadata
    node_list: Sequence[Node]
    weights: Weights
    sources: Sequence[str] = ()
    targets: Sequence[str] = ()
    """For each weight, the ids of its two nodes."""

    def __repr__(self) -> str:
        return f"Graph({self.prompt!r}, {len(self.node_list):,} nodes, {self.edges:,} edges)"

    @property
    def prompt(self) -> str:
        return self.metadata.prompt

    @property
    def prompt_tokens(self) -> int:
        return len(self.metadata.prompt_tokens)

    @property
    def target(self) -> int:
        """The token whose logit the graph explains."""
        return next(node.numbers[2] for node in self.node_list if node.is_target_logit)

    @cached_property
    def features(self) -> FeatureSet:
        features = (node for node in self.node_list if node.kind == "feature")
        return FeatureSet.of((*node.numbers, node.activation or 0.0) for node in features)

    @property
    def nodes(self) -> Counter[str]:
        """By type."""
        return Counter(node.feature_type for node in self.node_list)

    @cached_property
    def excitatory_edges(self) -> int:
        return sum(int(np.count_nonzero(part > 0)) for part in self._parts())

    @cached_property
    def inhibitory_edges(self) -> int:
        return sum(int(np.count_nonzero(part < 0)) for part in self._parts())

    @property
    def edges(self) -> int:
        return self.excitatory_edges + self.inhibitory_edges

    @property
    def greatest_weight(self) -> float:
        """That of the strongest excitatory edge."""
        return float(self.weights.max(initial=0))

    def greatest_weights(self, count: int) -> list[float]:
        """Those of the strongest excitatory edges, from the greatest down."""
        top = np.zeros(0, np.float32)
        for part in self._parts():
            floor = top[0] if len(top) == count else 0
            top = np.sort(np.append(top, part[part > floor]))[-count:]
        return list(map(float, top[::-1]))

    def links(self) -> Iterator[tuple[str, str, float]]:
        """Each edge's source, target and weight."""
        return zip(self.sources, self.targets, self.weights.tolist(), strict=True)

    def save(self, path: str | Path, *, scan: str | None = None, listed: bool = False) -> None:
        """`scan` names the model for Neuronpedia. `listed` adds the graph to the index of its
        folder, which circuit-tracer's viewer reads."""
        path, index = Path(path), Path(path).with_name(INDEX)
        if path.suffix != ".json" or path == index:
            raise CausalcheckError(
                f"Cannot save a graph as {path}. Give a name such as graph.json."
            )
        if self.edges > MOST_SAVED_EDGES:
            raise CausalcheckError(
                f"The graph has {self.edges:,} edges, and a file may hold {MOST_SAVED_EDGES:,}. "
                "Save graph.prune(), with lower thresholds if need be."
            )
        first = {"info": INFO, "slug": "", "transcoder_list": [], "schema_version": 1}
        own = {"info": INFO, "slug": path.stem, "scan": scan or self.metadata.scan or "unknown"}
        metadata = first | self.metadata.model_dump(exclude_none=True) | own
        links = [{"source": s, "target": t, "weight": weight} for s, t, weight in self.links()]
        whole = {"metadata": metadata, "qParams": VIEW, "nodes": self.node_list, "links": links}
        try:
            _check_ours(path)
            files = {path: to_json(whole)} | (
                {index: _index_with(metadata, index)} if listed else {}
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent) as scratch:
                for file, data in files.items():
                    Path(scratch, file.name).write_bytes(data)
                    Path(scratch, file.name).replace(file)
        except OSError as error:
            raise CausalcheckError(
                f"Cannot write {path}: {error.strerror}. Choose another path."
            ) from error

    def _parts(self) -> list[Weights]:
        """A comparison with all the weights at once would take a quarter of their memory again."""
        return np.array_split(self.weights.ravel(), self.weights.size // 2**20 + 1)


def read_graph(path: str | Path) -> Graph:
    remedy = "Give the graph JSON that circuit-tracer or Neuronpedia saves."
    text = read_text(Path(path))
    try:
        file = File.model_validate_json(text)
        features = [node.numbers for node in file.nodes if node.kind == "feature"]
        targets = [node.numbers for node in file.nodes if node.is_target_logit]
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
        file.metadata,
        file.nodes,
        np.array([link.weight for link in file.links], np.float32),
        [link.source for link in file.links],
        [link.target for link in file.links],
    )


def _check_ours(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(OPENING)) != OPENING:
                raise CausalcheckError(
                    f"{path} exists, and is not a graph as causalcheck saved it. Move it, or "
                    "choose another name."
                )


def _index_with(metadata: dict[str, object], path: Path) -> bytes:
    try:
        index = GraphIndex.model_validate_json(
            read_text(path) if path.exists() else '{"graphs":[]}'
        )
    except ValidationError as error:
        raise CausalcheckError(
            f"{path} is not the viewer's list of graphs ({first_problem(error)}). Move it."
        ) from None
    index.graphs = [*(g for g in index.graphs if g.get("slug") != metadata["slug"]), metadata]
    return to_json(index, indent=2)
