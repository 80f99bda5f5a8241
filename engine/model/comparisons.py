"""Measures that set one row against another: a wrong answer, or another prompt's unedited run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from causalcheck.engine.model import verbs
from causalcheck.engine.model.alignment import Pairing
from causalcheck.engine.model.batch import Job
from causalcheck.engine.model.edits import Arm
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens

type RowValues = list[tuple[float, int]]
"""For each row, its value and `fired`."""
type RunsRows = Callable[
    [Callable[[Job], RowValues], Sequence[Row], Sequence[Arm], Pairing | None], RowValues
]


def differences(
    run: RunsRows,
    rows: Sequence[Row],
    wrong: Sequence[Tokens],
    arms: Sequence[Arm],
    pairing: Pairing,
    progress: str | None,
) -> RowValues:
    """The log-probability of each row's continuation, less that of its wrong answer."""
    rivals = {
        index: other[0]
        for index, (row, other) in enumerate(zip(rows, wrong, strict=True))
        if len(row.continuation) == len(other) == 1
    }
    # Longer answers need a second row, which shares the prompt and its edits with the first.
    longer = [index for index in range(len(rows)) if index not in rivals]
    both = [*rows, *(replace(rows[i], continuation=tuple(wrong[i])) for i in longer)]
    numbers = [*pairing.numbers, *(pairing.numbers[index] for index in longer)]
    totals = partial(verbs.totals, rivals=rivals, label=progress)
    found = run(totals, both, arms, replace(pairing, numbers=numbers))
    for index, (total, _) in zip(longer, found[len(rows) :], strict=True):
        found[index] = found[index][0] - total, found[index][1]
    return found[: len(rows)]


def divergences(
    run: RunsRows, rows: Sequence[Row], arms: Sequence[Arm], against: Sequence[Tokens]
) -> RowValues:
    """Each row's KL divergence from the unedited run of its prompt in `against`, or of its own."""
    others = {i: prompt for i, prompt in enumerate(against) if prompt != rows[i].prompt}
    own = {index: row for index, row in enumerate(rows) if index not in others}
    values = run(partial(verbs.divergences, label=None), [*own.values()], arms, None)
    if others:
        both = [rows[index] for index in others]
        both += [Row(prompt, len(arms), rows[i].continuation) for i, prompt in others.items()]
        values += run(partial(verbs.divergences_between, label=None), both, [*arms, None], None)
    found = dict(zip([*own, *others], values, strict=True))
    return [found[index] for index in range(len(rows))]
