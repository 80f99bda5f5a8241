"""What doses do: the leakage at each, and the range in which steering works."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from causalcheck.engine.papers.entities.case import Case
from causalcheck.engine.papers.entities.sections import EntitySection
from causalcheck.engine.papers.entities.vocabulary import KINDS
from causalcheck.engine.stats.judgement import Table

if TYPE_CHECKING:
    from causalcheck.engine.papers.entities.readings import Outcome

Curve = Mapping[float, Sequence["Outcome"]]
"""By dose, each case's outcome. Dose 0 is the unedited unknown prompt."""


def working_doses(curve: Curve, rules: EntitySection) -> list[list[float]]:
    """For each case, the doses at which the answer gains, before the first that collapses."""
    ranges = []
    for case, baseline in enumerate(curve[0]):
        working = []
        for dose in sorted(curve)[1:]:
            outcome = curve[dose][case]
            rise = outcome.entropy - baseline.entropy
            if outcome.kl > rules.collapse_kl or rise > rules.collapse_entropy:
                break
            if outcome.answer - baseline.answer >= rules.smallest_effect.answer:
                working.append(dose)
        ranges.append(working)
    return ranges


def range_table(cases: Sequence[Case], curve: Curve, rules: EntitySection) -> Table:
    doses, ranges = sorted(curve), working_doses(curve, rules)
    rows = [
        [
            case.pair.known,
            ", ".join(f"×{dose:g}" for dose in ranges[place]) or "none",
            *(_cell(curve[dose][place]) for dose in doses),
        ]
        for place, case in enumerate(cases)
    ]
    columns = ["entity", "works at", "unedited", *(f"×{dose:g}" for dose in doses[1:])]
    return Table("Working range. By dose: the answer's probability / KL / entropy", columns, rows)


def leakage_table(curve: Curve, random: Curve) -> Table:
    rows = []
    for dose, outcomes in sorted(each for each in curve.items() if each[1]):
        tokens: Counter[str] = Counter()
        for outcome in outcomes:
            for token, percent in outcome.top_leaked:
                tokens[token] += percent / len(outcomes)  # type: ignore[assignment]
        rows.append(
            [
                f"×{dose:g}" if dose else "unedited",
                *(_percent(fmean(o.mass[kind] for o in outcomes)) for kind in range(len(KINDS))),
                _percent(fmean(outcome.leaked for outcome in random[dose])) if dose else "",
                ", ".join(
                    f"{_isolated(token)} {_percent(percent)}"
                    for token, percent in tokens.most_common(6)
                ),
            ]
        )
    columns = ["dose", *KINDS, "leaked by a random edit", "most leaked tokens"]
    title = "Where the next token's probability goes, in percent. Tokens' languages are guesses"
    return Table(title, columns, rows, heading="Leaked tokens")


def _percent(value: float) -> str:
    """Most tokens have a small fraction of a percent, which two decimals would show as zero."""
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def _isolated(token: str) -> str:
    """So that a right-to-left token does not turn the whole list round."""
    return f"\N{FIRST STRONG ISOLATE}{token}\N{POP DIRECTIONAL ISOLATE}"


def _cell(outcome: Outcome) -> str:
    return f"{outcome.answer_percent:.1f}% / {outcome.kl:.1f} / {outcome.entropy:.1f}"
