"""A run of layers between two edits, with the keys and values that its rows share.

A token's state in a stage is decided by its input and by the state before it in the sequence.
Rows that agree on both get one cache slot, and one computation. That single rule shares prompts,
the common start of templates, the layers below an edit, and arms whose edit has done nothing yet.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.attention import EMPTY, PROMPT_TILE, AttentionPlan, arrange
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.transfer import upload
from causalcheck.engine.padding import pad_rows


class Stage:
    def __init__(self, network: Network, layers: range, capacity: int, longest: int) -> None:
        self.layers = layers
        self._network = network
        self._capacity = capacity
        multiple = max(PROMPT_TILE, network.hardware.key_multiple)
        width = (longest // multiple + 1) * multiple
        self._slots = np.full((0, width), EMPTY, np.int32)  # [rows, positions]
        self._free: Indices = np.arange(1, capacity + 1)
        device, dtype = network.hardware.device, network.hardware.dtype
        shape = (capacity + 1, *network.slot_shape)
        self._cache = {layer: torch.empty(shape, dtype=dtype, device=device) for layer in layers}
        for cache in self._cache.values():
            cache[EMPTY] = 0

    def add_rows(self, count: int) -> None:
        self._slots = np.pad(self._slots, ((0, count), (0, 0)), constant_values=EMPTY)

    def keep_rows(self, kept: NDArray[np.bool_]) -> None:
        self._slots = self._slots[kept]

    def reclaim(self) -> int:
        """Frees the slots that no row refers to, and counts the free ones."""
        free = np.ones(self._capacity + 1, bool)
        free[EMPTY] = free[self._slots] = False
        self._free = np.flatnonzero(free)
        return len(self._free)

    def share(self, row: Indices, position: Indices, source: Indices) -> tuple[Indices, Indices]:
        """Gives slots to new tokens, each row's in order. Equal `source` means equal input.

        Returns the tokens that must be computed, and for every token its place among those.
        """
        offset = np.arange(len(row)) - np.searchsorted(row, row)
        by_offset = np.split(np.argsort(offset, kind="stable"), np.bincount(offset).cumsum()[:-1])
        sources = source.max() + 1
        for tokens in by_offset:
            rows, positions = row[tokens], position[tokens]
            before = self._slots[rows, positions - 1]  # position 0 reads the last column: EMPTY
            distinct, which = np.unique(before * sources + source[tokens], return_inverse=True)
            self._slots[rows, positions] = self._free[which]
            self._free = self._free[len(distinct) :]
        _, computed, place = np.unique(
            self._slots[row, position], return_index=True, return_inverse=True
        )
        return computed, place

    def plan(
        self,
        row: Indices,
        position: Indices,
        phase: Indices,
        generated: NDArray[np.bool_],
        clean: Indices | None,
    ) -> AttentionPlan:
        """For the tokens that `share` chose. `clean` is as in `AttentionPlan`."""
        network, device = self._network, self._network.hardware.device
        most_keys = network.hardware.scratch_bytes // network.slot_bytes
        tiles = arrange(row, position, phase, generated, self._slots, most_keys, network.hardware)
        return AttentionPlan(
            self._cache,
            upload(self._slots[row, position].astype(np.int64), device),
            list(tiles),
            None if clean is None else pad_rows(upload(clean, device)[:, None])[:, 0],
            network.parts.large_scores and network.hardware.dtype == torch.float32,
        )
