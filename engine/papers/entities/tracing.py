"""Computing a prompt's attribution graph, as a verb for the executor."""

from collections.abc import Iterator, Sequence

from pydantic import TypeAdapter

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.graphs.compute import attribution_graph
from causalcheck.engine.graphs.sketch import sketch
from causalcheck.engine.model.edits import Arm
from causalcheck.engine.model.model import Model
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.entities.traced import Traced
from causalcheck.engine.run.requests import Asked, Verb

WEIGHTS_KEPT = 1024
TRACED = TypeAdapter(Traced)


class ReadGraph(Verb[Tokens, Traced]):
    label, gives, rows_a_save = "Computing attribution graphs", "graphs", 1

    def __init__(self, transcoders: Transcoders, influential: int) -> None:
        self._transcoders, self._influential = transcoders, influential
        code = source_digest("graphs/*.py", "papers/entities/trac*.py", "stats/drawing.py")
        self.key = digest("graph", transcoders.sha256, influential, code)

    def compute(self, model: Model, arms: Sequence[Arm], asked: Asked[Tokens]) -> Iterator[bytes]:
        return (TRACED.dump_json(self._traced(model, prompt)) for _, prompt in asked)

    def decode(self, data: bytes) -> Traced:
        return TRACED.validate_json(data)

    def _traced(self, model: Model, prompt: Tokens) -> Traced:
        graph = attribution_graph(model, self._transcoders, prompt)
        pruned, effects = graph.prune(), graph.predicted_effects()
        influential = (-graph.influence[: len(effects)]).argsort(kind="stable")[: self._influential]
        return Traced(
            graph.target,
            graph.edges,
            graph.inhibitory_edges,
            graph.greatest_weights(WEIGHTS_KEPT),
            list(effects & pruned.features),
            list(effects[influential]),
            sketch(graph, pruned),
        )
