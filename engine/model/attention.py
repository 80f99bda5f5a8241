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
    with sdpa_kernel(WITHOUT_CUDNN):
        for some in tiles:
            copied = cache.index_select(0, some.keys.flatten()).unflatten(0, some.keys.shape)
            keys, values = copied.permute(2, 0, 3, 1, 4)
            queries = query[some.queries].transpose(1, 2)  # [tiles, kv heads, size, group, width]
            given = [queries.flatten(2, 3), keys, values, some.mask(query, sliding_window)]
            given = [each.double() for each in given] if plan.in_double else given
            attended = _attend(*given, scale=scaling, softcap=softcap).to(query)
            output[some.queries] = attended.reshape(queries.shape).transpose(1, 2)
    return output[None, :-1].flatten(2, 3), None


def _attend(*given: Tensor, scale: float, softcap: float | None) -> Tensor:
    query, key, value, mask = given
    if softcap is None:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    # The fused kernel has no cap.
    scores = mask.add((query @ key.mT * scale / softcap).tanh(), alpha=softcap)
    return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
