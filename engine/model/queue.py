"""The order in which rows join the batch, and the cache slots that they may come to need."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from causalcheck.engine.model.edits import AnyEdit, is_frozen


@dataclass(frozen=True)
class Row:
    """One prompt under one arm."""

    prompt: tuple[int, ...]
    arm: int
    continuation: tuple[int, ...] = ()
    """Given tokens that follow the prompt, for scoring."""


@dataclass
class Family:
    """Rows of one prompt, which must start together to share it."""

    rows: list[int] = field(default_factory=list)
    first_step_tokens: int = 0
    slots: int = 0
    twins: set[tuple[int, ...]] = field(default_factory=set)
    """The continuations for which frozen rows need a clean run beside them."""


class Queue:
    def __init__(
        self, rows: Sequence[Row], arms: Sequence[Sequence[AnyEdit]], new_tokens: int, budget: int
    ) -> None:
        """`budget` counts cache slots. A row that needs more than that still runs, alone."""
        self._families = deque(_families(rows, arms, new_tokens, budget))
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


def _families(
    rows: Sequence[Row], arms: Sequence[Sequence[AnyEdit]], new_tokens: int, budget: int
) -> Iterator[Family]:
    edits_prompt = [any(edit.at == "all_positions" for edit in arm) for arm in arms]
    # Sorting puts prompts that start alike side by side, and in each the arms that share it first.
    order = sorted(range(len(rows)), key=lambda i: (rows[i].prompt, edits_prompt[rows[i].arm]))
    for prompt, indices in groupby(order, key=lambda i: rows[i].prompt):
        family = Family()
        for index in indices:
            row = rows[index]
            own = (len(prompt) if edits_prompt[row.arm] else 1) + len(row.continuation)
            if family.rows and family.slots + own + new_tokens > budget:
                yield family
                family = Family()
            if not family.rows:
                own = len(prompt) + len(row.continuation)
            if is_frozen(arms[row.arm]) and row.continuation not in family.twins:
                family.twins.add(row.continuation)
                own += len(prompt) + len(row.continuation)
            family.rows.append(index)
            family.first_step_tokens += own
            family.slots += own + new_tokens
        yield family
