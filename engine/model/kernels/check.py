"""Tries the kernels on a device against PyTorch's own operations, before any result needs them."""

import warnings
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from causalcheck.engine.errors import first_line
from causalcheck.engine.model.attention import AttentionPlan, shared_attention
from causalcheck.engine.model.tiles import WIDEST_HEAD, Queries, gathered, in_place
from causalcheck.engine.model.transfer import upload

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""As a share of the largest value."""


@cache
def kernels_work(device: torch.device, dtype: torch.dtype) -> bool:
    try:
        problem = next(_problems(device, dtype), None)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton may be missing, or the C compiler that it calls
        problem = first_line(error)
    if problem:
        warnings.warn(
            f"The Triton kernels cannot be used on this GPU: {problem}. PyTorch's own run in "
            "their place, which is slower. Check that Triton and a C compiler are installed.",
            stacklevel=2,
        )
    return problem is None


@torch.inference_mode()
def _problems(device: torch.device, dtype: torch.dtype) -> Iterator[str]:
    from causalcheck.engine.model.kernels import norm, product

    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    def differ(ours: Tensor, stock: Tensor) -> bool:
        return not (ours - stock).abs().max() <= TOLERANCES[dtype] * stock.abs().max()

    heads = (random(1, count, 80, WIDEST_HEAD) for count in (4, 2, 2))
    if differ(*_attention_both_ways(*heads)):
        yield "their attention differs from PyTorch's"
    rows, weight = random(24, 512), random(48, 512)
    if differ(product.product(rows, weight, None), rows.double() @ weight.double().T):
        yield "their matrix product differs from PyTorch's"
    stock = functional.rms_norm(rows, [512], weight[0], 1e-6)
    if differ(norm.rms_norm(rows, weight[0], 1e-6, "before_rounding"), stock):
        yield "their norm differs from PyTorch's"


def _attention_both_ways(query: Tensor, key: Tensor, value: Tensor) -> Iterator[Tensor]:
    """Of one prompt whose slots lie in reverse, with a cap and a window."""
    device, (_, key_heads, count, width) = key.device, key.shape
    position, zeros = np.arange(count), np.zeros(count, int)
    slots = np.pad(count - position, (0, -count % 64))[None]
    queries, table = Queries(zeros, position, zeros, zeros > 0), upload(slots, device)
    for tiles in (
        in_place(queries, table.int(), query.shape[1] // key_heads),
        list(
            gathered(
                queries, slots.astype(np.int32), most_keys=count, key_multiple=64, device=device
            )
        ),
    ):
        cache = {0: key.new_zeros(count + 1, 2, key_heads, width)}
        plan, layer = AttentionPlan(cache, table[0, :count], tiles), SimpleNamespace(layer_idx=0)
        rules = {"scaling": width**-0.5, "softcap": 2.0}
        yield shared_attention(
            layer, query, key, value, None, plan=plan, sliding_window=40, **rules
        )[0]
