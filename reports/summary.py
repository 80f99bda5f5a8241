"""A report in a few lines of plain text."""

from collections import Counter
from typing import get_args

from tabulate import tabulate

from causalcheck.engine.stats.verdicts import Verdict
from causalcheck.reports.schema import Report

UNCORRECTED = "Each verdict is for one setting, and is not corrected for the number of claims."


def headline(report: Report) -> str:
    counts = Counter(claim.verdict for claim in report.claims)
    rest = ", ".join(f"{counts[v]} {v}" for v in get_args(Verdict)[1:] if counts[v])
    supported = f"{counts['supported']} of {len(report.claims)} claims supported"
    return f"{supported}; {rest}" if rest else supported


def closing_table(report: Report) -> str:
    rows = [
        (
            claim.setting,
            effect.name,
            effect.metric,
            f"{effect.baseline:.1f}",
            f"{effect.estimate:+.2f} [{effect.ci[0]:+.2f}, {effect.ci[1]:+.2f}]",
            f"{effect.p:.4f}",
            effect.verdict + (" (small)" if effect.small else ""),
        )
        for claim in report.claims
        if claim.verdict != "error"
        for effect in claim.effects
    ]
    lines = [f"{headline(report)}."]
    if rows:
        headers = "setting", "edit", "metric", "base", "change [95% CI]", "p", "verdict"
        lines = [tabulate(rows, headers, disable_numparse=True), "", *lines, UNCORRECTED]
    lines += dict.fromkeys(f"{c.setting}: {c.note}" for c in report.claims if c.note and c.effects)
    if report.partial:
        lines.append("The run stopped early, so this report is partial.")
    if origin := report.provenance:
        lines.append(f"Feature: {origin.feature.name}, layer {origin.feature.layer}.")
        generated = report.work.generated_tokens
        lines.append(f"Generated {generated:,} tokens ({origin.dtype}, {origin.device}).")
    return "\n".join(lines)
