"""A report's answer and its effects in plain text, for the terminal and the exports."""

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.units import figure, p_cell
from causalcheck.engine.stats.verdicts import CHANGES
from causalcheck.reports.overview import Overview, title_of
from causalcheck.reports.published import agreement
from causalcheck.reports.schema import ClaimResult, Report

UNCORRECTED = (
    "Each claim corrects for its own tests. Only Holm's count corrects for the number of claims."
)
TESTED = {"judge_share": "keeping that share", "judge_portion": "that portion of the gap"}


def answer(overview: Overview) -> list[str]:
    """The sentences that follow the headline."""
    claims, paper = overview.claims, overview.replication
    if not claims.measured:
        return [overview.tested, *overview.caveats]
    is_all = claims.count("supported") == len(claims) and not paper  # as the headline says
    verdicts = "" if is_all else f"Verdicts: {claims.in_words}."
    if paper and paper.claims and paper.audits:
        verdicts = (
            f"The paper's claims: {paper.claims.in_words}. Those that the study adds: "
            f"{paper.audits.in_words}."
        )
    if (left := overview.supported_after_holm) is not None:
        verdicts += (
            f" After Holm's correction for the number of claims, {left} "
            f"{'stays' if left == 1 else 'stay'} supported."
        )
    others = paper.values_in_words if paper else None, overview.controls_in_words
    return [overview.tested, *filter(None, [verdicts.strip(), *others]), *overview.caveats]


def headline(report: Report) -> str:
    return Overview(report).headline


def caveats(report: Report) -> list[str]:
    return Overview(report).caveats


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


def left_out(report: Report) -> str | None:
    """The study's claims that have no verdict here."""
    waiting = Overview(report).not_run.items()
    parts = [title_of(name) + f" ({count})" * bool(count) for name, count in waiting]
    return f"Not run: {', '.join(parts)}." if parts else None


def effect_rows(report: Report) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each effect that decides a claim."""
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    rows = [_row(claim, effect) for claim in judged for effect in claim.deciding_effects]
    headers = ["setting", "edit", "metric", "base", "change [95% CI]", "p", "verdict"]
    optional = {"share left [95% CI]": -2, "published": -1}
    shown = {name: place for name, place in optional.items() if any(row[place] for row in rows)}
    return [*headers, *shown], [[*row[:-2], *(row[p] for p in shown.values())] for row in rows]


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
