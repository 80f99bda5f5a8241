"""Applies the patches and ablations of many arms at one layer, with a few tensor operations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.alignment import Alignment, LayerPart
from causalcheck.engine.model.architecture import Shape
from causalcheck.engine.model.moves import NO_EDIT, Move, Reader, TokenPlaces
from causalcheck.engine.model.sites import SiteKind
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.padding import row_sums


@dataclass(frozen=True)
class TargetValues:
    """Those of one part of a layer."""

    numbers: Indices
    """Sorted: their numbers in the alignment."""
    values: Tensor


def read_point(kind: SiteKind) -> ReadPoint:
    return "output" if kind == "residual" else kind


class Patcher:
    def __init__(
        self, alignment: Alignment, targets: Mapping[LayerPart, TargetValues], shape: Shape
    ) -> None:
        self._alignment, self._targets = alignment, targets
        self._units = {"head": shape.heads, "neuron": shape.neurons}
        aims = alignment.aims.values
        self._aimed_at = {
            part: np.array([part in aim.sites.indices for aim in aims]) for part in targets
        }
        self.layers = {layer for layer, _ in targets}

    def moves(self, step: TokenPlaces) -> Iterator[tuple[int, ReadPoint, Move]]:
        token, aim, target = self._alignment.edits_at(step.index, step.position)
        for (layer, kind), aimed in self._aimed_at.items():
            if (here := aimed[aim]).any():
                key = np.full(len(step.index), NO_EDIT)
                key[token[here]] = self._alignment.recipe[step.index[token[here]]]
                moved = partial(self._moved, (layer, kind), token[here], aim[here], target[here])
                yield layer, read_point(kind), Move(key, moved)

    def _moved(
        self,
        part: LayerPart,
        token: Indices,
        aim: Indices,
        target: Indices,
        values: Tensor,
        tokens: Indices,
        _: Reader,
    ) -> Tensor:
        """A token's edits come in turn, so of two at one site the later one counts."""
        table, device = self._targets[part], values.device
        values = values.float().unflatten(1, (self._units.get(part[1], 1), -1))
        first, end = token.searchsorted(tokens), token.searchsorted(tokens, side="right")
        for turn in range((end - first).max()):
            own = np.flatnonzero(first + turn < end)
            edits = first[own] + turn
            old = take(values, own)  # [tokens, sites, a site's width]
            new = take(table.values, table.numbers.searchsorted(target[edits])).view_as(old)
            chosen, along = self._directions(part, aim[edits], *old.shape[1:])
            if along.any():
                unit = upload(along, device)[:, None]
                projected = old + row_sums((new - old) * unit)[..., None] * unit
                new = projected.where(unit.any(-1, keepdim=True), new)
            new = new.where(upload(chosen, device)[:, :, None], old)
            values = values.index_copy(0, upload(own, device), new)
        return values.flatten(1)

    def _directions(
        self, part: LayerPart, aims: Indices, sites: int, width: int
    ) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """For each aim, which sites it moves, and its unit vector: zero if it moves them whole."""
        numbers, which = np.unique(aims, return_inverse=True)
        chosen = np.zeros((len(numbers), sites), bool)
        along = np.zeros((len(numbers), width), np.float32)
        for place, number in enumerate(numbers):
            aim = self._alignment.aims.values[number]
            chosen[place, aim.sites.indices[part]] = True
            if aim.along is not None:
                along[place] = np.frombuffer(aim.along, np.float32)
        return chosen[which], along[which]
