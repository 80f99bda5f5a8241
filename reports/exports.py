"""A report as Markdown and CSV. In both, text from a model or a user stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from causalcheck.engine.metrics.metric import one_line
from causalcheck.reports.overview import Overview, counted
from causalcheck.reports.schema import Report
from causalcheck.reports.summary import (
    answer,
    effect_rows,
    left_out,
    outcome,
)


def markdown(report: Report) -> str:
    overview = Overview(report)
    lines = [f"## {_escaped(report.study['name'])}: {overview.headline}"]
    lines += map(_escaped, filter(None, [*answer(overview), left_out(report)]))
    lines += [
        f"**This stopped {counted(len(group.claims), 'claim')}:** {_escaped(group.message)}"
        for group in overview.errors
    ]
    verdicts = [
        [c.verdict, c.setting or "", c.hypothesis, c.reason * (c.verdict != "error")]
        for alike in (overview.claims.by_sentence if overview.claims.measured else ())
        for c in alike.claims
    ]
    for headers, rows in ((["verdict", "setting", "claim", "why"], verdicts), effect_rows(report)):
        if cells := [list(map(_escaped, row)) for row in rows]:
            lines.append(
                tabulate(cells, list(map(_escaped, headers)), "github", disable_numparse=True)
            )
    return "\n\n".join(lines) + "\n"


def effects_csv(report: Report) -> str:
    names = ["name", "metric", "alternative", "n", "clusters", "baseline", "estimate", "se", "p"]
    header = ["claim", "claim_verdict", "setting", *names, "ci_low", "ci_high", "verdict"]
    rows = (
        [
            claim.id,
            claim.verdict,
            effect.setting or claim.setting,
            *(getattr(effect, name) for name in names),
            *(effect.ci if effect.has_interval else (None, None)),
            outcome(effect),
            effect.decides,
            effect.published and effect.published.change,
            effect.unit,
            *((effect.share.percent, *effect.share.ci) if effect.share else [None] * 3),
        ]
        for claim in report.claims
        for effect in claim.effects
    )
    return _csv([*header, "decides", "published", "unit", "share", "share_low", "share_high"], rows)


def outputs_csv(report: Report) -> str:
    """The examples that the report shows beside each effect."""
    names = ["id", "shown_as", "prompt", "reference", "baseline", "treated", "change"]
    rows = (
        [claim.id, effect.name, effect.metric, *(getattr(example, name) for name in names)]
        for claim in report.claims
        for effect in claim.effects
        for example in effect.examples
    )
    return _csv(["claim", "effect", "metric", *names], rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        is_risky = isinstance(value, str) and re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", value)
        return f"'{value}" if is_risky else value

    text = io.StringIO()
    # Quoted, or a spreadsheet that splits at semicolons could start a cell inside a text.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [header, *(map(cell, r) for r in rows)]
    )
    return text.getvalue()


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@:]|(?<=www)\.", r"\\\g<0>", one_line(text))
