"""The order in which rows join the batch, and the cache slots that they may come to need."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from causalcheck.engine.model.edits import AnyEdit, VectorEdit


@dataclass(frozen=True)
class Row:
    """One prompt under one arm."""

    prompt: tuple[int, ...]
    arm: int
    continuation: tuple[int, ...] = ()
    """Given tokens that follow the prompt, for scoring."""
    sample: int = 0
    """Which of its prompt's samples it is, if tokens are drawn."""


@dataclass
class Family:
    """Rows of one prompt, which must start together to share it."""

    rows: list[int] = field(default_factory=list)
    first_step_tokens: int = 0
    slots: int = 0
    twins: set[tuple[int, ...]] = field(default_factory=set)
    """The continuations for which rows need a clean run beside them."""


class Queue:
    def __init__(
        self,
        rows: Mapping[int, Row],
        arms: Sequence[Sequence[AnyEdit]],
        twinned: Sequence[bool],
        new_tokens: int,
        budget: int,
    ) -> None:
        """`budget` counts cache slots. A row that needs more than that still runs, alone.

        `twinned` says of each arm whether its rows need a clean run beside them.
        """
        self._families = deque(_families(rows, arms, twinned, new_tokens, budget))
        slots = [family.slots for family in self._families]
        self.capacity = max([min(budget, sum(slots)), *slots])
        self._waiting_slots = sum(slots)

    def __bool__(self) -> bool:
        return bool(self._families)

    def take(self, room: int, step_tokens: int) -> list[int]:
        """The rows to start now, given `room` slots that no running row can come to need."""
        # Prompts share their common start only within a step, so wait until several fit.
        if room < min(self.capacity // 8, self._waiting_slots):
            return []
        taken: list[int] = []
        while self._families and self._families[0].slots <= room and step_tokens > 0:
            family = self._families.popleft()
            taken += family.rows
            room -= family.slots
            step_tokens -= family.first_step_tokens
            self._waiting_slots -= family.slots
        return taken


def _edited_tokens(row: Row, edits: Sequence[AnyEdit]) -> int:
    """The prompt's tokens from the first edited one on, which the row may not share."""
    length, first = len(row.prompt), len(row.prompt) - 1
    for edit in edits:
        if isinstance(edit, VectorEdit) and edit.is_idle:
            continue
        if edit.at == "all_positions":
            return length
        if not isinstance(edit.at, str):
            first = min(first, *(index % length for index in edit.at))
    return length - first


def _families(
    rows: Mapping[int, Row],
    arms: Sequence[Sequence[AnyEdit]],
    twinned: Sequence[bool],
    new_tokens: int,
    budget: int,
) -> Iterator[Family]:
    edited = {index: _edited_tokens(row, arms[row.arm]) for index, row in rows.items()}
    # Sorting puts prompts that start alike side by side, and in each the arms that share it first.
    order = sorted(rows, key=lambda i: (rows[i].prompt, edited[i]))
    for prompt, indices in groupby(order, key=lambda i: rows[i].prompt):
        family = Family()
        for index in indices:
            row = rows[index]
            own = edited[index] + len(row.continuation)
            if family.rows and family.slots + own + new_tokens > budget:
                yield family
                family = Family()
            if not family.rows:
                own = len(prompt) + len(row.continuation)
            if twinned[row.arm] and row.continuation not in family.twins:
                family.twins.add(row.continuation)
                own += len(prompt) + len(row.continuation)
            family.rows.append(index)
            family.first_step_tokens += own
            family.slots += own + new_tokens
        yield family
