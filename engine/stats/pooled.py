"""Verdicts on many effects at once. Each corrects within itself."""

from collections.abc import Sequence
from statistics import NormalDist

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.multiplicity import partial_conjunction
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.verdicts import Judgement, Table, decimals

SMALLEST_P = 1e-6
"""Further out, the normal approximation says nothing."""


@rule
def judge_at_least(
    findings: Sequence[Finding], at_least: int | None, level: float, of: str = "settings"
) -> Judgement:
    """Judges the claim that at least so many of the effects are real; by default, all."""
    count = len(findings)
    needed = min(at_least or count, count)
    if count == 1:
        return Judgement(findings[0].verdict, f"{findings[0].name}: {findings[0].reason}")
    significant = sum(finding.verdict == "supported" for finding in findings)
    tally = f"The effect is significant in {significant} of {count} {of}, uncorrected"
    if small := sum(finding.verdict == "supported" and finding.small for finding in findings):
        tally += f", but under the smallest effect of interest in {small} of them"
    published = [f.published.significant for f in findings if f.published]
    if len(published) == count and None not in published:
        tally += f" (published as significant: {published.count(True)})"
    if not any(finding.is_testable for finding in findings):
        return findings[0].judgement
    return _partial_conjunctions(
        [finding.pooled_p for finding in findings],
        [_p_of_falling_short(finding) for finding in findings],
        needed,
        level,
        f"{tally}.",
        claim=f"it holds in {'all' if needed == count else f'at least {needed}'}",
    )


@rule
def judge_survival(series: Sequence[Sequence[Finding]], level: float) -> Judgement:
    """Judges the claim that every variant has its effect.

    Each series is an effect as the study measures it, followed by its variants.
    """
    pairs = [(own, variant) for own, *variants in series for variant in variants]
    judgement = judge_at_least([variant for _, variant in pairs], None, level, of="variants")
    same = sum(own.verdict == variant.verdict for own, variant in pairs)
    kept = f"The verdict is the same as without the variation in {same} of {len(pairs)}."
    return Judgement(judgement.verdict, f"{judgement.reason} {kept}")


@rule
def judge_plateau(findings: Sequence[Finding], level: float) -> Judgement:
    """Judges the claim that none of the effects is a gain of the smallest effect of interest."""
    largest = max(findings, key=lambda finding: finding.ci90[1])
    margin, d = largest.smallest_effect, decimals(largest.smallest_effect)
    if untestable := [finding for finding in findings if not finding.is_testable]:
        return untestable[0].judgement
    bound = f"The largest one-sided 95% bound is {largest.ci90[1]:+.{d}f} ({largest.name})"
    if largest.ci90[1] < margin:
        return Judgement("supported", f"{bound}, which rules out a further gain of {margin:g}.")
    for finding in findings:
        beyond = _tail(finding.estimate - margin, finding.se) * len(findings)
        if finding.ci90[0] > margin and beyond < level:
            return Judgement("refuted", f"There is a gain of over {margin:g} ({finding.name}).")
    return Judgement("inconclusive", f"{bound}, which leaves a further gain of {margin:g} open.")


@rule
def judge_agreement(first: Sequence[Finding], second: Sequence[Finding], level: float) -> Judgement:
    """Judges the claim that two metrics move the same way in most settings.

    Each setting has a two-sided finding on each. It counts only as far as both are significant.
    """
    pairs = list(zip(first, second, strict=True))
    alike = [a.estimate * b.estimate > 0 for a, b in pairs]
    both = [max(a.pooled_p, b.p) for a, b in pairs]
    tally = f"The signs agree in {sum(alike)} of {len(pairs)} settings"
    published = [(a.published, b.published) for a, b in pairs if a.published and b.published]
    if len(published) == len(pairs):
        tally += f" (published: {sum(a.change * b.change >= 0 for a, b in published)})"
    judgement = _partial_conjunctions(
        [p if agrees else 1.0 for p, agrees in zip(both, alike, strict=True)],
        [1.0 if agrees else p for p, agrees in zip(both, alike, strict=True)],
        len(pairs) // 2 + 1,
        level,
        f"{tally}.",
        claim="both metrics truly move the same way in most",
    )
    rows = [
        [str(a.setting), _change(a), _change(b), "agree" if agrees else "differ"]
        for (a, b), agrees in zip(pairs, alike, strict=True)
    ]
    table = Table(
        "Changes by metric", ["setting", first[0].metric, second[0].metric, "signs"], rows
    )
    return Judgement(judgement.verdict, judgement.reason, tables=(table,))


def _partial_conjunctions(
    holds: Sequence[float],
    fails: Sequence[float],
    needed: int,
    level: float,
    tally: str,
    claim: str,
) -> Judgement:
    p = partial_conjunction(holds, needed)
    if p < level:
        return Judgement("supported", f"{tally} After correction, {claim} (p = {p:.2g}).")
    too_many = len(holds) - needed + 1
    if (against := partial_conjunction(fails, too_many)) < level:
        return Judgement(
            "refuted",
            f"{tally} It is ruled out in at least {too_many} (p = {against:.2g} after "
            f"correction), so it is not true that {claim}.",
        )
    return Judgement(
        "inconclusive",
        f"{tally} After correction, that neither shows that {claim} (p = {p:.2g}) nor rules it "
        "out.",
    )


def _p_of_falling_short(finding: Finding) -> float:
    """That a refuted effect is under the smallest of interest, as a p-value to correct."""
    if finding.verdict != "refuted":
        return 1.0
    return _tail(finding.smallest_effect - finding.sign * finding.estimate, finding.se)


def _tail(distance: float, se: float) -> float:
    return max(SMALLEST_P, NormalDist().cdf(-distance / se) if se > 0 else 0.0)


def _change(finding: Finding) -> str:
    return f"{finding.estimate:+.{decimals(finding.smallest_effect)}f}"
