"""A report in a few lines of plain text."""

import textwrap
from collections import Counter
from typing import get_args

from tabulate import tabulate

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.verdicts import Verdict, decimals
from causalcheck.reports.schema import ClaimResult, Report

UNCORRECTED = (
    "A verdict for one setting is not corrected for the number of claims. "
    "A claim on many effects corrects within itself."
)
PROTOCOL = "depends on the protocol"
SAMPLE = "A conclusive answer"
"""The remarks that the closing table repeats hold these words."""


def headline(report: Report) -> str:
    counts = Counter(claim.verdict for claim in report.claims)
    rest = ", ".join(f"{counts[v]} {v}" for v in get_args(Verdict)[1:] if counts[v])
    supported = f"{counts['supported']} of {len(report.claims)} claims supported"
    return f"{supported}; {rest}" if rest else supported


def against_the_paper(report: Report) -> str | None:
    """How the measured effects compare with the published ones, each counted once."""
    compared = {}
    for effect in report.effects:
        if paper := effect.published:
            vague = paper.measured_is == "consistent" and effect.ci[0] <= 0 <= effect.ci[1]
            agreement = "consistent, but with no effect too" if vague else paper.measured_is
            compared[effect.setting, effect.metric, paper.edit] = agreement
    counts = "; ".join(f"{n} {name}" for name, n in Counter(compared.values()).most_common())
    return f"Against {len(compared)} published effects, ours are: {counts}." if compared else None


def number(value: float, effect: Finding, sign: str = "+") -> str:
    """With the decimals that the effect's metric needs."""
    return f"{value:{sign}.{decimals(effect.smallest_effect)}f}"


def caveats(report: Report) -> list[str]:
    """What a reader must know before trusting any of it."""
    found, work = [], report.work
    if report.partial:
        waiting = sum(claim.selected for claim in report.not_run)
        cause = "The run stopped early, or was one shard of several, so this report is partial"
        found.append(
            f"{cause}: {waiting} selected claims have no verdict." if waiting else f"{cause}."
        )
    if work.changed_on_recheck:
        found.append(
            f"{work.changed_on_recheck} of {work.rechecked} outputs changed when generated again "
            "in another batch. An edit that does nothing could change about as large a share."
        )
    return found


def left_out(report: Report) -> str | None:
    """The study's claims that have no verdict here."""
    counts = Counter(claim.claim for claim in report.not_run)
    seen = counts.keys() | {claim.claim for claim in report.claims}
    parts = [f"{name} ({count})" for name, count in counts.items()]
    parts += [name for name in report.study["claims"]["declared"] if name not in seen]
    return f"Not run: {', '.join(parts)}." if parts else None


def effect_rows(report: Report) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each effect that decides a claim."""
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    rows = [_row(claim, effect) for claim in judged for effect in claim.deciding_effects]
    headers = ["setting", "edit", "metric", "base", "change [95% CI]", "p", "verdict"]
    headers += ["published"] if any(row[-1] for row in rows) else []
    return headers, [row[: len(headers)] for row in rows]


def closing_table(report: Report) -> str:
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    headers, rows = effect_rows(report)
    lines = [tabulate(rows, headers, disable_numparse=True), ""] if rows else []
    for claim in judged:
        if not claim.deciding_effects or PROTOCOL in claim.reason:
            where = f" [{claim.setting}]" if claim.setting else ""
            lines += [f"{claim.verdict}: {claim.hypothesis}{where}", _indented(claim.reason), ""]
    lines += filter(
        None, [f"{headline(report)}.", against_the_paper(report), UNCORRECTED if judged else None]
    )
    lines += [
        f"{c.setting}: {c.reason[c.reason.index(SAMPLE) :]}" for c in judged if SAMPLE in c.reason
    ]
    lines += dict.fromkeys(f"{c.setting or c.claim}: {c.note}" for c in judged if c.note)
    lines += caveats(report)
    if (origin := report.provenance) and origin.feature:
        lines.append(f"Feature: {origin.feature.name}, layer {origin.feature.layer}.")
        generated = report.work.generated_tokens
        lines.append(f"Generated {generated:,} tokens ({origin.dtype}, {origin.device}).")
    return "\n".join(lines)


def _row(claim: ClaimResult, effect: Finding) -> list[str]:
    low, high = (number(end, effect) for end in effect.ci)
    disagrees = effect.studentized is not None and effect.studentized.disagrees
    paper = effect.published
    return [
        claim.setting or effect.setting or "",
        effect.name,
        effect.metric,
        number(effect.baseline, effect, sign=""),
        f"{number(effect.estimate, effect)} [{low}, {high}]",
        f"{effect.p:.4f}",
        effect.verdict + " (small)" * effect.small + " (tests disagree)" * disagrees,
        f"{paper.change:+g}, ours {paper.measured_is}" if paper else "",
    ]


def _indented(text: str) -> str:
    return textwrap.fill(text, width=100, initial_indent="    ", subsequent_indent="    ")
