"""Attention that reads keys and values where they lie in the cache, through the table of slots.

One program takes one key head and a few consecutive queries of one sequence. It walks the keys in
blocks that start at fixed positions, and a block that a query cannot see adds exactly nothing.
"""

import triton
import triton.language as tl
from torch import Tensor

from causalcheck.engine.model.kernels import OPTIONS

FEWEST_LANES = 16
"""The least size of a side in `tl.dot`."""
NO_WINDOW = 2**30


def lanes(group: int) -> int:
    """A program's rows: a lane for each of its queries, and each head that shares its key head."""
    return max(FEWEST_LANES, int(triton.next_power_of_2(group)))


def settings(query: Tensor, key_heads: int, is_capped: bool) -> dict[str, int]:
    _, heads, width = query.shape
    return {
        "KEY_HEADS": key_heads,
        "GROUP": heads // key_heads,
        "WIDTH": width,
        "LANES": lanes(heads // key_heads),
        "COLUMNS": max(FEWEST_LANES, triton.next_power_of_2(width)),
        "KEYS": 64 // query.itemsize,
        "IS_CAPPED": is_capped,
        "num_warps": 4,
        "num_stages": 2,
        **OPTIONS,
    }


def attend(
    query: Tensor,  # [tokens, heads, width]
    cache: Tensor,  # [slots, key or value, key heads, width]
    tiles: Tensor,  # [tiles, places]: the token at each place; -1 where there is none
    positions: Tensor,  # [tokens]
    seats: Tensor,  # [tiles]: each one's row of `slots`
    slots: Tensor,  # [seats, positions]
    scale: float,
    cap: float | None,
    window: int | None,
) -> Tensor:
    query, key_heads = query.contiguous(), cache.shape[2]
    output = query.new_zeros(query.shape)
    attend_kernel[(len(tiles) * key_heads,)](
        *(query, cache, output, tiles, positions, seats, slots),
        *(tiles.shape[1], slots.shape[1], window or NO_WINDOW, float(scale), float(cap or 1)),
        **settings(query, key_heads, cap is not None),
    )
    return output


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Near zero the exponential form cancels, and a cap of 50 would magnify that."""
    square, decay = x * x, tl.exp(-2 * tl.abs(x))
    series = 1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    far = (1 - decay) / (1 + decay)
    return tl.where(square < 1 / 16, x * series, tl.where(x < 0, -far, far))


@triton.jit(do_not_specialize=["places", "longest", "window"])
def attend_kernel(
    queries: tl.tensor,
    cache: tl.tensor,
    output: tl.tensor,
    tiles: tl.tensor,
    positions: tl.tensor,
    seats: tl.tensor,
    slots: tl.tensor,
    places: tl.int32,
    longest: tl.int32,
    window: tl.int32,
    scale: tl.float32,
    cap: tl.float32,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    KEYS: tl.constexpr,
    IS_CAPPED: tl.constexpr,
) -> None:
    tile, head = tl.program_id(0) // KEY_HEADS, tl.program_id(0) % KEY_HEADS
    lane, column = tl.arange(0, LANES), tl.arange(0, COLUMNS)[None, :]
    token = tl.load(tiles + tile * places + lane // GROUP, mask=lane // GROUP < places, other=-1)
    position = tl.load(positions + token, mask=token >= 0, other=-1).to(tl.int32)
    own = (((token * KEY_HEADS + head) * GROUP + lane % GROUP) * WIDTH)[:, None] + column
    is_own = (token >= 0)[:, None] & (column < WIDTH)
    query = tl.load(queries + own, mask=is_own, other=0)

    last = tl.max(position)
    first = tl.maximum(tl.min(tl.where(token >= 0, position, last)) - window + 1, 0)
    row = slots + tl.load(seats + tile) * longest
    peak, total = tl.full([LANES], -float("inf"), tl.float32), tl.zeros([LANES], tl.float32)
    mixed = tl.zeros([LANES, COLUMNS], tl.float32)
    for start in range(first // KEYS * KEYS, last + 1, KEYS):
        at = start + tl.arange(0, KEYS)
        slot = tl.load(row + at, mask=at <= last, other=0).to(tl.int64)  # slot 0 holds zeros
        keys = cache + (slot[:, None] * 2 * KEY_HEADS + head) * WIDTH + column
        key = tl.load(keys, mask=column < WIDTH, other=0)
        value = tl.load(keys + KEY_HEADS * WIDTH, mask=column < WIDTH, other=0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if IS_CAPPED:
            scores = _tanh(scores / cap) * cap
        distance = position[:, None] - at[None, :]
        scores = tl.where((distance >= 0) & (distance < window), scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(new_peak == -float("inf"), 0, new_peak)
        weights, kept = tl.exp(scores - shift[:, None]), tl.exp(peak - shift)
        peak, total = new_peak, total * kept + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * kept[:, None], "ieee")
    mixed /= tl.where(token >= 0, total, 1)[:, None]
    tl.store(output + own, mixed.to(output.dtype.element_ty), mask=is_own)
