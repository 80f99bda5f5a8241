"""The report as one self-contained page."""

import base64
import hashlib
import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.stats.units import p_cell
from causalcheck.reports import published, summary
from causalcheck.reports.evidence import Examples
from causalcheck.reports.overview import grouped
from causalcheck.reports.schema import ClaimResult, NotRun, Report


@dataclass(frozen=True)
class Grid:
    """Settings by hypothesis, for the claims that share their settings."""

    hypotheses: list[ClaimResult]
    cells: dict[str, list[ClaimResult | NotRun | None]]


def render_html(report: Report, examples: Examples | None = None) -> str:
    try:
        return _rendered(report, examples)
    except CausalcheckError:
        raise
    except (TemplateError, LookupError, TypeError, ValueError) as error:
        raise CausalcheckError(
            f"The report is not as a run writes it, and has no page ({first_line(error)})."
        ) from error


def _rendered(report: Report, examples: Examples | None) -> str:
    # matplotlib takes half a second to import, which the other commands need not pay.
    from causalcheck.reports import figures
    from causalcheck.reports.side_by_side import side_by_side

    script = (files("causalcheck.reports") / "templates/filter.js").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("report.html.jinja")
        .render(
            report=report,
            against_the_paper=published.against_the_paper(report),
            grids=_grids(report),
            forests=list(figures.forests(report)),
            shares=list(figures.shares(report)),
            searches=list(figures.searches(report)),
            scans=list(figures.scans(report)),
            dose_curves=list(figures.dose_curves(report)),
            controls=list(figures.controls(report)),
            heat_maps=list(figures.heat_maps(report)),
            headed=grouped(
                (
                    (claim, table)
                    for claim in report.claims
                    for table in claim.tables
                    if table.heading
                ),
                lambda pair: pair[1].heading,
            ),
            outputs=list(side_by_side(report, examples)) if examples else [],
            study_json=json.dumps(report.study, indent=2, ensure_ascii=False),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("causalcheck.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        number=summary.number,
        interval=summary.interval,
        outcome=summary.outcome,
        tested=summary.tested,
        summary=summary,
        p_cell=p_cell,
        agreement=published.agreement,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    return environment


def _grids(report: Report) -> list[Grid]:
    """A test joins the grid that has any of its settings: translation, tasks and languages part."""
    tests: dict[str, dict[str, ClaimResult | NotRun]] = {}
    everything: list[ClaimResult | NotRun] = [*report.claims, *report.not_run]
    for claim in everything:
        if claim.setting:
            tests.setdefault(claim.id.removesuffix(f"[{claim.setting}]"), {})[claim.setting] = claim
    groups: list[list[dict[str, ClaimResult | NotRun]]] = []
    for test in (test for test in tests.values() if _judged(test)):
        near = (group for group in groups if any(test.keys() & other for other in group))
        if (group := next(near, None)) is None:
            groups.append(group := [])
        group.append(test)
    return [
        Grid(
            [_judged(test)[0] for test in group],
            {setting: [test.get(setting) for test in group] for each in group for setting in each},
        )
        for group in groups
    ]


def _judged(test: dict[str, ClaimResult | NotRun]) -> list[ClaimResult]:
    return [claim for claim in test.values() if isinstance(claim, ClaimResult)]
