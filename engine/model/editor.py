"""Applies each arm's edits to the states that its rows share with others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.bank import Bank, banks, feature_move
from causalcheck.engine.model.edits import AnyEdit, SetFeatures
from causalcheck.engine.model.layer import Interior, Layer
from causalcheck.engine.model.moves import NO_EDIT, Firing, Move, Reader, TokenPlaces, distinct
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.patcher import Patcher
from causalcheck.engine.model.setter import setters
from causalcheck.engine.model.steerer import steerers
from causalcheck.engine.model.transfer import take, upload

Spread = tuple[Tensor, Indices]
"""Values that tokens share: token `i` has `values[place[i]]`."""


class Editor:
    """A job's edits, by the point at which they write."""

    def __init__(
        self, arms: Sequence[Sequence[AnyEdit]], patcher: Patcher | None, network: Network
    ) -> None:
        hardware = network.hardware
        self._patcher, self._scratch_bytes = patcher, hardware.scratch_bytes
        self._banks: dict[tuple[int, ReadPoint], list[Bank]] = {}
        for bank in banks(arms, hardware.device):
            self._banks.setdefault((bank.layer, bank.written_to), []).append(bank)
        sets = [(i, e) for i, arm in enumerate(arms) for e in arm if isinstance(e, SetFeatures)]
        self._setters = list(setters(sets))
        self._steerers = list(steerers(arms, network.depth, hardware.device))
        self.layers = {
            *(layer for layer, _ in self._banks),
            *(setter.transcoder.layer for setter in self._setters),
            *(steerer.layer for steerer in self._steerers),
            *(patcher.layers if patcher else ()),
        }

    def moves(self, step: TokenPlaces) -> dict[int, dict[ReadPoint, list[Move]]]:
        """By layer and point, in order: patches and ablations, set-edits, features, and vectors."""
        found = list(self._patcher.moves(step)) if self._patcher else []
        for setter in self._setters:
            found.append(
                (setter.transcoder.layer, "output", setter.move(step, self._scratch_bytes))
            )
        found += [(*where, feature_move(here, step)) for where, here in self._banks.items()]
        found += [(each.layer, "output", each.move(step)) for each in self._steerers]
        moves: dict[int, dict[ReadPoint, list[Move]]] = defaultdict(dict)
        for layer, point, move in found:
            if (move.key != NO_EDIT).any():
                moves[layer].setdefault(point, []).append(move)
        return moves


class LayerEdit:
    """One step's moves in one layer."""

    def __init__(self, moves: Mapping[ReadPoint, list[Move]], firing: Firing) -> None:
        self._moves = {point: list(map(firing.split, here)) for point, here in moves.items()}
        self._firing = firing
        self.is_inside = bool(moves.keys() - {"output"})

    def finish(
        self,
        layer: Layer,
        inputs: Spread,
        heads: Spread,
        wanted: NDArray[np.bool_] | None,
        kept: Sequence[ReadPoint],
    ) -> tuple[Spread, Interior]:
        """Runs the layer on from its heads. A token that is not `wanted` may get no state."""
        heads = self.apply("head", heads, _nothing_earlier)
        later = {point: moves for point, moves in self._moves.items() if point != "head"}
        # An edit counts as fired even where nothing reads its result.
        touched = [move.key != NO_EDIT for moves in later.values() for move in moves]
        needed = np.ones(len(heads[1]), bool) if wanted is None else np.any([wanted, *touched], 0)
        tokens = np.flatnonzero(needed)
        later.pop("output", None)
        _, unedited = distinct(inputs[1][tokens], heads[1][tokens])
        keys = (move.key[tokens] for moves in later.values() for move in moves)
        first, which = distinct(unedited, *keys)
        computed, changed = tokens[first], np.zeros(len(first), bool)

        def edit(moves: list[Move], values: Tensor) -> Tensor:
            for move in moves:
                own = np.flatnonzero(move.key[computed] != NO_EDIT)
                after, differs = move.of(take(values, own), computed[own], _nothing_earlier)
                here = move.key[tokens] != NO_EDIT
                parted = self._firing.parted(differs, tokens[here], own.searchsorted(which[here]))
                changed[own] |= parted
                used = take(after, np.flatnonzero(parted))
                values = values.index_copy(0, upload(own[parted], values.device), used)
            return values

        states, interior = layer.finish(
            take(inputs[0], inputs[1][computed]),
            take(heads[0], heads[1][computed]),
            {point: partial(edit, moves) for point, moves in later.items()},
            kept,
        )
        # Tokens that an edit parted but did not change come together again.
        one, like = distinct(unedited[first], np.where(changed, np.arange(len(first)), NO_EDIT))
        place = np.zeros(len(needed), int)
        place[tokens] = one[like][which]
        return (states, place), interior

    def apply(self, point: ReadPoint, spread: Spread, read: Reader) -> Spread:
        values, place = spread
        for move in self._moves.get(point, ()):
            values, place = move.apply(values, place, read, self._firing)
        return values, place


def _nothing_earlier(point: ReadPoint, tokens: Indices) -> Tensor:
    raise AssertionError(f"An edit inside a layer reads where it writes, not at {point}.")
