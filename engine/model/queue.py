"""The order in which rows join the batch, and the cache slots that they may come to need."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from causalcheck.engine.model.edits import AnyEdit, VectorEdit
from causalcheck.engine.model.memory import Room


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
        room: Room,
        step_tokens: int,
    ) -> None:
        """A row that needs more than the room still runs, alone. A step aims at `step_tokens`.

        `twinned` says of each arm whether its rows need a clean run beside them.
        """
        self._families = deque(_families(rows, arms, twinned, new_tokens, room))
        self._room, self._step_tokens = room, step_tokens
        slots = [family.slots for family in self._families]
        at_once = sum(slots) if new_tokens else min(sum(slots), step_tokens + max(slots, default=0))
        self.capacity = max([min(room.slots, at_once), *slots])
        self._waiting_slots = sum(slots)

    def would_start(self, free: int) -> bool:
        """Prompts share their common start only within a step, so wait until several fit."""
        return bool(self._families) and free >= min(self.capacity // 8, self._waiting_slots)

    def take(self, free: int, running: int) -> list[int]:
        """The rows to start now, given `free` slots that none of the running rows can need."""
        taken: list[int] = []
        fed = 0
        while self._families and self._families[0].slots <= free and fed < self._step_tokens:
            family = self._families[0]
            if taken and running + fed + family.first_step_tokens > self._room.step_tokens:
                break
            taken += self._families.popleft().rows
            free -= family.slots
            fed += family.first_step_tokens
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
    room: Room,
) -> Iterator[Family]:
    edited = {index: _edited_tokens(row, arms[row.arm]) for index, row in rows.items()}
    # Sorting puts prompts that start alike side by side, and in each the arms that share it first.
    order = sorted(rows, key=lambda i: (rows[i].prompt, edited[i]))
    for prompt, indices in groupby(order, key=lambda i: rows[i].prompt):
        family = Family()
        for index in indices:
            row = rows[index]
            own = edited[index] + len(row.continuation)
            is_full = family.slots + own + new_tokens > room.slots
            # The prompt is fed whole in any case, and to part its rows would only feed it again.
            is_long = family.first_step_tokens + own - len(prompt) > room.step_tokens
            if family.rows and (is_full or is_long):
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
