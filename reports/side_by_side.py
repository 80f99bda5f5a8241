"""A claim's example outputs: the same prompts without the edit and with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcheck.engine.stats.finding import Finding
from causalcheck.reports.evidence import Examples
from causalcheck.reports.overview import title_of
from causalcheck.reports.schema import ClaimResult, Report

RANDOM_ROWS = 2


@dataclass(frozen=True)
class ShownRow:
    shown_as: str
    prompt: str
    reference: str
    cells: list[tuple[str | None, float | None]]
    """For each arm, its output and its score."""


@dataclass(frozen=True)
class SideBySide:
    effect: Finding
    arms: list[str]
    lines: list[ShownRow]

    @property
    def has_outputs(self) -> bool:
        return any(output is not None for line in self.lines for output, _ in line.cells)


def side_by_side(
    claim: ClaimResult, report: Report, examples: Examples | None
) -> SideBySide | None:
    """For the effect that speaks for the claim. None if its rows have no text."""
    if examples and (effects := _telling(claim, report)):
        found = _from_the_table(effects, examples)
    elif kept := [effect for effect in claim.effects if effect.examples]:
        lines = [
            ShownRow(e.shown_as, e.prompt, e.reference, [(e.baseline, None), (e.treated, None)])
            for e in kept[0].examples
        ]
        found = SideBySide(kept[0], _arms(kept[:1]), lines)
    else:
        return None
    return found if any(line.prompt.strip() for line in found.lines) else None


def _telling(claim: ClaimResult, report: Report) -> list[Finding]:
    """The claim's weightiest effect, and the opposite edit if it or a sister claim has that."""
    if not (effects := [effect for effect in claim.effects if effect.evidence]):
        return []
    first = max(
        effects,
        key=lambda e: (
            e.decides,
            not (e.treatment.feature or e.treatment.against),
            e.treatment.curve == effects[0].treatment.curve,
            e.treatment.feature == effects[0].treatment.feature,
            e.verdict == claim.verdict,
            abs(e.estimate) / (e.smallest_effect or 1),
        ),
    )
    sisters = (c for c in report.claims if (c.claim, c.setting) == (claim.claim, claim.setting))
    opposites = (
        e
        for e in (*effects, *(e for sister in sisters for e in sister.deciding_effects))
        if e.evidence
        and first.evidence
        and e.evidence.baseline == first.evidence.baseline
        and e.evidence.treated != first.evidence.treated
        and {e.alternative, first.alternative} == {"greater", "less"}
        and first.baseline_outputs
        and not e.treatment.feature
    )
    return [first, *[*opposites][:1]]


def _from_the_table(effects: Sequence[Finding], examples: Examples) -> SideBySide:
    """Both extremes, so that neither side is picked, then rows in the split's shuffled order."""
    evidence = [effect.evidence for effect in effects if effect.evidence]
    arms = list(map(examples.table, [evidence[0].baseline, *(each.treated for each in evidence)]))
    changes = arms[1]["score"].to_numpy() - arms[0]["score"].to_numpy()
    chosen = {
        int(np.argmax(side * changes)): f"largest {name}"
        for side, name in ((1, "rise"), (-1, "fall"))
        if np.any(side * changes > 0)
    }
    for row in range(min(RANDOM_ROWS, len(changes))):
        chosen.setdefault(row, "at random")
    lines = [
        ShownRow(
            shown_as,
            arms[0]["prompt"][row].as_py(),
            arms[0]["reference"][row].as_py(),
            [(arm["output"][row].as_py(), arm["score"][row].as_py()) for arm in arms],
        )
        for row, shown_as in chosen.items()
    ]
    return SideBySide(effects[0], _arms(effects), lines)


def _arms(effects: Sequence[Finding]) -> list[str]:
    first = effects[0]
    before = None if first.control else first.treatment.against
    names = [
        before or "unedited",
        *(e.name.removesuffix(f" against {e.treatment.against}") for e in effects),
    ]
    return list(map(title_of, names))
