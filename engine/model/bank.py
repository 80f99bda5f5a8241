"""Applies the single-feature edits of many arms at one layer, with a few tensor operations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.edits import AnyEdit, At, Edit
from causalcheck.engine.model.moves import NO_EDIT, Move, Reader, TokenPlaces
from causalcheck.engine.model.transfer import send, take, upload


class Phase(IntEnum):
    """Where a token stands in its row."""

    BOS = 0
    PROMPT = 1
    LAST_PROMPT_TOKEN = 2
    CONTINUATION = 3


EDITED_PHASES: dict[At, list[Phase]] = {
    "last_prompt_token": [Phase.LAST_PROMPT_TOKEN],
    "every_step": [Phase.LAST_PROMPT_TOKEN, Phase.CONTINUATION],
    "all_positions": [Phase.PROMPT, Phase.LAST_PROMPT_TOKEN, Phase.CONTINUATION],
}


class Bank:
    """Edits of one kind, at most one an arm, that differ only in their numbers."""

    def __init__(self, edits: Mapping[int, Edit], arms: int, device: torch.device) -> None:
        self.entries = np.full((arms + 1, len(Phase)), NO_EDIT)
        """By arm and phase. The last arm is that of the clean rows which frozen ones need."""
        for entry, (arm, edit) in enumerate(edits.items()):
            self.entries[arm, EDITED_PHASES[edit.at]] = entry
        self._edit = next(iter(edits.values()))
        self._feature = self._edit.feature.to(device)
        self.layer, self.site = self._feature.layer, self._feature.site
        self.written_to = self._feature.written_to
        self._values = send(torch.tensor([float(edit.value) for edit in edits.values()]), device)
        self._columns = {
            name: torch.stack([torch.as_tensor(getattr(e.feature, name)) for e in edits.values()])
            for name in self._feature.OWN_NUMBERS
        }
        self._columns = {name: send(column, device) for name, column in self._columns.items()}

    def displacement(self, hidden: Tensor, entries: Indices) -> Tensor:
        """A feature's formulas broadcast, so one whose numbers vary by token stands for all."""
        index = upload(entries, hidden.device)
        feature = _with(self._feature, {name: c[index] for name, c in self._columns.items()})
        edit = _with(self._edit, {"value": self._values[index]})
        return feature.displacement(hidden, edit.change(feature.activation(hidden)))


def feature_move(here: Sequence[Bank], step: TokenPlaces) -> Move:
    """Of the banks at one point, which all read the unedited state, as features of one SAE do."""
    entries = [bank.entries[step.arm, step.phase] for bank in here]

    def moved(values: Tensor, tokens: Indices, read: Reader) -> Tensor:
        total = values.float()
        for bank, entry in zip(here, entries, strict=True):
            if len(own := np.flatnonzero(entry[tokens] != NO_EDIT)):
                elsewhere = bank.site != bank.written_to
                inputs = read(bank.site, tokens[own]) if elsewhere else take(values, own)
                displacement = bank.displacement(inputs, entry[tokens[own]])
                total = total.index_add(0, upload(own, total.device), displacement)
        return total

    touched = (np.stack(entries) != NO_EDIT).any(0)
    return Move(np.where(touched, step.arm * len(Phase) + step.phase, NO_EDIT), moved)


def banks(arms: Sequence[Sequence[AnyEdit]], device: torch.device) -> Iterator[Bank]:
    """In an order that adds each arm's edits as the arm lists them, whatever other arms hold."""
    alike: dict[tuple[int, object], dict[int, Edit]] = {}
    for arm, edits in enumerate(arms):
        turns: Counter[int] = Counter()
        for edit in (edit for edit in edits if isinstance(edit, Edit)):
            turns[edit.feature.layer] += 1
            alike.setdefault((turns[edit.feature.layer], _kind(edit)), {})[arm] = edit
    for key in sorted(alike, key=lambda key: key[0]):
        yield Bank(alike[key], len(arms), device)


def _kind(edit: Edit) -> tuple[object, ...]:
    """What a bank's edits have in common. A TopK encoder counts by its identity."""
    feature = edit.feature
    common = {field.name for field in fields(feature)} - {*feature.OWN_NUMBERS, "name"}
    return type(edit), type(feature), *(getattr(feature, name) for name in sorted(common))


def _with[T](frozen: T, values: Mapping[str, Tensor]) -> T:
    changed = copy(frozen)
    vars(changed).update(values)
    return changed
