"""A CPU's fp32 products, as oneDNN's pointwise convolution on weights that stay packed.

BLAS packs the weights again in every call, which is most of its time on a few dozen rows. oneDNN
picks the packing by the number of rows, so a product is padded or cut to a size that fits it.
"""

import ctypes
from functools import cache, cached_property, lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from causalcheck.engine.padding import ROW_MULTIPLE, joined, pad_rows

FEWEST_WEIGHTS = 100_000
"""A smaller product takes less time than a call to oneDNN."""
MOST_OUTPUTS = 10240
"""A vocabulary is cut into blocks, since each size is tried on a matrix of the block's shape."""
FIRST_ROWS = 192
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
        outputs = joined([block.product(rows) for block in self._blocks], 1)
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
        self._pack(weight, FIRST_ROWS)

    def product(self, rows: Tensor) -> Tensor:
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
        shape, threads, least = self._shape, torch.get_num_threads(), count + -count % ROW_MULTIPLE
        if threads != self._threads:
            self._pack(self.unpacked(), FIRST_ROWS)
        own = _layout(shape, self._rows, threads)
        near = range(least, least + 4 * ROW_MULTIPLE, ROW_MULTIPLE)
        fitting = (n for n in near if _layout(shape, n, threads) == own)
        size = next((n for n in fitting if _rounds_alike(shape, n, threads)), self._rows)
        self._wasted += -least % size + CALL_ROWS * ((least - 1) // size)
        if self._wasted > PACKING_ROWS and _rounds_alike(shape, least, threads):
            self._pack(self.unpacked(), size := least)
        return size


@cache
def _layout(shape: torch.Size, rows: int, threads: int) -> int:
    """A hash of how the packing starts. oneDNN's own description of it has stray bytes."""
    packed = _packed(_random(shape), rows)
    return hash(ctypes.string_at(torch.ops.mkldnn.data_ptr(packed), min(2**16, packed.numel())))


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
