"""Each kind of chart, made from effects."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.share import judge_portion, judge_share
from causalcheck.reports.drawing import (
    Band,
    Chart,
    Lettering,
    Pin,
    Primitive,
    Ruler,
    Shade,
    ShapeGroup,
    Stroke,
    Tags,
)
from causalcheck.reports.overview import counted
from causalcheck.reports.published import PublishedValue
from causalcheck.reports.summary import interval, number, outcome, share, share_interval
from causalcheck.reports.terms import change_in, metric_title

ROW, PANEL = 42, 210
MIDDLE = ROW / 2
LOOKS = {
    "supported": ("disc", "supported"),
    "refuted": ("cross", "refuted"),
    "inconclusive": ("ring", "inconclusive"),
    "evidence": ("square", "ink"),
    "untestable": ("triangle", "soft"),
    "agrees": ("disc", "supported"),
    "disagrees": ("cross", "refuted"),
    "cannot tell": ("ring", "inconclusive"),
    "published": ("diamond", "published"),
}
"""A marker and a colour for each."""
SAID = {
    "evidence": "estimate",
    "untestable": "cannot be tested, so no interval",
}
Key = dict[str, Sequence[Primitive]]
BAR: Key = {"95% interval": [Stroke(0, 0, 1, 0, "soft", 2)]}


@dataclass(frozen=True)
class Entry:
    """A row of a chart."""

    label: str
    effect: Finding
    verdict: str | None
    """None for an effect that decides nothing alone."""
    tags: Tags

    @property
    def look(self) -> str:
        return (self.verdict or "evidence") if self.effect.is_testable else "untestable"

    @property
    def remark(self) -> str:
        said = why_untestable(self.effect) or self.verdict or outcome(self.effect)
        return f"{said}, {counted(self.effect.n, 'row')}"


def why_untestable(effect: Finding) -> str | None:
    if effect.is_testable:
        return None
    if not effect.fired_rows:
        return "the edit never fired"
    return "no spread to test" if effect.has_enough_rows else "too few to test"


def intervals(title: str, entries: Sequence[Entry]) -> Chart:
    """Each effect with its interval, the paper's value, and the range too small to matter."""
    effects = [entry.effect for entry in entries]
    reach = [end for e in effects for end in (*_ends(e), *_negligible(e), *_published(e))]
    ruler, bands = Ruler.around([0, *reach]), []
    key: Key = {}
    for entry, effect in zip(entries, effects, strict=True):
        shapes = [*_shaded(ruler, _negligible(effect), "too small to matter", key), _rule(ruler(0))]
        if effect.fired_rows:
            shapes += _estimate(ruler, effect.estimate, _ends(effect), entry.look, key)
        shapes += (_spot(ruler(each), MIDDLE, "published", key) for each in _published(effect))
        value = f"{number(effect.estimate, effect)} [{interval(effect, ', ')}]"
        value = value if effect.is_testable else number(effect.estimate, effect)
        bands.append(_row(entry, shapes, value if effect.fired_rows else ""))
    return Chart(title, [*bands, _axis(ruler)], change_in(effects[0]), key=_listed(key))


def shares(title: str, entries: Sequence[Entry], wanted: Sequence[float] = ()) -> Chart:
    """The edited score as a share of the unedited one. `wanted` is the range that is claimed."""
    found = [(entry, each) for entry in entries if (each := entry.effect.share)]
    published = [entry.effect.treatment.published_share for entry, _ in found]
    ends = [end for _, each in found for end in each.ci]
    ruler = Ruler.around([0, 100, *ends, *wanted, *filter(None, published)])
    key: Key = {}
    bands = []
    for (entry, each), paper in zip(found, published, strict=True):
        shapes = _shaded(ruler, wanted, "the claimed range", key)
        shapes += [_rule(ruler(0)), replace(_rule(ruler(100)), is_dashed=True)]
        shapes += _estimate(ruler, each.percent, each.ci, entry.look, key)
        shapes += [] if paper is None else [_spot(ruler(paper), MIDDLE, "published", key)]
        value = f"{share(entry.effect)} [{share_interval(entry.effect, ', ')}]"
        bands.append(_row(entry, shapes, value))
    metric = metric_title(entries[0].effect.metric)
    label = f"Share of the unedited {metric} that is left (%)"
    return Chart(title, [*bands, _axis(ruler)], label, key=_listed(key))


def draws(title: str, entries: Sequence[Entry]) -> Chart:
    """Each edit's change among those of its controls."""
    found = [(entry, each) for entry in entries if (each := entry.effect.control)]
    changes = (x for _, each in found for x in (each.feature_change, *each.draw_changes.values()))
    ruler, bands = Ruler.around([0, *changes]), []
    key: Key = {"one control edit": [Pin(0.5, 0, "dot", "soft")]}
    for entry, control in found:
        shapes: list[Primitive] = [_rule(ruler(0))]
        for place, change in enumerate(control.draw_changes.values()):
            shapes.append(Pin(ruler(change), MIDDLE + (3 * place % 7 - 3) * 4, "dot", "soft"))
        if entry.effect.fired_rows:
            x, said = ruler(control.feature_change), SAID.get(entry.look, entry.look)
            shapes.append(Stroke(x, 4, x, ROW - 4, LOOKS[entry.look][1], 2))
            shapes.append(_spot(x, MIDDLE, entry.look, key, f"the edit: {said}"))
        rank = f"{control.as_extreme} of {len(control.draw_changes)} go as far"
        value = f"{number(control.feature_change, entry.effect)}; {rank}"
        bands.append(_row(entry, shapes, value if entry.effect.fired_rows else ""))
    return Chart(title, [*bands, _axis(ruler)], change_in(entries[0].effect), key=_listed(key))


def doses(title: str, curves: Mapping[str, Mapping[float, Finding]]) -> Chart:
    effects = [effect for curve in curves.values() for effect in curve.values()]
    factors = sorted({factor for curve in curves.values() for factor in curve})
    across = Ruler.around(factors)
    up = Ruler.around([0, *(end for e in effects for end in (*_ends(e), *_published(e)))])
    shapes, height = _frame(up, PANEL)
    shapes += (Lettering(across(f), PANEL + 12, f"×{f:g}") for f in _spaced(factors, across))
    key: Key = {}
    styles = cycle([("ink", False), ("blue", True), ("published", True)])
    for (name, curve), (colour, is_dashed) in zip(curves.items(), styles, strict=False):
        points = [(across(f), curve[f]) for f in sorted(curve)]
        fired = [(x, height(effect.estimate)) for x, effect in points if effect.fired_rows]
        shapes += (Stroke(*a, *b, colour, 1.25, is_dashed) for a, b in pairwise(fired))
        key |= {name: [Stroke(0, 0, 1, 0, colour, 1.25, is_dashed)]} if name else {}
        for x, effect in points:
            if effect.is_testable:
                shapes.append(Stroke(x, height(effect.ci[0]), x, height(effect.ci[1]), colour, 2))
                key["95% interval"] = [Stroke(0.5, -7, 0.5, 7, "soft", 2)]
            if effect.fired_rows:
                look = "evidence" if effect.is_testable else "untestable"
                shapes.append(replace(_spot(x, height(effect.estimate), look, key), colour=colour))
            else:
                shapes.append(Lettering(x, height(0) - 10, "never fired"))
            shapes += (_spot(x, height(each), "published", key) for each in _published(effect))
    band, dose = (
        Band(PANEL + 22, [ShapeGroup(shapes)]),
        "Dose (factor on the activation or strength)",
    )
    return Chart(title, [band], dose, change_in(effects[0]), _listed(key), gutter=48)


def against_published(title: str, values: Sequence[PublishedValue]) -> Chart:
    """Ours up and the paper's across, so that agreement lies on the diagonal."""
    ruler = Ruler.around([0, *(x for value in values for x in (value.ours, value.published))])
    size = PANEL + 70
    shapes, height = _frame(ruler, size)
    shapes += (Lettering(ruler(tick), size + 12, _tick(tick)) for tick in ruler.ticks)
    shapes += [Stroke(ruler(0), 0, ruler(0), size, "soft"), Stroke(0, size, 1, 0, "soft", 1, True)]
    groups = [ShapeGroup(shapes)]
    key: Key = {"ours equals the published": [Stroke(0, 0, 1, 0, "soft", 1, True)]}
    key["95% interval"] = [Stroke(0.5, -7, 0.5, 7, "soft")]
    for value in reversed(values):  # the worst disagreement on top
        x, effect = ruler(value.published), value.effect
        bar = Stroke(x, height(value.ci[0]), x, height(value.ci[1]), LOOKS[value.match][1])
        marks: list[Primitive] = [bar, _spot(x, height(value.ours), value.match, key)]
        groups.append(ShapeGroup(marks, tags_of(value), f"{effect.setting}, {effect.name}"))
    what = change_in(values[0].effect)
    if values[0].is_share:
        what = f"Share of the unedited {metric_title(values[0].effect.metric)} that is left (%)"
    labels = f"{what}, as published", f"{what}, ours"
    return Chart(title, [Band(size + 22, groups)], *labels, _listed(key), gutter=48)


def tags_of(value: PublishedValue) -> Tags:
    setting = value.effect.setting or value.claim.setting
    return Tags([setting] if setting else [], value.claim.verdict, value.claim.claim)


def _row(entry: Entry, shapes: Sequence[Primitive], value: str) -> Band:
    return Band(ROW, [ShapeGroup(shapes)], entry.label, value, entry.remark, entry.tags)


def _estimate(
    ruler: Ruler, value: float, ends: Sequence[float], look: str, key: Key
) -> list[Primitive]:
    mark = _spot(ruler(value), MIDDLE, look, key)
    if look == "untestable":
        return [mark]
    key |= BAR
    return [Stroke(ruler(ends[0]), MIDDLE, ruler(ends[1]), MIDDLE, mark.colour, 2), mark]


def _spot(x: float, y: float, look: str, key: Key, said: str | None = None) -> Pin:
    """Each mark that is drawn enters the key."""
    key[said or SAID.get(look, look)] = [Pin(0.5, 0, *LOOKS[look])]
    return Pin(x, y, *LOOKS[look])


def _shaded(ruler: Ruler, ends: Sequence[float], said: str, key: Key) -> list[Primitive]:
    if not ends:
        return []
    key[said] = [Shade(0, -6, 1, 12, "soft", 0.18)]
    low, high = map(ruler, ends)
    return [Shade(low, 0, high - low, ROW, "soft", 0.18)]


def _rule(x: float) -> Stroke:
    return Stroke(x, 0, x, ROW, "soft")


def _axis(ruler: Ruler) -> Band:
    shapes: list[Primitive] = [Stroke(0, 0.5, 1, 0.5, "soft")]
    for tick in ruler.ticks:
        shapes += [
            Stroke(ruler(tick), 0, ruler(tick), 4, "soft"),
            Lettering(ruler(tick), 14, _tick(tick)),
        ]
    return Band(22, [ShapeGroup(shapes)])


def _frame(ruler: Ruler, size: float) -> tuple[list[Primitive], Callable[[float], float]]:
    """A panel's grid, and the height at which a value stands in it."""

    def height(value: float) -> float:
        return size * (1 - ruler(value))

    shapes: list[Primitive] = []
    for tick in ruler.ticks:
        shapes.append(Stroke(0, height(tick), 1, height(tick), "faint" if tick else "soft"))
        shapes.append(Lettering(0, height(tick), _tick(tick), "end", shift=-6))
    return shapes, height


def _spaced(values: Iterable[float], ruler: Ruler) -> list[float]:
    """Those whose labels have room on a phone."""
    kept: list[float] = []
    for value in values:
        kept += [value] if not kept or ruler(value) - ruler(kept[-1]) > 0.09 else []
    return kept


def _tick(value: float) -> str:
    return f"{value:z.6g}"


def _listed(key: Key) -> list[tuple[Sequence[Primitive], str]]:
    """Marks first, then lines and shades."""
    return sorted(
        ((s, said) for said, s in key.items()), key=lambda e: not isinstance(e[0][0], Pin)
    )


def _ends(effect: Finding) -> tuple[float, float]:
    """The interval of a few rows can be vast, and would flatten all the others."""
    return effect.ci if effect.is_testable else (effect.estimate, effect.estimate)


def _published(effect: Finding) -> list[float]:
    return [effect.published.change] if effect.published else []


def _negligible(effect: Finding) -> list[float]:
    """Changes under the smallest of interest, unless a share or a portion is what is claimed."""
    if effect.judged_by and effect.judged_by.rule in (judge_share.__name__, judge_portion.__name__):
        return []
    return [-effect.smallest_effect, effect.smallest_effect]
