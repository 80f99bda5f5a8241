"""A pruned attribution graph, with the prompt's tokens across and the layers upwards."""

from collections import Counter
from itertools import accumulate

from causalcheck.engine.stats.drawing import DrawnNode, GraphDrawing
from causalcheck.reports.drawing import Band, Chart, Lettering, Pin, Primitive, ShapeGroup, Stroke
from causalcheck.reports.heat_maps import LETTER

ROW, MARKER, SMALL, THICKEST = 28, 16, 10, 3
"""In pixels: a row's height, the room for a marker, a label's size, and a line's width."""
KINDS = {
    "embedding": ("square", "embedding"),
    "feature": ("disc", "feature, with its index"),
    "error": ("diamond", "error term"),
    "logit": ("triangle", "logit"),
}


def graph(drawing: GraphDrawing) -> Chart:
    rows = sorted({_row(drawing, node) for node in drawing.nodes}, reverse=True)
    cells = [(rows.index(_row(drawing, node)), node.position) for node in drawing.nodes]
    crowds, tokens = Counter(cells), [_visible(token) for token in drawing.tokens]
    slot = MARKER + 6 * max([3, *(len(n.label) for n in drawing.nodes if n.kind == "feature")])
    widths = [
        max(LETTER * (len(token) + 1), slot * max(crowds[row, at] for row in range(len(rows))))
        for at, token in enumerate(tokens)
    ]
    lefts, whole, bottom = [0, *accumulate(widths)], sum(widths), ROW * len(rows)
    # Rows are staggered, or the edges within a column would lie on one another.
    places = [
        (
            (lefts[at] + slot * cells[:n].count((row, at)) + 6 + 4 * (row % 3)) / whole,
            ROW * (row + 0.5),
        )
        for n, (row, at) in enumerate(cells)
    ]
    axes: list[Primitive] = [Stroke(x / whole, 0, x / whole, bottom, "faint") for x in lefts]
    for left, token in zip(lefts, tokens, strict=False):
        axes.append(Lettering(left / whole, bottom + 8, token, "start", "ink", shift=3))
    for row, node in {
        row: node for (row, _), node in zip(cells, drawing.nodes, strict=True)
    }.items():
        name = {"embedding": "input", "logit": "logit"}.get(node.kind, str(node.layer))
        axes.append(Lettering(0, ROW * (row + 0.5), name, "end", shift=-6))

    groups, most = [ShapeGroup(axes)], max((abs(edge.weight) for edge in drawing.edges), default=1)
    for edge in drawing.edges:
        width = round(max(0.4, THICKEST * (abs(edge.weight) / most) ** 0.5), 1)
        line = _line(places[edge.source], places[edge.target], edge.weight, width)
        ends = " to ".join(_name(drawing.nodes[end], tokens) for end in (edge.source, edge.target))
        groups.append(ShapeGroup([line], tooltip=f"{ends}: {edge.weight:+g}"))
    for node, (x, y) in zip(drawing.nodes, places, strict=True):
        shapes: list[Primitive] = [Pin(x, y, KINDS[node.kind][0], "ink")]
        if node.label:
            anchor, shift = ("end", -9) if node.kind == "logit" else ("start", 7)
            shapes.append(Lettering(x, y - 7, _visible(node.label), anchor, "ink", shift, SMALL))
        groups.append(ShapeGroup(shapes, tooltip=_name(node, tokens)))
    key: list[tuple[list[Primitive], str]] = [
        ([Pin(0.5, 0, marker, "ink")], said) for marker, said in KINDS.values()
    ]
    for sign, said in [(1, "excitatory"), (-1, "inhibitory")]:
        key.append(([_line((0, 0), (1, 0), sign, 2)], said))
    note = f"{drawing.caption} The thickest line has a weight of {most:.3g}. It has no verdict."
    band = Band(bottom + 18, groups)
    return Chart(drawing.title, [band], "Token", "Layer", key, note, 6 * LETTER, whole)


def _row(drawing: GraphDrawing, node: DrawnNode) -> tuple[int, int]:
    """A logit has a row of its own, to leave room for its label."""
    return node.layer, -drawing.nodes.index(node) if node.kind == "logit" else 0


def _line(
    start: tuple[float, float], end: tuple[float, float], sign: float, width: float
) -> Stroke:
    return Stroke(*start, *end, "blue" if sign > 0 else "ink", width, is_dashed=sign < 0)


def _name(node: DrawnNode, tokens: list[str]) -> str:
    if node.kind == "logit":
        return f"logit {_visible(node.label)}"
    layer = f" of layer {node.layer}" * (node.kind != "embedding")
    return f"{node.kind} {node.label}".strip() + f"{layer} at {tokens[node.position]}"


def _visible(text: str) -> str:
    return text.replace("\n", "\\n").strip() or repr(text)
