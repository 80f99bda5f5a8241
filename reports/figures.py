"""Which charts a report calls for. Its effects' shape decides, so users' claims get them too."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.share import judge_share
from causalcheck.reports import heat_maps, plots
from causalcheck.reports.drawing import Chart, Tags
from causalcheck.reports.graph_chart import graph
from causalcheck.reports.overview import counted, grouped, origins, title_of
from causalcheck.reports.plots import Entry
from causalcheck.reports.published import PublishedValue
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.terms import metric_title

FEWEST_DOSES = FEWEST_FEATURES = 3
MOST_ROWS = 12
"""Of published values. More are drawn as points."""


def of_a_claim(claim: ClaimResult) -> list[Chart]:
    """Every effect is in one of them."""
    curves, maps = _curves(claim.effects), _feature_grids(claim.effects)
    drawn = {id(e) for each in curves.values() for curve in each.values() for e in curve.values()}
    drawn |= {id(effect) for cells in maps.values() for effect in cells.values()}
    rest = [effect for effect in claim.effects if effect.decides or id(effect) not in drawn]
    spans = len({effect.setting for effect in claim.effects}) > 1
    charts = [*_shares(claim)]
    for (setting, _), each in curves.items():
        points = [effect for curve in each.values() for effect in curve.values()]
        title = "The change at each dose" + f" in {setting}" * spans
        charts.append(_about(plots.doses(title, each), claim, points))
    rest.sort(key=lambda effect: not effect.decides)
    for (metric, is_ranked), effects in grouped(
        rest, lambda e: (e.metric, bool(e.control))
    ).items():
        entries = [_entry(effect, effects, spans) for effect in effects]
        draw = plots.draws if is_ranked else plots.intervals
        title = (
            "The edit among its controls" if is_ranked else f"The effect on {metric_title(metric)}"
        )
        charts.append(_about(draw(title, entries), claim, effects))
    for (setting, metric), cells in maps.items():
        alike = (e for (_, m), each in maps.items() if m == metric for e in each.values())
        reach = max(max(abs(e.estimate) * e.is_testable, e.smallest_effect) for e in alike)
        chart = heat_maps.features(f"Each feature in {setting}", cells, reach or 1.0)
        charts.append(_about(chart, claim, list(cells.values())))
    charts += (heat_maps.scan(grid, "The scan of") for grid in claim.heat_maps)
    return [*charts, *map(graph, claim.drawings)]


def across_settings(claims: Sequence[ClaimResult]) -> Chart | None:
    """One row for each claim, if each rests on one effect and all are of one metric."""
    if len(claims) < 2 or any(len(claim.deciding_effects) != 1 for claim in claims):
        return None
    effects = [claim.deciding_effects[0] for claim in claims]
    if len({(effect.metric, bool(effect.control)) for effect in effects}) > 1:
        return None
    entries = [
        Entry(claim.setting or effect.name, effect, claim.verdict, _where([effect]))
        for claim, effect in zip(claims, effects, strict=True)
    ]
    return (plots.draws if effects[0].control else plots.intervals)(claims[0].hypothesis, entries)


def searches(report: Report) -> dict[str, list[Chart]]:
    """By model, the grids from which its steering vector's layer and strength were picked."""
    return {
        name: [heat_maps.scan(grid, "The search:") for grid in each.search]
        for name, each in origins(report).items()
    }


def against_the_paper(values: Sequence[PublishedValue]) -> Iterator[Chart]:
    compared = (value for value in values if value.match != "not comparable")
    for (metric, is_share), alike in grouped(
        compared, lambda v: (v.effect.metric, v.is_share)
    ).items():
        title, effects = (
            f"Ours and the published: {metric_title(metric)}",
            [v.effect for v in alike],
        )
        if len(alike) > MOST_ROWS:
            chart = plots.against_published(title, alike)
            yield replace(chart, note=f"Each of ours rests on {rows_of(effects)}.")
            continue
        spans = len({effect.setting for effect in effects}) > 1
        entries = [
            replace(_entry(v.effect, effects, spans), verdict=v.match, tags=plots.tags_of(v))
            for v in alike
        ]
        yield (plots.shares if is_share else plots.intervals)(title, entries)


def rows_of(effects: Sequence[Finding]) -> str:
    fewest, most = (end(effect.n for effect in effects) for end in (min, max))
    return f"{fewest:,} to " * (fewest < most) + counted(most, "row")


def _about(chart: Chart, claim: ClaimResult, effects: Sequence[Finding]) -> Chart:
    """A row gives its own verdict and rows. A panel gets the claim's in its note."""
    if not chart.gutter:
        return chart
    verdict = f"The claim is {claim.verdict}. Each value rests on {rows_of(effects)}."
    return replace(chart, note=f"{verdict} {chart.note}".strip(), tags=_where(effects))


def _entry(effect: Finding, among: Sequence[Finding], spans: bool) -> Entry:
    is_one_edit = len(among) > 1 and all(each.name == effect.name for each in among)
    parts = [title_of(effect.name)] * (not (spans and is_one_edit)) + [effect.setting or ""] * spans
    verdict = effect.verdict if effect.decides else None
    return Entry(", ".join(parts), effect, verdict, _where([effect]))


def _where(effects: Iterable[Finding]) -> Tags:
    return Tags(list({effect.setting: None for effect in effects if effect.setting}))


def _shares(claim: ClaimResult) -> Iterator[Chart]:
    """Only where a share is what is claimed."""
    for each in (each for each in claim.conclusions if each.rule == judge_share.__name__):
        given = each.arguments
        for effect in claim.effects:
            if (
                effect.share
                and effect.evidence
                and effect.evidence.id == given["finding"]["effect"]
            ):
                entry = Entry(title_of(effect.name), effect, each.verdict, _where([effect]))
                wanted = given["low"], math.inf if given["high"] is None else given["high"]
                yield plots.shares("The share that is left", [entry], wanted)


def _curves(
    effects: Sequence[Finding],
) -> dict[tuple[str | None, str], dict[str, dict[float, Finding]]]:
    """By setting and metric, then by the curve's label, then by dose."""
    found = {}
    for where, alike in grouped(effects, lambda e: (e.setting, e.metric)).items():
        curves = {
            label: {e.treatment.dose: e for e in points if e.treatment.dose is not None}
            for label, points in grouped(alike, lambda e: e.treatment.curve).items()
        }
        found[where] = {label: c for label, c in curves.items() if len(c) >= FEWEST_DOSES}
    return {where: curves for where, curves in found.items() if curves}


def _feature_grids(
    effects: Sequence[Finding],
) -> dict[tuple[str | None, str], dict[tuple[str, str], Finding]]:
    """By setting and metric, for the same edits made on many features."""
    edits = [e for e in effects if e.treatment.feature and not e.treatment.against]
    return {
        where: {(e.treatment.feature or "", title_of(e.treatment.condition)): e for e in alike}
        for where, alike in grouped(edits, lambda e: (e.setting, e.metric)).items()
        if len({effect.treatment.feature for effect in alike}) >= FEWEST_FEATURES
    }
