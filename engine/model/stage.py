"""A run of layers between two edits, with the keys and values that its rows share.

A token's state in a stage is decided by its input and by the state before it in the sequence.
Rows that agree on both get one cache slot, and one computation. That single rule shares prompts,
the common start of templates, the layers below an edit, and arms whose edit has done nothing yet.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model import tiles
from causalcheck.engine.model.attention import AttentionPlan
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.tiles import EMPTY, PROMPT_TILE, WIDEST_HEAD, Queries
from causalcheck.engine.model.transfer import upload
from causalcheck.engine.padding import pad_rows


class Stage:
    """A running row has a seat: its row in the table of slots, which it keeps until it retires."""

    def __init__(self, network: Network, layers: range, capacity: int, longest: int) -> None:
        self.layers = layers
        self._network, hardware = network, network.hardware
        self._capacity = capacity
        multiple = max(PROMPT_TILE, hardware.key_multiple)
        width = (longest // multiple + 1) * multiple
        self._slots = np.full((0, width), EMPTY, np.int32)  # [seats, positions]
        self._seats: Indices = np.zeros(0, int)
        self._free: Indices = np.arange(1, capacity + 1)
        self._dropped = 0
        shape, device = (capacity + 1, *network.slot_shape), hardware.device
        self._cache = {i: torch.empty(shape, dtype=hardware.dtype, device=device) for i in layers}
        for cache in self._cache.values():
            cache[EMPTY].zero_()
        self._in_double = network.parts.large_scores and hardware.dtype == torch.float32
        is_stock = self._in_double or torch.is_grad_enabled() or network.head_width > WIDEST_HEAD
        self._in_place = hardware.has_kernels and not is_stock
        self._on_device: Tensor | None = None
        """The kernel's copy of the table, which is sent whole only after it has grown."""

    @property
    def most_free(self) -> int:
        """A bound on what `reclaim` would count, which costs nothing."""
        return len(self._free) + self._dropped

    def add_rows(self, count: int) -> None:
        if (lacking := len(self._seats) + count - len(self._slots)) > 0:
            self._slots = np.pad(self._slots, ((0, lacking), (0, 0)), constant_values=EMPTY)
            self._on_device = None
        vacant = np.setdiff1d(np.arange(len(self._slots)), self._seats, assume_unique=True)
        self._seats = np.concatenate((self._seats, vacant[:count]))

    def keep_rows(self, kept: NDArray[np.bool_]) -> None:
        # One more for each, since a row may have run a token twice.
        self._dropped += int(np.count_nonzero(self._slots[self._seats[~kept]]) + (~kept).sum())
        self._slots[self._seats[~kept]] = EMPTY
        self._seats = self._seats[kept]

    def reclaim(self) -> int:
        """Frees the slots that no row refers to, and counts the free ones."""
        free = np.ones(self._capacity + 1, bool)
        free[EMPTY] = free[self._slots] = False
        self._free, self._dropped = np.flatnonzero(free), 0
        return len(self._free)

    def share(self, row: Indices, position: Indices, source: Indices) -> tuple[Indices, Indices]:
        """Gives slots to new tokens, each row's in order. Equal `source` means equal input.

        Returns the tokens that must be computed, and for every token its place among those.
        """
        offset, seat = np.arange(len(row)) - np.searchsorted(row, row), self._seats[row]
        by_offset = np.split(np.argsort(offset, kind="stable"), np.bincount(offset).cumsum()[:-1])
        sources = source.max() + 1
        for tokens in by_offset:
            seats, positions = seat[tokens], position[tokens]
            before = self._slots[seats, positions - 1]  # position 0 reads the last column: EMPTY
            distinct, which = np.unique(before * sources + source[tokens], return_inverse=True)
            self._slots[seats, positions] = self._free[which]
            self._free = self._free[len(distinct) :]
        slots = self._slots[seat, position]
        if self._on_device is not None:
            changes = np.stack((seat * self._slots.shape[1] + position, slots))
            where, what = upload(changes, self._on_device.device)
            self._on_device.view(-1).index_copy_(0, where, what.int())
        _, computed, place = np.unique(slots, return_index=True, return_inverse=True)
        return computed, place

    def plan(self, by_row: Queries, clean: Indices | None) -> AttentionPlan:
        """For the tokens that `share` chose, with their rows in place of seats.

        `clean` is as in `AttentionPlan`.
        """
        network, hardware = self._network, self._network.hardware
        queries, device = replace(by_row, seat=self._seats[by_row.seat]), hardware.device
        arranged: tiles.InPlaceTiles | list[tiles.GatheredTiles]
        if self._in_place:
            if self._on_device is None:
                self._on_device = upload(self._slots.copy(), device)
            group = network.shape.heads // network.slot_shape[1]
            arranged = tiles.in_place(queries, self._on_device, group)
        else:
            most = hardware.scratch_bytes // network.slot_bytes
            arranged = [*tiles.gathered(queries, self._slots, most, hardware.key_multiple, device)]
        return AttentionPlan(
            self._cache,
            upload(self._slots[queries.seat, queries.position].astype(np.int64), device),
            arranged,
            None if clean is None else pad_rows(upload(clean, device)[:, None])[:, 0],
            self._in_double,
        )
