"""As much of a pruned graph as a page can show."""

from collections import defaultdict
from heapq import nlargest

from causalcheck.engine.graphs.graph import Graph
from causalcheck.engine.graphs.nodes import Node
from causalcheck.engine.stats.drawing import DrawnEdge, DrawnNode, GraphDrawing

FEATURES, ERRORS, LOGITS, INPUTS = 20, 6, 2, 3


def sketch(whole: Graph, pruned: Graph) -> GraphDrawing:
    kinds = defaultdict[str, list[Node]](list)
    for node in sorted(
        pruned.node_list, key=lambda n: 0 if n.kind == "embedding" else n.influence or 0
    ):
        kinds[node.kind].append(node)
    inner = [*kinds["feature"][:FEATURES], *kinds["error"][:ERRORS]]
    shown = [*kinds["embedding"], *inner, *kinds["logit"][:LOGITS]]
    place = {node.node_id: number for number, node in enumerate(shown)}
    inputs, outputs = (defaultdict[int, list[DrawnEdge]](list) for _ in range(2))
    for source, target, weight in pruned.links():
        if source in place and target in place:
            edge = DrawnEdge(place[source], place[target], float(f"{weight:.4g}"))
            inputs[edge.target].append(edge)
            outputs[edge.source].append(edge)
    edges = {
        edge: None
        for by_node, count in ((inputs, INPUTS), (outputs, 1))
        for own in by_node.values()
        for edge in nlargest(count, own, key=lambda edge: abs(edge.weight))
    }
    caption = (
        f"Pruning keeps {len(pruned.node_list):,} of {len(whole.node_list):,} nodes and "
        f"{pruned.edges:,} of {whole.edges:,} edges. Drawn are its most influential features and "
        f"error terms, each node with its {INPUTS} strongest inputs and its strongest output "
        "among them."
    )
    tokens = pruned.metadata.prompt_tokens
    return GraphDrawing("", caption, tokens, list(map(_drawn, shown)), list(edges))


def _drawn(node: Node) -> DrawnNode:
    if node.kind == "embedding":
        return DrawnNode(node.kind, -1, node.ctx_idx, "")
    if node.kind == "logit":
        label = (node.clerp or "").removeprefix("Output ")
        return DrawnNode(node.kind, int(node.layer) - 1, node.ctx_idx, label)
    label = str(node.numbers[2]) if node.kind == "feature" else ""
    return DrawnNode(node.kind, int(node.layer), node.ctx_idx, label)
