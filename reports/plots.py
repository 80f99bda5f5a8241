"""Plots as SVG. Shape or a printed value carries each meaning, and colour only repeats it."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import HeatMap
from causalcheck.reports.summary import number

INK, GREY, BLUE, AMBER = "#1c2128", "#8c959f", "#0969da", "#9a6700"
MARKS = {
    "supported": ("o", "#0a5324", "#0a5324"),
    "refuted": ("X", "#8e1519", "white"),
    "inconclusive": ("o", "#424a53", "white"),
}
"""By verdict: the marker, its edge and its face."""
WIDTH = 5.2


def forest(effects: Mapping[str, Finding]) -> str:
    """One edit's effect in each setting."""
    with _canvas(WIDTH, 0.7 + 0.24 * len(effects)) as (figure, svg):
        axes = figure.subplots()
        for row, effect in enumerate(effects.values()):
            _interval(axes, effect, row)
        sides = {"greater": [1], "less": [-1], "two-sided": [-1, 1]}
        for edge in {s * e.smallest_effect for e in effects.values() for s in sides[e.alternative]}:
            axes.axvline(edge, color=BLUE, linestyle="--", linewidth=1)
        _finish_rows(axes, list(effects), effect)
    return svg.getvalue()


def shares(effects: Mapping[str, Finding]) -> str:
    with _canvas(1.6 * WIDTH, 0.7 + 0.24 * len(effects)) as (figure, svg):
        axes = figure.subplots()
        for row, effect in enumerate(effects.values()):
            assert effect.share is not None
            axes.plot(effect.share.ci, [row, row], color=INK, linewidth=1.5)
            axes.plot(effect.share.percent, row, "o", color=INK, markersize=4)
            if (published := effect.treatment.published_share) is not None:
                axes.plot(published, row, "D", color=AMBER, markerfacecolor="none")
        axes.axvline(100, color=GREY, linestyle=":", linewidth=1)
        _finish_rows(axes, list(effects), effect)
        axes.set_xlabel(f"{effect.metric}, in percent of the unedited model's")
    return svg.getvalue()


def scan(grid: HeatMap) -> str:
    """The largest changes are printed, so that their signs show without colour."""
    values = np.array(grid.values)
    reach = np.abs(values).max() or 1.0
    with _canvas(WIDTH, 1.4 + 0.22 * len(grid.rows)) as (figure, svg):
        axes = figure.subplots()
        steps = np.linspace(-reach, reach, 42)  # with more, the bar would be a bitmap
        mesh = axes.pcolormesh(values, cmap="PuOr_r", vmin=-reach, vmax=reach)
        bar = figure.colorbar(mesh, label=grid.unit, location="top", aspect=40, boundaries=steps)
        bar.set_ticks(MaxNLocator(6))
        for row, column in np.argwhere(np.abs(values) >= (reach / 5 if values.size > 48 else 0)):
            colour = "white" if abs(value := values[row, column]) > 0.6 * reach else INK
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "in_layout": False}
            axes.text(column + 0.5, row + 0.5, f"{value:+.2g}", color=colour, **style)
        axes.set_xticks(
            np.arange(len(grid.columns)) + 0.5,
            grid.columns,
            rotation=30 * (max(map(len, grid.columns)) > 6),
        )
        axes.set_yticks(np.arange(len(grid.rows)) + 0.5, grid.rows)
        if grid.picked:
            corner = grid.picked[1], grid.picked[0]
            axes.add_patch(
                Rectangle(corner, 1, 1, fill=False, edgecolor=BLUE, linewidth=3, clip_on=False)
            )
        axes.set(ylabel=grid.axes[0], xlabel=grid.axes[1])
        axes.invert_yaxis()
    return svg.getvalue()


def doses(curves: Mapping[str, Mapping[float, Finding]]) -> str:
    with _canvas(WIDTH, 2.6) as (figure, svg):
        axes = figure.subplots()
        styles = cycle([("o", "-", INK), ("s", "--", BLUE), ("^", ":", AMBER)])
        for (name, curve), (marker, line, colour) in zip(curves.items(), styles, strict=False):
            factors = sorted(curve)
            effects = [curve[factor] for factor in factors]
            changes = [effect.estimate for effect in effects]
            axes.plot(factors, changes, marker=marker, linestyle=line, color=colour, label=name)
            low, high = np.transpose([_bounds(effect, effect.ci) for effect in effects])
            axes.vlines(factors, low, high, color=colour, linewidth=1)
            paper = [(f, p.change) for f in factors if (p := curve[f].published)]
            axes.plot(*np.reshape(paper, (-1, 2)).T, "D", color=AMBER, markerfacecolor="none")
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set(xlabel="factor on the activation or strength", ylabel=_change_in(effects[0], "\n"))
        axes.set_xticks(factors, [f"×{factor:g}" for factor in factors])
        if any(curves):
            figure.legend(frameon=False, loc="outside upper center", ncols=len(curves))
    return svg.getvalue()


def draws(effects: Mapping[str, Finding]) -> str:
    """Each edit's change, as a bar, among those of its control's draws."""
    with _canvas(WIDTH, 0.7 + 0.5 * len(effects)) as (figure, svg):
        axes = figure.subplots()
        for row, effect in enumerate(effects.values()):
            assert effect.control is not None
            changes = list(effect.control.draw_changes.values())
            spread = row + (np.arange(len(changes)) % 7 - 3) * 0.07
            axes.plot(
                changes, spread, "o", color=GREY, markersize=3.5, alpha=0.7, markeredgewidth=0
            )
            axes.vlines(effect.control.feature_change, row - 0.35, row + 0.35, INK, linewidth=3)
        labels = [
            fill(f"{name} ({f'p={effect.p:.2g}' if effect.is_testable else 'not testable'})", 32)
            for name, effect in effects.items()
        ]
        _finish_rows(axes, labels, effect)
    return svg.getvalue()


def heat_map(cells: Mapping[tuple[str, str], Finding]) -> str:
    """By feature and column. A significant change is starred."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    changes = np.full((len(rows), len(columns)), np.nan)
    for (row, column), effect in cells.items():
        changes[rows.index(row), columns.index(column)] = effect.estimate
    reach = max(np.nanmax(np.abs(changes)), effect.smallest_effect)
    with _canvas(WIDTH * (2 if len(columns) > 4 else 1), 0.6 + 0.22 * len(rows)) as (figure, svg):
        axes = figure.subplots()
        axes.pcolormesh(changes, cmap="PuOr_r", vmin=-reach, vmax=reach, edgecolors="white")
        for (row, column), effect in cells.items():
            text = number(effect.estimate, effect)
            axes.text(
                columns.index(column) + 0.5,
                rows.index(row) + 0.5,
                text + "*" * (effect.verdict == "supported"),
                color="white" if abs(effect.estimate) > 0.6 * reach else INK,
                ha="center",
                va="center",
                in_layout=False,
            )
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
        axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
    return svg.getvalue()


def _finish_rows(axes: Axes, labels: list[str], effect: Finding) -> None:
    axes.axvline(0, color=GREY, linewidth=1, zorder=0)
    axes.set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.4, -0.6))
    axes.set_xlabel(_change_in(effect))


def _change_in(effect: Finding, between: str = " ") -> str:
    return f"change in {effect.metric}" + (f"{between}({effect.unit})" if effect.unit else "")


def _interval(axes: Axes, effect: Finding, row: int) -> None:
    marker, edge, face = MARKS.get(effect.verdict, MARKS["inconclusive"])
    for ends, width in ((effect.ci, 1), (effect.ci90, 3)):
        axes.plot(
            _bounds(effect, ends), [row, row], color=edge, linewidth=width, solid_capstyle="butt"
        )
    axes.plot(effect.estimate, row, marker, color=edge, markerfacecolor=face, markersize=8.5)
    if effect.published:
        axes.plot(effect.published.change, row, "D", color=AMBER, markerfacecolor="none")


def _bounds(effect: Finding, ends: tuple[float, float]) -> tuple[float, float]:
    """The interval of a few rows can be vast, and would flatten all the others."""
    return ends if effect.is_testable else (effect.estimate, effect.estimate)


@contextmanager
def _canvas(width: float, height: float) -> Iterator[tuple[Figure, io.StringIO]]:
    """The text holds the drawing once the block ends."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's own style could turn on TeX
        matplotlib.rcParams.update(
            {
                "font.size": 9,
                "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
                "axes.titlesize": 9.5,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "text.parse_math": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "causalcheck",
            }
        )
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|.*constrained_layout"
        )  # the browser draws text
        figure, svg = Figure((width, height), layout="constrained"), io.StringIO()
        yield figure, svg
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
