"""A setting's outputs under the baseline and under its edits, for the same prompts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalcheck.engine.stats.finding import Finding
from causalcheck.reports.evidence import Examples
from causalcheck.reports.overview import grouped
from causalcheck.reports.schema import Report

MOST_EDITS, ROWS_OF_A_KIND = 2, 3


@dataclass(frozen=True)
class ShownRow:
    shown_as: str
    prompt: str
    reference: str
    cells: list[tuple[str | None, float]]
    """For each arm, its output and its score."""


@dataclass(frozen=True)
class SideBySide:
    setting: str
    effect: Finding
    arms: list[str]
    lines: list[ShownRow]


def side_by_side(report: Report, examples: Examples) -> Iterator[SideBySide]:
    """For each setting, on the rows and metric of its first claim."""
    deciding = [e for e in report.effects if e.decides and e.evidence and not e.control]
    edits = [effect for effect in deciding if not effect.treatment.against]
    for setting, effects in grouped(edits, lambda effect: effect.setting or "").items():
        baseline = effects[0].evidence and effects[0].evidence.baseline
        alike = {e.name: e for e in effects if e.evidence and e.evidence.baseline == baseline}
        names = sorted(alike, key=lambda name: alike[name].alternative != "greater")[:MOST_EDITS]
        treated = (evidence.treated for name in names if (evidence := alike[name].evidence))
        arms = [examples.series(id_) for id_ in (str(baseline), *treated)]
        scores = np.array([arm.score(arm.statistics) for arm in arms])
        differing = np.sum([arm.differs_from(arms[0]) for arm in arms], axis=0)
        ranked = np.lexsort((-differing, -np.ptp(scores, axis=0)))[:ROWS_OF_A_KIND]
        chosen = {int(row): "most changed" for row in ranked if differing[row]}
        # The split has shuffled the rows, so its first ones are a random sample.
        others = [row for row in range(scores.shape[1]) if row not in chosen][:ROWS_OF_A_KIND]
        rows = arms[0].rows
        lines = [
            ShownRow(
                shown_as,
                rows.prompts[row],
                rows.references[row],
                [
                    (a.outputs[row] if a.outputs else None, s)
                    for a, s in zip(arms, scores[:, row], strict=True)
                ],
            )
            for row, shown_as in (chosen | dict.fromkeys(others, "at random")).items()
        ]
        yield SideBySide(setting, effects[0], ["baseline", *names], lines)
