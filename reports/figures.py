"""Which plots a report's effects call for. Their shape decides, so users' claims get them too."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from causalcheck.engine.stats.finding import Finding
from causalcheck.reports import plots
from causalcheck.reports.overview import grouped
from causalcheck.reports.schema import Report

FEWEST_DOSES = FEWEST_FEATURES = 3


@dataclass(frozen=True)
class Plot:
    title: str
    svg: str
    claims: str
    """The names and settings by which the page's filter finds it."""
    is_wide: bool = False


def forests(report: Report) -> Iterator[Plot]:
    """The effects that decide a claim, by kind of claim, metric and edit."""
    deciding = [
        (c, e) for c in report.claims for e in c.deciding_effects if not (e.control or e.share)
    ]
    for (name, metric), pairs in grouped(deciding, lambda p: (p[0].claim, p[1].metric)).items():
        for edit, alike in grouped(pairs, lambda pair: pair[1].name).items():
            effects = {effect.setting or claim.setting or "": effect for claim, effect in alike}
            title = f"{name.replace('_', ' ')}: {edit}"
            yield Plot(title, plots.forest(effects), " ".join([name, metric, *effects]))


def shares(report: Report) -> Iterator[Plot]:
    found = [(claim, effect) for claim in report.claims for effect in claim.effects if effect.share]
    for (setting, metric), pairs in grouped(found, lambda p: (p[1].setting, p[1].metric)).items():
        words = " ".join({claim.claim: None for claim, _ in pairs})
        effects = {effect.name: effect for _, effect in pairs}
        yield Plot(f"{setting}: {metric}", plots.shares(effects), f"{words} {setting}", True)


def scans(report: Report) -> Iterator[Plot]:
    for claim in report.claims:
        for each in claim.heat_maps:
            yield Plot(each.title, plots.scan(each), f"{claim.claim} {claim.setting}")


def searches(report: Report) -> Iterator[Plot]:
    origin = report.provenance
    for each in (
        grid
        for part in (origin.models.values() or [origin] if origin else ())
        for grid in part.search
    ):
        yield Plot(each.title, plots.scan(each), f"steering {each.title}")


def dose_curves(report: Report) -> Iterator[Plot]:
    for claim in chain(*grouped(report.claims, lambda claim: claim.claim).values()):
        curves: dict[str, dict[float, Finding]] = {}
        for effect in claim.effects:
            if effect.treatment.dose is not None:
                curves.setdefault(effect.treatment.curve, {})[effect.treatment.dose] = effect
        if curves := {name: c for name, c in curves.items() if len(c) >= FEWEST_DOSES}:
            words = f"{claim.claim} {claim.setting}"
            title = f"{claim.claim.replace('_', ' ')}: {claim.setting or 'all settings'}"
            yield Plot(title, plots.doses(curves), words)


def controls(report: Report) -> Iterator[Plot]:
    ranked = [(c, e) for c in report.claims for e in c.effects if e.control]
    for (setting, metric), pairs in grouped(ranked, lambda p: (p[0].setting, p[1].metric)).items():
        effects = {effect.name: effect for _, effect in pairs}
        words = " ".join({claim.claim: None for claim, _ in pairs})
        yield Plot(f"{setting}: {metric}", plots.draws(effects), f"{words} {setting}")


def heat_maps(report: Report) -> Iterator[Plot]:
    """For a claim over the whole study that edits many features."""
    for claim in (claim for claim in report.claims if claim.setting is None):
        edits = [effect for effect in claim.effects if not effect.treatment.against]
        for metric, effects in grouped(edits, lambda effect: effect.metric).items():
            cells = {_cell(effect): effect for effect in effects}
            if len({feature for feature, _ in cells}) >= FEWEST_FEATURES:
                title = f"{claim.claim.replace('_', ' ')}: change in {metric}"
                is_wide = len({column for _, column in cells}) > 4
                yield Plot(title, plots.heat_map(cells), claim.claim, is_wide)


def _cell(effect: Finding) -> tuple[str, str]:
    treatment = effect.treatment
    return treatment.feature or "the study's", f"{treatment.condition}\n{effect.setting}"
