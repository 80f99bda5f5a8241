"""Applies the set-edits of many arms at one layer, with a few tensor operations in all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from causalcheck.engine.features.feature_set import SHAPE, Indices
from causalcheck.engine.features.transcoder import Transcoder, jump_relu
from causalcheck.engine.model.edits import SetFeatures
from causalcheck.engine.model.moves import NO_EDIT, Move, Reader, TokenPlaces
from causalcheck.engine.model.transfer import send, take, upload
from causalcheck.engine.padding import row_sums


@dataclass(frozen=True)
class Setter:
    transcoder: Transcoder
    sites: Indices
    """Sorted: each edit's arm and position, as one number."""
    index: Indices
    value: NDArray[np.float32]

    def move(self, step: TokenPlaces, scratch_bytes: int) -> Move:
        def moved(values: Tensor, tokens: Indices, read: Reader) -> Tensor:
            inputs = read(self.transcoder.site, tokens)
            where = step.arm[tokens], step.position[tokens]
            return values.float() + self._displacement(inputs, *where, scratch_bytes)

        first, end = self._bounds(step.arm, step.position)
        return Move(np.where(end > first, step.arm, NO_EDIT), moved)

    def _displacement(
        self, inputs: Tensor, arm: Indices, position: Indices, scratch_bytes: int
    ) -> Tensor:
        """For each token, the sum of (value - current activation) * decoder row over its edits."""
        transcoder = self.transcoder
        first, end = self._bounds(arm, position)
        offsets = np.concatenate(([0], (end - first).cumsum()))
        token = np.repeat(np.arange(len(first)), end - first)
        edits = np.arange(len(token)) + (first - offsets[:-1])[token]
        used, feature = np.unique(self.index[edits], return_inverse=True)
        weights = transcoder.W_enc, transcoder.b_enc, transcoder.threshold, transcoder.W_dec
        W_enc, b_enc, threshold, W_dec = (
            send(take(w, used), inputs.device).float() for w in weights
        )
        arrays = token, feature, offsets[:-1], self.value[edits], position[token] > 0
        tokens, features, starts, value, counts = (upload(a, inputs.device) for a in arrays)

        size = max(1, scratch_bytes // (8 * inputs[0].nbytes))
        chunks = zip(features.split(size), tokens.split(size), strict=True)
        read = torch.cat(
            [row_sums(W_enc.index_select(0, f).mul_(inputs.index_select(0, t))) for f, t in chunks]
        )
        # As in circuit-tracer, activations at position 0 count as zero.
        current = jump_relu(read + b_enc[features], threshold[features]) * counts
        return functional.embedding_bag(
            features, W_dec, starts, mode="sum", per_sample_weights=value - current
        )

    def _bounds(self, arm: Indices, position: Indices) -> tuple[Indices, Indices]:
        sites = arm * SHAPE[1] + position
        return self.sites.searchsorted(sites), self.sites.searchsorted(sites, side="right")


def setters(edits: Sequence[tuple[int, SetFeatures]]) -> Iterator[Setter]:
    """From each arm's number and edit, in the arms' order, a setter for each transcoder in use."""
    for transcoders in {id(edit.transcoders): edit.transcoders for _, edit in edits}.values():
        own = [(arm, edit.features) for arm, edit in edits if edit.transcoders is transcoders]
        columns = [(f.layer, arm * SHAPE[1] + f.position, f.index, f.values) for arm, f in own]
        layers, sites, index, value = (np.concatenate(c) for c in zip(*columns, strict=True))
        for layer, transcoder in transcoders.items():
            if len(here := np.flatnonzero(layers == layer)):
                yield Setter(transcoder, sites[here], index[here], value[here])
