"""Attention over shared keys and values, plugged into Transformers' layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from causalcheck.engine.model.tiles import GatheredTiles, InPlaceTiles

WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN builds a plan for each new shape, and most steps have one."""


@dataclass(frozen=True)
class AttentionPlan:
    """One step's attention, for every layer of a stage."""

    cache: dict[int, Tensor]  # by layer: [slots, key or value, kv heads, head width]
    written: Tensor  # [tokens]: the slot of each new token
    tiles: list[GatheredTiles] | InPlaceTiles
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
    cache, query = plan.cache[module.layer_idx], query[0].transpose(0, 1)
    new = torch.stack((key[0].transpose(0, 1), value[0].transpose(0, 1)), dim=1)
    cache.index_copy_(0, plan.written, new[: len(plan.written)])

    if isinstance(tiles := plan.tiles, InPlaceTiles):
        from causalcheck.engine.model.kernels import attention

        where = tiles.queries, tiles.positions, tiles.seats, tiles.slots
        return attention.attend(query, cache, *where, scaling, softcap, sliding_window)[None], None

    # Query heads that share a key head attend together: [tokens, kv heads, group, head width].
    query = query.unflatten(1, (key.shape[1], -1))
    output = query.new_zeros(len(query) + 1, *query.shape[1:])  # the last row takes empty places
    for some in tiles:
        queries = query[some.queries].transpose(1, 2)  # [tiles, kv heads, size, group, width]
        attend = _attend_singly if some.are_generated and not plan.in_double else _attend_copied
        given = queries.flatten(2, 3).double() if plan.in_double else queries.flatten(2, 3)
        attended = attend(given, cache, some, some.mask(query, sliding_window), scaling, softcap)
        output[some.queries] = attended.to(query).reshape(queries.shape).transpose(1, 2)
    return output[None, :-1].flatten(2, 3), None


def _attend_copied(
    query: Tensor,
    cache: Tensor,
    tiles: GatheredTiles,
    mask: Tensor,
    scale: float,
    cap: float | None,
) -> Tensor:
    copied = cache.index_select(0, tiles.keys.flatten()).unflatten(0, tiles.keys.shape)
    (key, value), mask = copied.to(query.dtype).permute(2, 0, 3, 1, 4), mask.to(query.dtype)
    if cap is not None:  # the fused kernel has none
        return _weights(query, key, mask, scale, cap).to(value.dtype).matmul(value)
    with sdpa_kernel(WITHOUT_CUDNN):
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)


def _attend_singly(
    query: Tensor,
    cache: Tensor,
    tiles: GatheredTiles,
    mask: Tensor,
    scale: float,
    cap: float | None,
) -> Tensor:
    """With one query a tile, a copy of the values would cost more than their sum."""
    vectors = cache.flatten(0, 2)
    keys, values = tiles.vectors(*query.shape[1:3])
    key = vectors.index_select(0, keys.flatten()).unflatten(0, keys.shape)
    weights = _weights(query.float(), key.float(), mask, scale, cap).to(cache.dtype).flatten(0, 2)
    return functional.embedding_bag(values, vectors, mode="sum", per_sample_weights=weights)


def _weights(query: Tensor, key: Tensor, mask: Tensor, scale: float, cap: float | None) -> Tensor:
    scores = query @ key.mT * scale
    scores = scores if cap is None else (scores / cap).tanh() * cap
    return (scores + mask).softmax(-1, dtype=torch.float32)
