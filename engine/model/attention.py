"""Attention over shared keys and values, plugged into Transformers' layers.

A token's result depends on its own sequence alone. Its place in a tile and the padded number of
its keys follow from its position, so the kernels see the same shapes in any batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.transfer import upload

PROMPT_TILE = 32
FIRST_TILES = 8
"""The size of those in a prompt's first PROMPT_TILE positions: many prompts end there."""
EMPTY = 0
"""The slot of zeros that stands for every position not reached yet."""


@dataclass(frozen=True)
class Tiles:
    """Runs of queries that have one shape, each run with the keys of one sequence."""

    queries: Tensor  # [tiles, size]: the token at each place; -1 where there is none
    positions: Tensor  # [tiles, size]
    keys: Tensor  # [tiles, width]: the cache slot of each position
    _masks: dict[int | None, Tensor] = field(default_factory=dict, init=False)

    def mask(self, query: Tensor, window: int | None) -> Tensor:
        """To add to the scores: [tiles, 1, size * group, width]. Made once for all layers."""
        if window not in self._masks:
            positions = self.positions.repeat_interleave(query.shape[2], dim=1)[:, None, :, None]
            distance = positions - torch.arange(self.keys.shape[1], device=query.device)
            hidden = (distance < 0) | (distance >= (window or self.keys.shape[1]))
            self._masks[window] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def arrange(
    row: Indices,
    position: Indices,
    phase: Indices,
    generated: NDArray[np.bool_],
    slots: NDArray[np.int32],
    most_keys: int,
    hardware: Hardware,
) -> Iterator[Tiles]:
    """Groups a step's tokens into tiles. `slots` is [rows, positions].

    A mask does not hide NaN. So a tile holds one phase and no key past its last query, or one
    arm's overflow would spread to the earlier tokens that it shares with other arms.
    """
    phases = phase.max() + 1
    sizes = np.select([generated, position < PROMPT_TILE], [1, FIRST_TILES], PROMPT_TILE)
    for size in np.unique(sizes):
        tokens = np.flatnonzero(sizes == size)
        place = position[tokens] % size
        ids, tile = np.unique(
            (row * phases + phase)[tokens] * slots.shape[1] + position[tokens] - place,
            return_inverse=True,
        )
        tile_row, start = ids // slots.shape[1] // phases, ids % slots.shape[1]
        queries = np.full((len(ids), size), -1)
        queries[tile, place] = tokens
        positions = start[:, None] + np.arange(size)
        last = np.where(queries >= 0, positions, 0).max(axis=1, keepdims=True)
        widths = -(-(start + size) // hardware.key_multiple) * hardware.key_multiple
        for width in np.unique(widths):
            alike = np.flatnonzero(widths == width)
            per_chunk = max(1, most_keys // width)
            for chunk in np.array_split(alike, -(-len(alike) // per_chunk)):
                reached = np.arange(width) <= last[chunk]
                keys = np.where(reached, slots[tile_row[chunk], :width], EMPTY)
                arrays = queries[chunk], positions[chunk], keys
                yield Tiles(*(upload(array, hardware.device) for array in arrays))


@dataclass(frozen=True)
class AttentionPlan:
    """One step's attention, for every layer of a stage."""

    cache: dict[int, Tensor]  # by layer: [slots, key or value, kv heads, head width]
    written: Tensor  # [tokens]: the slot of each new token
    tiles: list[Tiles]
    clean: Tensor | None = None
    """For frozen attention, the token whose query and key each token borrows."""
    in_double: bool = False
    """Whether to attend in fp64."""


def shared_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    plan: AttentionPlan,
    scaling: float,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Transformers' attention interface, for tensors of [1, heads, tokens, head width]."""
    if plan.clean is not None:
        query, key = (tensor.detach()[:, :, plan.clean] for tensor in (query, key))
    cache = plan.cache[module.layer_idx]
    new = torch.stack((key[0].transpose(0, 1), value[0].transpose(0, 1)), dim=1)
    cache.index_copy_(0, plan.written, new[: len(plan.written)])

    # Query heads that share a key head attend together: [tokens, kv heads, group, head width].
    query = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
    output = query.new_zeros(len(query) + 1, *query.shape[1:])  # the last row takes empty places
    for tiles in plan.tiles:
        gathered = cache.index_select(0, tiles.keys.flatten()).unflatten(0, tiles.keys.shape)
        keys, values = gathered.permute(2, 0, 3, 1, 4)
        queries = query[tiles.queries].transpose(1, 2)  # [tiles, kv heads, size, group, head width]
        mask = tiles.mask(query, sliding_window)
        if plan.in_double:
            queries, keys, values, mask = (each.double() for each in (queries, keys, values, mask))
        attended = _attend(queries.flatten(2, 3), keys, values, mask, scaling, softcap).to(query)
        output[tiles.queries] = attended.reshape(queries.shape).transpose(1, 2)
    return output[None, :-1].flatten(2, 3), None


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    if softcap is None:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    # The fused kernel has no cap.
    scores = mask.add((query @ key.mT * scale / softcap).tanh(), alpha=softcap)
    return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
