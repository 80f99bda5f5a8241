"""A report in a few lines of plain text."""

import textwrap
from collections import Counter
from typing import get_args

from tabulate import tabulate

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Verdict
from causalcheck.engine.stats.multiplicity import holm
from causalcheck.engine.stats.units import figure, p_cell
from causalcheck.engine.stats.verdicts import CHANGES
from causalcheck.reports.published import against_the_paper, agreement
from causalcheck.reports.schema import ClaimResult, Report

UNCORRECTED = (
    "Each claim corrects for its own tests. Only Holm's count corrects for the number of claims."
)
EARLIER_RULES = "These verdicts were made under earlier rules, and a run today could give others."
TESTED = {"judge_share": "keeping that share", "judge_portion": "that portion of the gap"}


def headline(report: Report) -> str:
    counts = Counter(claim.verdict for claim in report.claims)
    rest = ", ".join(f"{counts[v]} {v}" for v in get_args(Verdict)[1:] if counts[v])
    supported = f"{counts['supported']} of {len(report.claims)} claims supported"
    if counts["supported"] and len(report.claims) > 1 and not report.has_earlier_rules:
        supported += f" ({supported_after_holm(report)} after Holm's correction)"
    return f"{supported}; {rest}" if rest else supported


def supported_after_holm(report: Report) -> int:
    """For all the claims that were judged. One that rests on counts has no p-value to correct."""
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    p_values = [(claim.p or 0.0) if claim.verdict == "supported" else 1.0 for claim in judged]
    return sum(p < report.study["statistics"]["level"] for p in holm(p_values))


def number(value: float, effect: Finding, sign: str = "+") -> str:
    """With the decimals that the effect's metric needs."""
    return figure(value, effect.smallest_effect, sign)


def interval(effect: Finding, between: str = " to ") -> str:
    if effect.has_interval:
        return between.join(number(end, effect) for end in effect.ci)
    return "no spread for an interval" if effect.has_enough_rows else "too few rows for an interval"


def share(effect: Finding) -> str:
    return f"{effect.share.percent:z.0f}%" if effect.share else ""


def share_interval(effect: Finding, between: str = " to ") -> str:
    return between.join(f"{end:z.0f}" for end in effect.share.ci) if effect.share else ""


def published_share(effect: Finding) -> str:
    published = effect.treatment.published_share
    return "" if published is None else f"{published:g}%"


def tested(effect: Finding) -> tuple[float, str]:
    """The p-value that belongs with the effect's verdict, and what it is a test of."""
    if effect.odds and effect.judged_by and effect.judged_by.rule != "verdict_on":
        return effect.odds.p_holds, TESTED.get(
            str(effect.judged_by.rule), "staying within the margin"
        )
    return effect.p, CHANGES[effect.alternative]


def outcome(effect: Finding) -> str:
    """Only a claim's own test is supported or refuted. Other effects are described."""
    if effect.decides:
        return effect.verdict
    if not effect.is_testable:
        return "not testable"
    if not effect.excludes_zero:
        return "no clear change"
    return "a clear rise" if effect.estimate > 0 else "a clear fall"


def caveats(report: Report) -> list[str]:
    """What a reader must know before trusting any of it."""
    found, work = [EARLIER_RULES] * report.has_earlier_rules, report.work
    if report.partial:
        waiting = sum(claim.selected for claim in report.not_run)
        cause = "The run stopped early, or was one shard of several, so this report is partial"
        found.append(
            f"{cause}: {waiting} selected claims have no verdict." if waiting else f"{cause}."
        )
    if unselected := _unselected(report):
        found.append(f"This run is partial: it leaves out {unselected}.")
    if work.changed_on_recheck:
        found.append(
            f"{work.changed_on_recheck} of {work.rechecked} outputs changed when generated again "
            "in another batch. An edit that does nothing could change about as large a share."
        )
    return found


def _unselected(report: Report) -> str | None:
    counts = Counter(claim.claim for claim in report.not_run if not claim.selected)
    total, parts = len(report.claims) + len(report.not_run), []
    if counts:
        parts.append(f"{counts.total()} of the study's {total} claims ({', '.join(counts)})")
    seen = {claim.claim for claim in report.claims} | {claim.claim for claim in report.not_run}
    if absent := [name for name in report.study["claims"]["declared"] if name not in seen]:
        parts.append(f"all of {', '.join(absent)}")
    if (
        (plan := report.plan)
        and plan.names_files
        and not all(c.is_bundled for c in plan.claims.values())
    ):
        parts.append("any claims in files that its command does not name")
    return ", and ".join(parts) or None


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
    optional = {"share left [95% CI]": -2, "published": -1}
    shown = {name: place for name, place in optional.items() if any(row[place] for row in rows)}
    return [*headers, *shown], [[*row[:-2], *(row[p] for p in shown.values())] for row in rows]


def closing_table(report: Report) -> str:
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    headers, rows = effect_rows(report)
    lines = [tabulate(rows, headers, disable_numparse=True), ""] if rows else []
    for claim in judged:
        if not claim.deciding_effects or claim.remarks_on("protocol"):
            where = f" [{claim.setting}]" if claim.setting else ""
            lines += [f"{claim.verdict}: {claim.hypothesis}{where}", _indented(claim.reason), ""]
    lines += filter(
        None, [f"{headline(report)}.", against_the_paper(report), UNCORRECTED if judged else None]
    )
    lines += [
        f"{c.setting}: {text}" for c in judged for text in c.remarks_on("sample size", "result")
    ]
    lines += dict.fromkeys(f"{c.setting or c.claim}: {c.note}" for c in judged if c.note)
    lines += caveats(report)
    if origin := report.provenance:
        for name, each in origin.models.items() or [("", origin)]:
            if feature := each.feature:
                lines.append(
                    f"Feature{f' of {name}' * bool(name)}: {feature.name}, layer {feature.layer}."
                )
        if origin.model_sha256 or origin.models:
            generated = report.work.generated_tokens
            lines.append(f"Generated {generated:,} tokens ({origin.dtype}, {origin.device}).")
    return "\n".join(lines)


def _row(claim: ClaimResult, effect: Finding) -> list[str]:
    second, paper = effect.percentile or effect.studentized, effect.published
    disagrees = second is not None and second.disagrees
    return [
        claim.setting or effect.setting or "",
        effect.name,
        effect.metric,
        number(effect.baseline, effect, sign=""),
        f"{number(effect.estimate, effect)} [{interval(effect, ', ')}]",
        p_cell(tested(effect)[0]) if effect.has_enough_rows else "",
        effect.verdict + " (small)" * effect.small + " (tests disagree)" * disagrees,
        f"{share(effect)} [{share_interval(effect, ', ')}]" if effect.share else "",
        f"{paper.change:+g}, {agreement(effect)}" if paper else published_share(effect),
    ]


def _indented(text: str) -> str:
    return textwrap.fill(text, width=100, initial_indent="    ", subsequent_indent="    ")
