"""A CPU's fp32 products, as oneDNN's pointwise convolution on weights that stay packed.

BLAS packs the weights again in every call, which is most of its time on a few dozen rows. oneDNN
picks the packing by the number of rows, so a product is padded or cut to a size that fits it.
"""

import ctypes
import math
from functools import cache, cached_property, lru_cache
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from causalcheck.engine.padding import ROW_MULTIPLE, joined, pad_rows

FEWEST_WEIGHTS = 100_000
"""A smaller product takes less time than a call to oneDNN."""
MOST_OUTPUTS = 10240
"""A vocabulary is cut into blocks, since each size is tried on a matrix of the block's shape."""
FIRST_ROWS = 192
NARROW = 0
"""Stands for a packing of under 16 outputs side by side, which is up to three times as slow."""
CALL_ROWS, PACKING_ROWS = 16, 256
"""What one more call costs, and what packing anew does, as rows of a product."""
POINTWISE = [0, 0], [1, 1], [1, 1], 1
"""A convolution's padding, stride, dilation and groups."""


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._bias = linear.bias
        self._blocks = list(map(_PackedBlock, linear.weight.split(MOST_OUTPUTS)))

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return functional.linear(inputs, self.weight, self._bias)
        rows = inputs.flatten(0, -2)
        outputs = joined([block.times(rows) for block in self._blocks], 1)
        outputs = outputs if self._bias is None else outputs.add_(self._bias)
        return outputs.reshape(*inputs.shape[:-1], -1)

    @cached_property
    def weight(self) -> Tensor:
        with torch.inference_mode(False):
            return torch.cat([block.unpacked() for block in self._blocks])


class _PackedBlock:
    """It is packed anew once padding and cutting have cost as much as that does."""

    def __init__(self, weight: Tensor) -> None:
        self._shape = weight.shape
        self._pack(weight, self._usable(FIRST_ROWS) or FIRST_ROWS)

    def times(self, rows: Tensor) -> Tensor:
        size = self._size_for(len(rows))
        tiles = [_convolved(pad_rows(t, size), self._packed)[: len(t)] for t in rows.split(size)]
        return joined(tiles, 0)

    def unpacked(self) -> Tensor:
        return self._packed.to_dense().flatten(1)

    def _pack(self, weight: Tensor, rows: int) -> None:
        self._packed, self._rows, self._threads = (
            _packed(weight, rows),
            rows,
            torch.get_num_threads(),
        )
        self._wasted = 0

    def _size_for(self, count: int) -> int:
        def waste(size: int) -> int:
            return -count % size // ROW_MULTIPLE * ROW_MULTIPLE + CALL_ROWS * ((count - 1) // size)

        if self._threads != torch.get_num_threads():
            self._pack(self.unpacked(), self._usable(count) or FIRST_ROWS)
        size = self._usable(count, _layout(self._shape, self._rows, self._threads)) or self._rows
        self._wasted += waste(size)
        if self._wasted > PACKING_ROWS:
            self._wasted = 0
            if (better := self._usable(count)) and waste(better) < waste(size):
                self._pack(self.unpacked(), size := better)
        return size

    def _usable(self, count: int, layout: int | None = None) -> int | None:
        """A size that takes those rows in a few calls and with little padding."""
        shape, threads = self._shape, torch.get_num_threads()
        for calls, more in product((1, 2, 3), range(4)):
            size = (math.ceil(count / calls / ROW_MULTIPLE) + more) * ROW_MULTIPLE
            own = _layout(shape, size, threads)
            if own != NARROW and layout in (None, own) and _rounds_alike(shape, size, threads):
                return size
        return None


@cache
def _layout(shape: torch.Size, rows: int, threads: int) -> int:
    """A hash of how the packing starts, since oneDNN's own description of it has stray bytes."""
    packed = _packed(weight := _random(shape), rows)
    start = ctypes.string_at(torch.ops.mkldnn.data_ptr(packed), min(2**16, packed.numel()))
    return hash(start) if start.startswith(weight[:16, 0].numpy().tobytes()) else NARROW


def _rounds_alike(shape: torch.Size, rows: int, threads: int) -> bool:
    """Whether that many rows get the bits that they would in any other size that is used."""
    return _trial(shape, rows, threads) == _trial(shape, FIRST_ROWS, threads)


@cache
def _trial(shape: torch.Size, rows: int, threads: int) -> int:
    weight = _random(shape)
    outputs = _convolved(weight[:1].repeat(rows, 1), _packed(weight, rows))
    return hash(outputs[[0, -1]].numpy().tobytes())


@lru_cache(8)
def _random(shape: torch.Size) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).sub_(0.5)


def _packed(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
        weight[:, :, None, None], *POINTWISE, [1, weight.shape[1], 1, rows]
    )
    return packed


def _convolved(rows: Tensor, packed: Tensor) -> Tensor:
    image = rows[None, None].permute(0, 3, 1, 2)  # a row is a pixel, channels last
    convolved: Tensor = torch.ops.mkldnn._convolution_pointwise(
        image, packed, None, *POINTWISE, "none", [], ""
    )
    return convolved[0, :, 0].T
