"""Verdicts on many effects at once. Each corrects within itself."""

from collections.abc import Sequence
from dataclasses import replace

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Judgement, Table, decide
from causalcheck.engine.stats.multiplicity import partial_conjunction
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import counted, figure, in_unit, movement, p_value
from causalcheck.engine.stats.verdicts import judge_equivalence, limit_of


@rule
def judge_at_least(
    findings: Sequence[Finding], at_least: int | None, level: float, of: str = "settings"
) -> Judgement:
    """Judges the claim that at least so many of the effects are real; by default, all."""
    count = len(findings)
    needed = min(at_least or count, count)
    if count == 1:
        return findings[0].named_judgement
    if not any(finding.odds for finding in findings):
        return findings[0].judgement
    holding = [finding for finding in findings if finding.verdict == "supported"]
    tally = [f"The effect holds in {len(holding)} of {count} {of}, each taken alone."]
    if small := sum(finding.small for finding in holding):
        tally += [f"In {small} of those it is under the smallest effect of interest."]
    published = [f.published.significant for f in findings if f.published]
    if len(published) == count and None not in published:
        tally += [f"The paper finds it significant in {published.count(True)}."]
    every = f"both {of}" if count == 2 else f"all {count} {of}"
    found = _at_least(
        [finding.p_holds for finding in findings],
        [finding.p_fails for finding in findings],
        needed,
        level,
        claim=f"it holds in {every if needed == count else f'at least {needed} of them'}",
    )
    notes: list[str | None] = []
    if found.verdict == "refuted":
        worst = min(findings, key=lambda finding: finding.p_fails)
        size = worst.smallest_effect
        notes += [
            f"It fails most clearly for {_label(worst, findings)}, where the score "
            f"{movement(worst, size)} ({limit_of(worst, size, level)})."
        ]
        notes += [worst.at_limit and f"{worst.at_limit}."]
    elif found.verdict == "supported" and holding:
        least = min(holding, key=lambda finding: abs(finding.estimate))
        notes += [
            f"The smallest effect that holds is for {_label(least, findings)}, where the score "
            f"{movement(least, least.smallest_effect)}."
        ]
    if untested := [finding for finding in findings if not finding.odds]:
        notes += [f"It cannot be tested for {_label(untested[0], findings)}.", untested[0].reason]
    return found.because(*tally, found.reason, *notes)


@rule
def judge_survival(series: Sequence[Sequence[Finding]], level: float) -> Judgement:
    """Judges the claim that every variant has its effect.

    Each series is an effect as the study measures it, followed by its variants.
    """
    pairs = [(own, variant) for own, *variants in series for variant in variants]
    judgement = judge_at_least([variant for _, variant in pairs], None, level, of="variants")
    same = sum(own.verdict == variant.verdict for own, variant in pairs)
    kept = f"In {same} of {len(pairs)} variants, the verdict is the same as without the variation."
    return judgement.because(judgement.reason, kept)


@rule
def judge_plateau(findings: Sequence[Finding], level: float) -> Judgement:
    """Judges the claim that none of the effects is a gain of the smallest effect of interest."""
    gains = [f.p_beyond(f.sign * f.smallest_effect, f.sign) if f.odds else 1.0 for f in findings]
    weakest = max(findings, key=lambda finding: (not finding.odds, finding.p_fails))
    found = decide(weakest.p_fails, partial_conjunction(gains, 1), level)
    margin = in_unit(weakest.smallest_effect, weakest)
    if found.verdict == "refuted":
        gaining = findings[gains.index(min(gains))]
        return found.because(f"The score gains more than {margin} further for {gaining.name}.")
    if not weakest.odds:
        return weakest.judgement
    state = "ruled out" if found.verdict == "supported" else "not ruled out"
    limit = limit_of(weakest, weakest.smallest_effect, level)
    return found.because(
        f"A further gain of {margin} is {state}. The closest case is {weakest.name}: {limit}."
    )


@rule
def judge_agreement(first: Sequence[Finding], second: Sequence[Finding], level: float) -> Judgement:
    """Judges the claim that two metrics move the same way in most settings.

    Each setting has a two-sided finding on each. It counts only as far as both effects hold.
    """
    pairs = list(zip(first, second, strict=True))
    alike = [a.estimate * b.estimate > 0 for a, b in pairs]
    both = [max(a.p_holds, b.p_holds) for a, b in pairs]
    tally = (
        f"The two metrics move the same way in {sum(alike)} of {counted(len(pairs), 'settings')}"
    )
    published = [(a.published, b.published) for a, b in pairs if a.published and b.published]
    if len(published) == len(pairs):
        tally += f" (in the paper, {sum(a.change * b.change >= 0 for a, b in published)})"
    clear = sum(p < level for p in both)
    found = _at_least(
        [p if agrees else 1.0 for p, agrees in zip(both, alike, strict=True)],
        [1.0 if agrees else p for p, agrees in zip(both, alike, strict=True)],
        len(pairs) // 2 + 1,
        level,
        claim="they move the same way in most settings",
    )
    rows = [
        [str(a.setting), _change(a), _change(b), "agree" if agrees else "differ"]
        for (a, b), agrees in zip(pairs, alike, strict=True)
    ]
    table = Table(
        "Changes by metric", ["setting", first[0].metric, second[0].metric, "signs"], rows
    )
    significant = f"Both changes are significant in {counted(clear, 'settings')}."
    return found.because(f"{tally}.", significant, found.reason, tables=[table])


@rule
def judge_specificity(other_task: Finding, main: Finding, level: float = 0.05) -> Judgement:
    """Judges the claim that an edit changes another task by less than its margin."""
    # A feature that was silent on these rows may still fire on a few in a hundred, and the
    # interval allows for that as it does for any change that the sample has missed.
    found = judge_equivalence(other_task, other_task.smallest_effect, level=level)
    if not other_task.fired_rows and main.verdict != "supported":
        reason = "That shows nothing unless the edit works on the task that it is meant for."
        found = Judgement("inconclusive", reason)
    fired = (
        f"On this task, the edit fired (changed an activation) on {other_task.fired_rows} of "
        f"{counted(other_task.n, 'prompts')}."
    )
    return found.because(
        fired if other_task.fired_rows < other_task.n else None,
        found.reason,
        f"The edit's intended effect, on {main.setting}, is {main.verdict}.",
    )


def _at_least(
    holds: Sequence[float], fails: Sequence[float], needed: int, level: float, claim: str
) -> Judgement:
    too_many = len(holds) - needed + 1
    p, against = partial_conjunction(holds, needed), partial_conjunction(fails, too_many)
    found = decide(p, against, level)
    corrected = f"After correction for {counted(len(holds), 'tests')}, the rows"
    reasons = {
        "supported": f"{corrected} show that {claim} ({p_value(p)}).",
        "refuted": f"{corrected} rule out that {claim} ({p_value(against)}).",
        "inconclusive": f"{corrected} neither show ({p_value(p)}) nor rule out that {claim}.",
    }
    return replace(found, reason=reasons[found.verdict])


def _label(finding: Finding, among: Sequence[Finding]) -> str:
    """By whatever tells it from the others."""
    name = finding.name if len({each.name for each in among}) > 1 else None
    setting = finding.setting if len({each.setting for each in among}) > 1 else None
    return " in ".join(filter(None, [name, setting])) or finding.name


def _change(finding: Finding) -> str:
    return figure(finding.estimate, finding.smallest_effect)
