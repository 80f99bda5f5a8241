"""Groups a step's tokens into tiles: runs of queries that attend over one sequence together.

A token's place in its tile, and the padded number of its keys, follow from its position alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.transfer import upload

PROMPT_TILE = 32
FIRST_TILES = 8
"""The size of those in a prompt's first PROMPT_TILE positions: many prompts end there."""
EMPTY = 0
"""The slot of zeros that stands for every position not reached yet."""
WIDEST_HEAD = 256
"""That the GPU's kernel takes."""


@dataclass(frozen=True)
class Queries:
    """For each token that attends in a step."""

    seat: Indices
    """Its sequence's row in the table of slots."""
    position: Indices
    phase: Indices
    generated: NDArray[np.bool_]

    def tiled(self, tokens: Indices, size: int) -> tuple[Indices, Indices, Indices]:
        """The token at each place of each tile, or -1; each tile's seat; and its first position.

        A mask does not hide NaN. So a tile holds one phase and no key past its last query, or one
        arm's overflow would spread to the earlier tokens that it shares with other arms.
        """
        seat, position, phase = self.seat[tokens], self.position[tokens], self.phase[tokens]
        place = position % size
        ids = (seat * (phase.max() + 1) + phase) * (position.max() + 1) + position - place
        _, first, tile = np.unique(ids, return_index=True, return_inverse=True)
        places = np.full((len(first), size), -1)
        places[tile, place] = tokens
        return places, seat[first], (position - place)[first]


@dataclass(frozen=True)
class GatheredTiles:
    """Tiles of one shape, whose keys are copied side by side for PyTorch's attention."""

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


@dataclass(frozen=True)
class InPlaceTiles:
    """All of a step's tiles, for the GPU's kernel, which takes these in this order."""

    queries: Tensor
    positions: Tensor
    seats: Tensor
    slots: Tensor


def gathered(
    queries: Queries,
    slots: NDArray[np.int32],
    most_keys: int,
    key_multiple: int,
    device: torch.device,
) -> Iterator[GatheredTiles]:
    """`slots` is [seats, positions]."""
    early = queries.position < PROMPT_TILE
    sizes = np.select([queries.generated, early], [1, FIRST_TILES], PROMPT_TILE)
    for size in np.unique(sizes):
        places, seat, start = queries.tiled(np.flatnonzero(sizes == size), size)
        positions = start[:, None] + np.arange(size)
        last = np.where(places >= 0, positions, 0).max(axis=1, keepdims=True)
        widths = -(-(start + size) // key_multiple) * key_multiple
        for width in np.unique(widths):
            alike = np.flatnonzero(widths == width)
            per_chunk = max(1, most_keys // width)
            for chunk in np.array_split(alike, -(-len(alike) // per_chunk)):
                keys = np.where(np.arange(width) <= last[chunk], slots[seat[chunk], :width], EMPTY)
                arrays = places[chunk], positions[chunk], keys
                yield GatheredTiles(*(upload(array, device) for array in arrays))


def in_place(queries: Queries, slots: Tensor, group: int) -> InPlaceTiles:
    """`group` query heads share each key head."""
    from causalcheck.engine.model.kernels.attention import lanes

    size = 1 if queries.generated.all() else lanes(group) // group
    places, seat, _ = queries.tiled(np.arange(len(queries.seat)), size)
    tensors = [upload(array, slots.device) for array in (places, queries.position, seat)]
    return InPlaceTiles(tensors[0], tensors[1], tensors[2], slots)
