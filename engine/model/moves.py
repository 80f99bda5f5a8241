"""The one form of every edit: read a value at a site, and move it toward a target.

An edit says which tokens it touches and where their values go. How tokens part from those that
they shared a state with, and stay with them if nothing changed, is written here for all edits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.transfer import take

NO_EDIT = -1
Reader = Callable[[ReadPoint, Indices], Tensor]
"""Gives some tokens' values earlier in the layer, where a transcoder reads them."""


@dataclass(frozen=True)
class TokenPlaces:
    """For each token of a step."""

    index: Indices
    """Its row's, in the job."""
    arm: Indices
    position: Indices
    phase: Indices
    prompt_length: Indices


@dataclass(frozen=True)
class Move:
    """The edits of many arms at one point of a layer, in one step."""

    key: Indices
    """For each token, NO_EDIT or a number. Tokens of one key and one state are moved alike."""
    moved: Callable[[Tensor, Indices, Reader], Tensor]
    """The new values of some touched tokens, from their present ones."""

    def of(self, values: Tensor, tokens: Indices, read: Reader) -> tuple[Tensor, Tensor]:
        """The new values in the model's dtype, and which of them differ."""
        after = self.moved(values, tokens, read).to(values.dtype)
        return after, (values != after).any(-1)

    def apply(
        self, values: Tensor, place: Indices, read: Reader, firing: Firing
    ) -> tuple[Tensor, Indices]:
        """Token `i` has `values[place[i]]`. Returns them with the new ones appended, and places.

        An edit that changes nothing leaves its token with the others, at no further cost.
        """
        tokens = np.flatnonzero(self.key != NO_EDIT)
        first, which = distinct(self.key[tokens], place[tokens])
        after, differs = self.of(take(values, place[tokens[first]]), tokens[first], read)
        parted = firing.parted(differs, tokens, which)[which]
        edited = place.copy()
        edited[tokens[parted]] = len(values) + which[parted]
        return torch.cat([values, after]), edited


class Firing:
    """Which of a step's tokens their edits changed.

    To know that at once is to wait for the device at each edit. Given `expected`, tokens part from
    the others by that guess, and the truth is fetched when the step is over.
    """

    def __init__(self, tokens: int, expected: NDArray[np.bool_] | None = None) -> None:
        self.expected, self._fired = expected, np.zeros(tokens, bool)
        self._unfetched: list[tuple[Tensor, Indices]] = []

    def split(self, move: Move) -> Move:
        """So that tokens which are moved as one have one guess."""
        if self.expected is None:
            return move
        key = np.where(move.key == NO_EDIT, NO_EDIT, 2 * move.key + self.expected)
        return Move(key, move.moved)

    def parted(self, differs: Tensor, tokens: Indices, which: Indices) -> NDArray[np.bool_]:
        """For each moved value, whether to use it. `which` gives each of `tokens` its value."""
        if self.expected is None:
            parted: NDArray[np.bool_] = differs.cpu().numpy()
            self._fired[tokens] |= parted[which]
        else:
            parted = np.zeros(len(differs), bool)
            parted[which] = self.expected[tokens]
            self._unfetched.append((take(differs, which), tokens))
        return parted

    def fired(self) -> NDArray[np.bool_]:
        if self._unfetched:
            differs, tokens = zip(*self._unfetched, strict=True)
            self._fired[np.concatenate(tokens)[torch.cat(differs).cpu().numpy()]] = True
            self._unfetched = []
        return self._fired


def distinct(*columns: Indices) -> tuple[Indices, Indices]:
    """The first of each distinct row of numbers, and for every row, which of those it is like."""
    first = which = np.zeros(len(columns[0]), int)
    for column in columns:
        alike = which * (column.max(initial=0) + 1 - NO_EDIT) + column
        _, first, which = np.unique(alike, return_index=True, return_inverse=True)
    return first, which
