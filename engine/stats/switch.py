"""What makes a feature a switch: it alone meets the criterion, and only on its own task."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.multiplicity import holm
from causalcheck.engine.stats.pooled import judge_at_least
from causalcheck.engine.stats.rules import rule
from causalcheck.engine.stats.verdicts import (
    FEWEST_CLUSTERS,
    Judgement,
    Table,
    Verdict,
    decimals,
    judge_equivalence,
)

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
    effects = {name: [*amplified[name], *ablated[name]] for name in amplified}
    switches = [
        name
        for name in effects
        if is_switch(_changes(amplified[name]), _changes(ablated[name]), mean_effect)
    ]
    # A feature has the signature only if all of its effects are real: the largest p is its p.
    p = {name: max(f.pooled_p for f in each) for name, each in effects.items()}
    others = [name for name in effects if name != own]  # `own` was named in advance
    p.update(zip(others, holm([p[name] for name in others]), strict=True))
    rivals = [name for name in switches if name != own]
    tally = f"Of {len(effects)} features, the criterion picks {', '.join(switches) or 'none'}."
    tables = (_table(amplified, ablated, mean_effect, p),)

    def verdict() -> Judgement:
        if certain := [name for name in rivals if p[name] < level]:
            return Judgement("refuted", f"The signature of {certain[0]} is significant.")
        if not all(finding.is_testable for finding in effects[own]):
            return next(f.judgement for f in effects[own] if not f.is_testable)
        if own not in switches:
            if judge_at_least(effects[own], None, level).verdict == "refuted":
                return Judgement("refuted", f"At least one effect of {own} is ruled out.")
            return Judgement("inconclusive", f"The signature of {own} is not ruled out either.")
        if p[own] >= level:
            return Judgement("inconclusive", f"The signature of {own} may be chance.")
        if rivals:
            return Judgement("inconclusive", "The rivals' effects may be chance.")
        if not others:
            return Judgement("inconclusive", "No other feature recurs, so there is no rival.")
        return Judgement("supported", "That is the study's feature.")

    found = verdict()
    return Judgement(found.verdict, f"{tally} {found.reason}", tables=tables)


@rule
def judge_specificity(other_task: Finding, main: Finding) -> Judgement:
    """Judges the claim that an edit changes another task by less than its margin."""
    judgement = judge_equivalence(other_task, other_task.smallest_effect)
    if not other_task.fired_rows and other_task.clusters >= FEWEST_CLUSTERS:
        # Silence on another task says something only of an edit that works on its own.
        verdict: Verdict = "supported" if main.verdict == "supported" else "inconclusive"
        judgement = Judgement(verdict, "So nothing was edited.")
    return Judgement(
        judgement.verdict,
        f"The feature fired on {other_task.fired_rows} of {other_task.n} prompts. "
        f"{judgement.reason} The edit's effect on {main.setting} is {main.verdict}.",
    )


def _changes(findings: Sequence[Finding]) -> list[float]:
    return [finding.estimate for finding in findings]


def _table(
    amplified: ByFeature, ablated: ByFeature, mean_effect: float, p: Mapping[str, float]
) -> Table:
    first = next(iter(amplified.values()))[0]
    d = decimals(first.smallest_effect)

    def cells(up: Sequence[float], down: Sequence[float]) -> list[str]:
        if not len(up) == len(down) == len(next(iter(amplified.values()))):
            return ["", "", ""]
        meets = "yes" if is_switch(up, down, mean_effect) else "no"
        return [f"{fmean(up):+.{d}f}", f"{fmean(down):+.{d}f}", meets]

    rows = []
    for name in amplified:
        both = amplified[name], ablated[name]
        published = ([f.published.change for f in each if f.published] for each in both)
        rows.append([name, *cells(*map(_changes, both)), f"{p[name]:.4f}", *cells(*published)])
    columns = ["feature", "amplified", "ablated", "switch", "p"]
    if any(row[-1] for row in rows):
        columns += ["published amplified", "published ablated", "published switch"]
    title = f"Mean change in {first.metric} over the settings; the others' p is corrected"
    return Table(title, columns, [row[: len(columns)] for row in rows])
