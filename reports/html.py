"""The report as one self-contained page."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError
from markupsafe import Markup

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.stats.units import p_cell
from causalcheck.reports import overview, plots, published, summary, svg, terms
from causalcheck.reports.cards import Arrangement
from causalcheck.reports.drawing import COLOURS, Tags
from causalcheck.reports.evidence import Examples
from causalcheck.reports.methods import methods
from causalcheck.reports.schema import Report
from causalcheck.reports.side_by_side import side_by_side


def render_html(report: Report, examples: Examples | None = None) -> str:
    script = (files("causalcheck.reports") / "templates/page.js").read_text(encoding="utf-8")
    with as_written_by_a_run():
        arranged = Arrangement(report)
        return (
            _environment()
            .get_template("report.html.jinja")
            .render(
                report=report,
                arranged=arranged,
                overview=arranged.overview,
                paper=arranged.paper,
                methods=methods(report),
                outputs_of=partial(side_by_side, report=report, examples=examples),
                tagged=partial(_attributes, settings=arranged.settings),
                study_value=lambda key: reduce(_inner, key.split("."), report.study),
                study_json=json.dumps(report.study, indent=2, ensure_ascii=False),
                release=version("causalcheck"),
                script=script,
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            )
        )


@contextmanager
def as_written_by_a_run() -> Iterator[None]:
    """For code that reads a report's study, whose keys the schema does not check."""
    try:
        yield
    except CausalcheckError:
        raise
    except (
        TemplateError,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise CausalcheckError(
            f"The report is not as a run writes it, and cannot be rendered ({first_line(error)})."
        ) from error


def release_of(page: str) -> str | None:
    """The one that a page says it was written by. The first releases did not say."""
    found = re.search(r'<meta name="generator" content="causalcheck ([\w.+!-]{1,40})">', page)
    return found[1] if found else None


def _attributes(tags: Tags, settings: list[str]) -> Markup:
    """Settings go by their place in the filter's list, since their names can hold anything."""
    places = " ".join(str(settings.index(name)) for name in tags.settings if name in settings)
    # A claim that is about no setting must go when one is picked.
    places = places or ("none" if tags.claim else "")
    values = {"s": places, "v": tags.verdict, "c": tags.claim}
    return Markup().join(
        Markup(' data-{}="{}"').format(*each) for each in values.items() if each[1]
    )


def _inner(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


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
        summary=summary,
        number=summary.number,
        p_cell=p_cell,
        agreement=published.agreement,
        counted=overview.counted,
        title_of=overview.title_of,
        metric_title=terms.metric_title,
        with_unit=terms.with_unit,
        measure_of=terms.measure_of,
        explained=terms.explained,
        setting_title=terms.setting_title,
        why_untestable=plots.why_untestable,
        tags_of=plots.tags_of,
        svg=svg,
        Tags=Tags,
        COLOURS=COLOURS,
    )
    environment.filters.update(
        sentence=overview.sentence,
        index_of=list.index,
        # By code, so that no heading can end its string.
        css_text=lambda text: (
            "'" + re.sub(r"[^\w ,%+]", lambda m: f"\\{ord(m[0]):06x} ", text) + "'"
        ),
    )
    return environment
