"""Adds and projects out the vectors of many arms at one layer, with a few tensor operations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.alignment import Numbering
from causalcheck.engine.model.bank import EDITED_PHASES
from causalcheck.engine.model.edits import AnyEdit, At, Steer, VectorEdit
from causalcheck.engine.model.moves import NO_EDIT, Move, Reader, TokenPlaces
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.model.vectors import Vector
from causalcheck.engine.padding import row_sums


class Steerer:
    """Edits of one kind at one layer, at most one an arm."""

    def __init__(
        self, layer: int, edits: Mapping[int, VectorEdit], arms: int, device: torch.device
    ) -> None:
        self.layer, self._adds = layer, isinstance(next(iter(edits.values())), Steer)
        vectors, entries = Numbering[Vector](), Numbering[tuple[int, float]]()
        self._ats = Numbering[At | tuple[int, ...]]()
        # By arm. The last is that of the clean rows.
        self._entry, self._at = np.full(arms + 1, NO_EDIT), np.zeros(arms + 1, int)
        for arm, edit in edits.items():
            strength = edit.strength if isinstance(edit, Steer) else 1.0
            self._entry[arm] = entries((vectors(edit.vector_at(layer)), strength))
            self._at[arm] = self._ats(edit.at)
        rows = [each.values if self._adds else each.unit for each in vectors.values]
        self._vectors = upload(np.stack(rows), device)
        self._vector = np.array([vector for vector, _ in entries.values])
        self._strength = np.array([strength for _, strength in entries.values], np.float32)

    def move(self, step: TokenPlaces) -> Move:
        entry, touched = self._entry[step.arm], np.zeros(len(step.arm), bool)
        for number, at in enumerate(self._ats.values):
            touched |= (self._at[step.arm] == number) & _is_at(at, step)

        def moved(values: Tensor, tokens: Indices, _: Reader) -> Tensor:
            values, vectors = values.float(), take(self._vectors, self._vector[entry[tokens]])
            if self._adds:
                return values + upload(self._strength[entry[tokens], None], values.device) * vectors
            return values - row_sums(values * vectors)[:, None] * vectors

        return Move(np.where(touched, entry, NO_EDIT), moved)


def steerers(
    arms: Sequence[Sequence[AnyEdit]], depth: int, device: torch.device
) -> Iterator[Steerer]:
    """In an order that makes each arm's edits as the arm lists them, whatever other arms hold."""
    alike: dict[tuple[int, int, bool], dict[int, VectorEdit]] = {}
    for arm, edits in enumerate(arms):
        turns: Counter[int] = Counter()
        for edit in (e for e in edits if isinstance(e, VectorEdit) and not e.is_idle):
            for layer in edit.layers or range(depth):
                turns[layer] += 1
                alike.setdefault((turns[layer], layer, isinstance(edit, Steer)), {})[arm] = edit
    for key in sorted(alike):
        yield Steerer(key[1], alike[key], len(arms), device)


def _is_at(at: At | tuple[int, ...], step: TokenPlaces) -> NDArray[np.bool_]:
    if isinstance(at, str):
        return np.isin(step.phase, EDITED_PHASES[at])
    from_end = step.position - step.prompt_length
    return (from_end < 0) & (np.isin(step.position, at) | np.isin(from_end, at))
