"""Every file that `render` makes of a report, by its path in the folder."""

import re
from collections.abc import Callable, Iterable, Iterator
from textwrap import shorten

from causalcheck.reports import exports, latex
from causalcheck.reports.cards import Arrangement
from causalcheck.reports.evidence import Examples
from causalcheck.reports.html import as_written_by_a_run, render_html
from causalcheck.reports.marks import FIGURES, HTML
from causalcheck.reports.schema import Report

FORMATS = "html", "md", "csv", "tex", "pdf", "svg"
"""Each is the ending of its files."""
LONGEST_NAME = 64


class Renderings:
    def __init__(self, report: Report, examples: Examples | None = None) -> None:
        self._makers: dict[str, Callable[[], str | bytes]] = {
            HTML: lambda: render_html(report, examples),
            "summary.md": lambda: exports.markdown(report),
            # Without the mark, Excel takes UTF-8 for its local code page.
            "effects.csv": lambda: exports.effects_csv(report).encode("utf-8-sig"),
            "outputs.csv": lambda: exports.outputs_csv(report).encode("utf-8-sig"),
            "effects.tex": lambda: latex.effects_table(report),
            "verdicts.tex": lambda: latex.verdicts_table(report),
            "methods.tex": lambda: latex.methods_paragraph(report),
        }
        with as_written_by_a_run():
            arranged = Arrangement(report)
            self._makers |= _figures(arranged)
        if arranged.paper and arranged.paper.values:
            self._makers["published.tex"] = lambda: latex.published_table(report)

    def names(self, formats: Iterable[str]) -> list[str]:
        endings = tuple(f".{each}" for each in formats)
        return [name for name in self._makers if name.endswith(endings)]

    def made(self, name: str) -> bytes | None:
        """None if the report has no such file."""
        with as_written_by_a_run():
            content = self._makers[name]() if name in self._makers else None
        return content.encode() if isinstance(content, str) else content


def _figures(arranged: Arrangement) -> Iterator[tuple[str, Callable[[], str | bytes]]]:
    from causalcheck.reports.sheet import Sheet  # a run need not import ReportLab

    floats = []
    for number, (caption, chart) in enumerate(arranged.figures(), 1):
        words = re.sub(r"\b(the|claim|an?|in|on|of)\b|[^a-z0-9]", " ", caption.lower())
        name = shorten(f"{number:02} {words}", LONGEST_NAME, placeholder="").replace(" ", "-")
        stem, sheet = f"{FIGURES}/{name}", Sheet(chart)
        floats.append((f"{stem}.pdf", caption, sheet.share_of_a_line))
        yield f"{stem}.pdf", sheet.pdf
        yield f"{stem}.svg", sheet.svg
    if floats:
        yield "figures.tex", lambda: latex.figure_floats(floats)
