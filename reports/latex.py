"""Tables, figures and methods for a paper. They need booktabs, graphicx and longtable."""

import re
from collections.abc import Iterable, Mapping, Sequence

from causalcheck.engine.metrics.metric import one_line
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.units import p_cell
from causalcheck.reports.marks import IN_TEX
from causalcheck.reports.methods import methods
from causalcheck.reports.overview import Overview, title_of
from causalcheck.reports.plots import why_untestable
from causalcheck.reports.published import published_values
from causalcheck.reports.schema import Report
from causalcheck.reports.summary import interval, number, share, share_interval, tested
from causalcheck.reports.terms import measure_of, with_unit

MOST_FLOATS = 12
"""LaTeX holds back only so many at a time."""
ROWS_ON_A_PAGE = 40
ESCAPES = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "§": r"\S{}",
    "“": "``",
    "”": "''",
    "’": "'",
    "–": "--",
}


def effects_table(report: Report) -> str:
    """The effects that decide a claim."""
    rows = [
        [
            effect.setting or claim.setting or "",
            title_of(effect.name),
            with_unit(effect),
            number(effect.baseline, effect, sign=""),
            _change(effect),
            p_cell(tested(effect)[0]) if effect.is_testable else "",
            f"{effect.n:,}",
            effect.verdict + " (small)" * effect.small,
            f"{share(effect)} [{share_interval(effect, ', ')}]" if effect.share else "",
            f"{effect.published.change:+g}" if effect.published else "",
        ]
        for tally in Overview(report).claims.by_sentence
        for claim in tally.claims
        for effect in claim.deciding_effects
    ]
    columns = {"Setting": "l", "Edit": _text(8), "Metric": _text(7), "Baseline": "r"}
    columns |= {"Change [95% CI]": "r", "p": "r", "Rows": "r", "Verdict": "l"}
    return _table(columns | {"Share left [95% CI]": "r", "Published": "r"}, rows)


def verdicts_table(report: Report) -> str:
    """A row for each sentence, with its settings counted by verdict."""
    overview = Overview(report)
    own = {c.id for c in p.claims.claims} if (p := overview.replication) and p.claims else None
    rows = [
        [
            tally.claims[0].hypothesis,
            "" if own is None else "paper" if tally.claims[0].id in own else "audit",
            tally.in_words if len(tally) > 1 else tally.claims[0].verdict,
        ]
        for tally in overview.claims.by_sentence
    ]
    return _table({"Claim": _text(22), "From": "l", "Verdict": _text(9)}, rows)


def published_table(report: Report) -> str:
    rows = [
        [v.effect.setting or "", title_of(v.effect.name), measure_of(v), *v.in_words, v.said]
        for v in published_values(report)
    ]
    columns = {"Setting": "l", "Edit": _text(10), "Metric": _text(7), "Published": "r"}
    return _table(
        columns | {"Ours [95% CI]": "r", "Comparison": "l"}, rows, len(rows) > ROWS_ON_A_PAGE
    )


def methods_paragraph(report: Report) -> str:
    return f"{IN_TEX}\n{escaped(methods(report))}\n"


def figure_floats(figures: Iterable[tuple[str, str, float]]) -> str:
    """Each is a PDF's path, its caption, and its width as a share of the line."""
    lines = [IN_TEX]
    for count, (path, caption, width) in enumerate(figures, 1):
        size = rf"width={width:.2f}\linewidth,height=0.85\textheight,keepaspectratio"
        lines += [r"\begin{figure}[htbp]", r"\centering", rf"\includegraphics[{size}]{{{path}}}"]
        lines += [rf"\caption{{{escaped(caption)}}}", r"\end{figure}"]
        lines += [r"\clearpage" if count % MOST_FLOATS == 0 else ""]
    return "\n".join(lines)


def escaped(text: str) -> str:
    """Letters that pdfLaTeX lacks are left to XeLaTeX and LuaLaTeX, and otherwise given by code."""

    def letter(each: str) -> str:
        if each in ESCAPES or " " <= each <= "~":
            return ESCAPES.get(each, each)
        code = f"[U+{ord(each):04X}]"
        if not each.isprintable():
            return code
        if "À" <= each <= "ÿ" and each not in "ÐðÞþ":
            return each
        return rf"\ifdefined\Umathchar {each}\else{code}\fi{{}}"

    text = "".join(map(letter, re.sub(r'"([^"]*)"', r"“\1”", one_line(text))))
    return re.sub(r"(?<![^\s\[(])-(?=\d)", "$-$", text)


def _table(columns: Mapping[str, str], rows: Sequence[Sequence[str]], is_long: bool = False) -> str:
    """Columns with nothing in them are left out."""
    kept = [place for place in range(len(columns)) if not rows or any(row[place] for row in rows)]

    def line(cells: Iterable[str]) -> str:
        # After a line break, LaTeX would take a bracket or a star for the break's own option.
        text = " & ".join(escaped(cell) for place, cell in enumerate(cells) if place in kept)
        return f"{'{}' * text.startswith(('[', '*'))}{text} \\tabularnewline"

    layout = "".join(each for place, each in enumerate(columns.values()) if place in kept)
    kind = "longtable" if is_long else "tabular"
    lines = [rf"\begin{{{kind}}}{{{layout}}}", r"\toprule", line(columns), r"\midrule"]
    lines += [r"\endhead"] * is_long
    return "\n".join([IN_TEX, *lines, *map(line, rows), r"\bottomrule", f"\\end{{{kind}}}\n"])


def _text(ems: int) -> str:
    return f"p{{{ems}em}}"


def _change(effect: Finding) -> str:
    return f"{number(effect.estimate, effect)} [{why_untestable(effect) or interval(effect, ', ')}]"
