"""What makes a feature a switch: it alone meets the criterion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.judgement import Judgement, Table, decide
from causalcheck.engine.stats.multiplicity import holm, partial_conjunction
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.units import counted, figure, in_unit, p_cell

ByFeature = Mapping[str, Sequence[Finding]]
"""For each feature, its finding in each setting."""


def is_switch(amplified: Sequence[float], ablated: Sequence[float], mean_effect: float) -> bool:
    """Given the change in each setting: the right signs in all, and a large mean both ways."""
    right_signs = min(amplified) > 0 > max(ablated)
    return right_signs and min(fmean(amplified), -fmean(ablated)) >= mean_effect


@rule
def judge_sole_switch(
    own: str, amplified: ByFeature, ablated: ByFeature, mean_effect: float, level: float
) -> Judgement:
    """Judges the claim that `own` meets the switch criterion, and no other feature does."""
    edits = {name: (amplified[name], ablated[name]) for name in amplified}
    meets = {name: _p_meets(both, mean_effect) for name, both in edits.items()}
    misses = {name: _p_misses(both, mean_effect) for name, both in edits.items()}
    rivals = [name for name in edits if name != own]  # `own` was named in advance
    meets.update(zip(rivals, holm([meets[name] for name in rivals]), strict=True))
    picked = [
        name
        for name, (up, down) in edits.items()
        if is_switch(_changes(up), _changes(down), mean_effect)
    ]
    size = in_unit(mean_effect, amplified[own][0])
    tally = (
        "A switch raises the score when amplified and lowers it when ablated, in every setting and "
        f"by at least {size} on average. Of {counted(len(edits), 'features')}, the estimates meet "
        f"that criterion for {', '.join(picked) or 'none'}."
    )

    untested = [finding for each in edits[own] for finding in each if not finding.odds]
    own_misses = 1.0 if untested else misses[own]
    rival_meets = min((meets[name] for name in rivals), default=1.0)
    found = decide(
        max(meets[own], max((misses[name] for name in rivals), default=1.0)),
        partial_conjunction([own_misses, rival_meets], 1),
        level,
    )
    if found.verdict == "refuted" and own_misses <= rival_meets:
        reason = f"The rows rule out that {own} meets it."
    elif found.verdict == "refuted":
        reason = (
            f"The rows show that another feature, {min(rivals, key=meets.__getitem__)}, meets it."
        )
    elif found.verdict == "supported":
        reason = "The rows show that the study's feature meets it, and rule out each of the others."
    elif untested:
        reason = untested[0].reason
    elif meets[own] >= level:
        reason = f"The rows neither show nor rule out that {own} meets it."
    elif rivals:
        still_open = ", ".join(name for name in rivals if misses[name] >= level)
        reason = f"These rows do not rule out that it is met by {still_open} too."
    else:
        reason = "No other feature recurs, so there is none to compare the study's with."
    return found.because(tally, reason, tables=[_table(amplified, ablated, mean_effect, meets)])


def _p_meets(edits: Sequence[Sequence[Finding]], mean_effect: float) -> float:
    """Every part of the criterion must be shown, so the largest p is that of the whole."""
    parts = []
    for findings in edits:
        mean = _mean(findings)
        is_negligible = all(finding.verdict == "refuted" for finding in findings)
        parts += [1.0 if is_negligible else mean.p_beyond(mean.sign * mean_effect, mean.sign)]
        parts += [finding.p if finding.odds else 1.0 for finding in findings]
    return max(parts)


def _p_misses(edits: Sequence[Sequence[Finding]], mean_effect: float) -> float:
    """Any part can fail: either mean, or one of the signs. Each of the three gets a third."""
    findings = [finding for each in edits for finding in each]
    if not all(finding.has_interval for finding in findings):
        return 1.0
    wrong_sign = partial_conjunction([finding.p_short_of(0) for finding in findings], 1)
    means = [_mean(each).p_short_of(mean_effect) for each in edits]
    return partial_conjunction([*means, wrong_sign], 1)


def _mean(findings: Sequence[Finding]) -> Finding:
    """Settings share their sentences, so their errors are taken to add up in full."""
    return replace(
        findings[0],
        estimate=fmean(_changes(findings)),
        ci90=(fmean(f.ci90[0] for f in findings), fmean(f.ci90[1] for f in findings)),
        unseen=(fmean(f.unseen[0] for f in findings), fmean(f.unseen[1] for f in findings)),
    )


def _changes(findings: Sequence[Finding]) -> list[float]:
    return [finding.estimate for finding in findings]


def _table(
    amplified: ByFeature, ablated: ByFeature, mean_effect: float, p: Mapping[str, float]
) -> Table:
    first = next(iter(amplified.values()))[0]

    def cells(up: Sequence[float], down: Sequence[float]) -> list[str]:
        if not len(up) == len(down) == len(next(iter(amplified.values()))):
            return ["", "", ""]
        meets = "yes" if is_switch(up, down, mean_effect) else "no"
        return [*(figure(fmean(each), first.smallest_effect) for each in (up, down)), meets]

    rows = []
    for name in amplified:
        both = amplified[name], ablated[name]
        published = ([f.published.change for f in each if f.published] for each in both)
        rows.append([name, *cells(*map(_changes, both)), p_cell(p[name]), *cells(*published)])
    columns = ["feature", "amplified", "ablated", "switch", "p"]
    if any(row[-1] for row in rows):
        columns += ["published amplified", "published ablated", "published switch"]
    title = (
        f"Mean change over the settings, in {first.unit}. The p-values of the other features are "
        "corrected for their number"
    )
    return Table(title, columns, [row[: len(columns)] for row in rows])
