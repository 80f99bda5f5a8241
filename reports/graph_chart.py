"""An attribution graph: tokens across, layers up, and edges as thick as they are strong."""

from itertools import accumulate

from causalcheck.engine.stats.drawing import GraphDrawing, NodeKind
from causalcheck.reports.drawing import Band, Chart, Lettering, Pin, Primitive, ShapeGroup, Stroke
from causalcheck.reports.heat_maps import LETTER
from causalcheck.reports.overview import grouped

STOREY, LEAST_SLOT = 40, 44
"""In pixels: between two layers, and for a node with its label."""
NODES: dict[NodeKind, tuple[str, str]] = {
    "feature": ("disc", "feature, with its index"),
    "error": ("diamond", "what the transcoder misses"),
    "embedding": ("square", "input token"),
    "logit": ("triangle", "predicted token"),
}
"""By kind, the marker and its meaning."""


def graph(drawing: GraphDrawing) -> Chart:
    nodes = drawing.nodes
    storeys = sorted({node.layer for node in nodes}, reverse=True)
    cells = grouped(range(len(nodes)), lambda n: (nodes[n].layer, nodes[n].position))
    slots = [max(LEAST_SLOT, LETTER * len(node.label)) for node in nodes]
    widths = [LETTER * (len(token) + 1) for token in drawing.tokens]
    for (_, position), members in cells.items():
        widths[position] = max(widths[position], sum(slots[n] for n in members))
    starts, whole = [0, *accumulate(widths)], sum(widths) or 1

    places = {}
    for (layer, position), members in cells.items():
        left = starts[position] + (widths[position] - sum(slots[n] for n in members)) / 2
        for n, right in zip(members, accumulate(slots[n] for n in members), strict=True):
            places[n] = (left + right - slots[n] / 2) / whole, (storeys.index(layer) + 0.6) * STOREY

    strongest = max((abs(edge.weight) for edge in drawing.edges), default=0) or 1
    shapes: list[Primitive] = [
        Stroke(
            *places[edge.source],
            *places[edge.target],
            "rise" if edge.weight > 0 else "fall",
            round(0.6 + 3 * abs(edge.weight) / strongest, 1),
            is_dashed=edge.weight < 0,
        )
        for edge in drawing.edges
    ]
    names = {}
    for n, node in enumerate(nodes):
        x, y = places[n]
        shapes.append(Pin(x, y, NODES[node.kind][0], "ink"))
        shapes += [Lettering(x, y - 13, node.label, colour="ink", size=11)] if node.label else []
        names[y] = {"embedding": "input", "logit": "output"}.get(node.kind, str(node.layer))
    shapes += (Lettering(0, y, name, "end", shift=-6) for y, name in names.items())
    bottom = len(storeys) * STOREY
    for token, start, width in zip(drawing.tokens, starts, widths, strict=False):
        shapes.append(Lettering((start + width / 2) / whole, bottom + 2, token, colour="ink"))

    kinds = {node.kind for node in nodes}
    key: list[tuple[list[Primitive], str]] = [
        ([Pin(0.5, 0, mark, "ink")], said) for kind, (mark, said) in NODES.items() if kind in kinds
    ]
    key.append(([Stroke(0, 0, 1, 0, "rise", 2)], "excites"))
    key.append(([Stroke(0, 0, 1, 0, "fall", 2, is_dashed=True)], "inhibits"))
    band, note = Band(bottom + 14, [ShapeGroup(shapes)]), f"{drawing.caption} It has no verdict."
    return Chart(drawing.title, [band], "Token", "Layer", key, note, 52, whole)
