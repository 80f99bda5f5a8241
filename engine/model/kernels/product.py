"""A linear layer that sums each output in one order, for any number of rows.

cuBLAS splits that sum between programs when there are few rows, and so rounds it by the batch.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from causalcheck.engine.model.kernels import OPTIONS


class Block(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int


SMALL_BLOCKS = Block(64, 64, 4, 4), Block(32, 64, 4, 4), Block(16, 32, 2, 4)
HALF_BLOCKS = Block(128, 256, 8, 3), Block(128, 128, 4, 3), *SMALL_BLOCKS
FULL_BLOCKS = Block(128, 128, 8, 3), *SMALL_BLOCKS
"""For half and full precision, from the fastest to the one that spreads a few rows most widely."""
DEPTH_BYTES = 128
"""Of a row, in each turn of the sum."""
BAND = 8
"""Blocks of rows that take the columns together, so that both stay in the L2 cache."""
PRECISION = "ieee"


def fitting_blocks(device: torch.device, dtype: torch.dtype) -> list[Block]:
    room = torch.cuda.get_device_properties(device).shared_memory_per_block_optin
    return [
        block
        for block in (HALF_BLOCKS if dtype.itemsize == 2 else FULL_BLOCKS)
        if (block.rows + block.columns) * DEPTH_BYTES * block.stages <= room
    ]


@cache
def blocks(device: torch.device, dtype: torch.dtype) -> tuple[list[Block], int]:
    """Those that give the first one's bits on this device, and its number of multiprocessors."""
    trial = torch.randn(512, 2048, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    found = {block: product(trial, trial, None, block) for block in fitting_blocks(device, dtype)}
    alike = [block for block, each in found.items() if each.equal(next(iter(found.values())))]
    return alike, torch.cuda.get_device_properties(device).multi_processor_count


def block_for(inputs: Tensor, weight: Tensor) -> Block:
    """The largest that keeps most multiprocessors busy, and is mostly filled with rows."""
    usable, processors = blocks(inputs.device, inputs.dtype)
    rows, columns = len(inputs), len(weight)
    for block in usable:
        is_filled = -rows % block.rows <= rows // 7
        if is_filled and _programs(block, rows, columns) > processors * 3 // 4:
            return block
    return usable[-1]


def settings(block: Block, itemsize: int, depth: int) -> dict[str, int | str]:
    return {
        "DEPTH": depth,
        "ROWS": block.rows,
        "COLUMNS": block.columns,
        "TURN": DEPTH_BYTES // itemsize,
        "BAND": BAND,
        "PRECISION": PRECISION,
        "num_warps": block.warps,
        "num_stages": block.stages,
        **OPTIONS,
    }


def product(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, block: Block | None = None
) -> Tensor:
    """`inputs @ weight.T + bias`, for [rows, depth] and a contiguous [columns, depth]."""
    block, (rows, depth), columns = block or block_for(inputs, weight), inputs.shape, len(weight)
    output = inputs.new_empty(rows, columns)
    product_kernel[(_programs(block, rows, columns),)](
        *(inputs.contiguous(), weight, bias, output, rows, columns),
        **settings(block, inputs.itemsize, depth),
    )
    return output


def _programs(block: Block, rows: int, columns: int) -> int:
    return -(-rows // block.rows) * -(-columns // block.columns)


@triton.jit(do_not_specialize=["rows"])
def product_kernel(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    rows: tl.int32,
    columns: tl.int32,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TURN: tl.constexpr,
    BAND: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    in_band = BAND * tl.cdiv(columns, COLUMNS)
    top, place = tl.program_id(0) // in_band * BAND, tl.program_id(0) % in_band
    height = tl.minimum(tl.cdiv(rows, ROWS) - top, BAND)
    row = (top + place % height) * ROWS + tl.arange(0, ROWS)
    column, along = place // height * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, TURN)
    # Past an edge a block reads the first rows again, and stores nothing.
    left = inputs + (row % rows).to(tl.int64)[:, None] * DEPTH + along[None, :]
    right = weight + (column % columns).to(tl.int64)[None, :] * DEPTH + along[:, None]
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, DEPTH, TURN):
        if DEPTH % TURN == 0:
            given, weights = tl.load(left), tl.load(right)
        else:
            given = tl.load(left, mask=along[None, :] < DEPTH - start, other=0)
            weights = tl.load(right, mask=along[:, None] < DEPTH - start, other=0)
        total = tl.dot(given, weights, total, PRECISION)
        left += TURN
        right += TURN
    if bias is not None:
        total += tl.load(bias + column % columns).to(tl.float32)[None, :]
    tl.store(
        output + row.to(tl.int64)[:, None] * columns + column[None, :],
        total.to(output.dtype.element_ty),
        mask=(row < rows)[:, None] & (column < columns)[None, :],
    )
