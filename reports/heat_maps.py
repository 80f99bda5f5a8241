"""Grids of changes. Values are printed with their signs, and colour only repeats them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import HeatMap
from causalcheck.reports.drawing import Band, Chart, Lettering, Primitive, Shade, ShapeGroup, Stroke
from causalcheck.reports.overview import sentence, title_of
from causalcheck.reports.plots import why_untestable
from causalcheck.reports.summary import number
from causalcheck.reports.terms import change_in

CELL, HEADER, LETTER = 24, 20, 7
"""In pixels: a cell's height, the column labels', and about a letter's width."""
MOST_PRINTED = 48


@dataclass(frozen=True)
class Tile:
    value: float
    printed: str
    tooltip: str


def scan(grid: HeatMap, kind: str) -> Chart:
    """A scan of sites, or a search's layers and strengths."""
    reach = max((abs(value) for row in grid.values for value in row), default=0) or 1.0
    is_crowded = len(grid.rows) * len(grid.columns) > MOST_PRINTED
    decimals = max(0, 2 - is_crowded - math.floor(math.log10(reach)))
    tiles = {
        (row, column): Tile(
            value,
            f"{value:+z.{decimals}f}" if abs(value) >= is_crowded * reach / 5 else "",
            f"{grid.axes[0]} {row}, {grid.axes[1]} {column}: {value:+.3g}",
        )
        for row, values in zip(grid.rows, grid.values, strict=True)
        for column, value in zip(grid.columns, values, strict=True)
    }
    band, key = _tiled(tiles, grid.rows, grid.columns, reach)
    if grid.picked:
        width, top = 1 / len(grid.columns), grid.picked[0] * CELL
        frame = _frame(grid.picked[1] * width, top, width, CELL)
        band = Band(band.height, [*band.groups, ShapeGroup(frame)])
        key.append((_frame(0, -6, 1, 12), "picked"))
    note = "This picks what to test and has no verdict. No verdict uses its rows."
    note += " Only the largest values are printed." * is_crowded
    return Chart(
        f"{kind} {title_of(grid.title)}",
        [band],
        grid.axes[1].capitalize(),
        f"{sentence(title_of(grid.unit))}, by {grid.axes[0]}",
        key,
        note,
        *_room(grid.rows, grid.columns, 3),
    )


def features(title: str, cells: Mapping[tuple[str, str], Finding], reach: float) -> Chart:
    """By feature and edit, in one setting."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    tiles = {}
    for cell, effect in cells.items():
        why, star = why_untestable(effect), "*" * (effect.verdict == "supported")
        printed = f"({number(effect.estimate, effect)})" if why else number(effect.estimate, effect)
        printed = printed + star if effect.fired_rows else "never fired"
        tiles[cell] = Tile(0 if why else effect.estimate, printed, why or "")
    band, key = _tiled(tiles, rows, columns, reach)
    notes = ["* is significant in the claimed direction, uncorrected."] * any(
        effect.verdict == "supported" for effect in cells.values()
    )
    notes += ["A value in brackets cannot be tested."] * any(
        effect.fired_rows and not effect.is_testable for effect in cells.values()
    )
    room = _room(rows, columns, 10)
    return Chart(
        title, [band], change_in(effect), "Feature (layer, index)", key, " ".join(notes), *room
    )


def _tiled(
    tiles: Mapping[tuple[str, str], Tile], rows: Sequence[str], columns: Sequence[str], reach: float
) -> tuple[Band, list[tuple[Sequence[Primitive], str]]]:
    width, bottom = 1 / max(1, len(columns)), len(rows) * CELL
    labels: list[Primitive] = [
        *(Lettering(0, (n + 0.5) * CELL, row, "end", shift=-6) for n, row in enumerate(rows)),
        *(Lettering((n + 0.5) * width, bottom + 11, name) for n, name in enumerate(columns)),
        *(Stroke(0, n * CELL, 1, n * CELL, "faint") for n in range(len(rows) + 1)),
    ]
    groups = [ShapeGroup(labels)]
    for (row, column), tile in tiles.items():
        x, y = columns.index(column) * width, rows.index(row) * CELL
        colour = "rise" if tile.value > 0 else "fall"
        shapes: list[Primitive] = [Shade(x, y, width, CELL, colour, abs(tile.value) / reach)]
        if tile.printed:
            size = 12 if len(columns) < 8 else 10
            shapes.append(
                Lettering(x + width / 2, y + CELL / 2, tile.printed, colour="ink", size=size)
            )
        groups.append(ShapeGroup(shapes, tooltip=tile.tooltip))
    key: list[tuple[Sequence[Primitive], str]] = [
        ([Shade(0, -6, 1, 12, colour, 1)], f"a {colour} of {reach:.2g}")
        for colour in ("fall", "rise")
    ]
    return Band(bottom + HEADER, groups), key


def _frame(x: float, y: float, width: float, height: float) -> list[Primitive]:
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    return [Stroke(*corners[n - 1], *corners[n], "ink", 2) for n in range(4)]


def _room(rows: Sequence[str], columns: Sequence[str], letters: int) -> tuple[float, float]:
    """The gutter that the rows' labels need, and the width that the columns do."""
    widest = max([letters, *map(len, columns)])
    return 10 + LETTER * max(map(len, rows), default=0), LETTER * widest * len(columns)
