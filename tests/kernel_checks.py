"""The Triton kernels against plain PyTorch. `test_gpu.py` runs this in a process of its own.

With a GPU they run on it. Without one they run under Triton's interpreter, which must be chosen
before Triton is imported.
"""

import numpy as np
import pytest
import torch
import transformers

from causalcheck.engine.model.architecture import ARCHITECTURES
from causalcheck.engine.model.kernels import attention, product
from causalcheck.engine.model.norms import FusedNorm
from causalcheck.engine.model.tiles import Queries, in_place

from oracle import DEVICE, attention_by_token

ON_GPU = DEVICE == "cuda"
DTYPES = [torch.float32, *([torch.bfloat16, torch.float16] if ON_GPU else [])]
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 3e-2, torch.float16: 4e-3}
# Heads, key heads, head width, cap and window, with each family's grouping and width.
KINDS = {
    "gpt2": (2, 2, 64, None, None),
    "gpt_neox": (1, 1, 80, None, None),
    "llama": (3, 1, 64, None, None),
    "gemma2": (4, 2, 256, 50.0, 24),
    "gemma2_saturated": (2, 1, 256, 2.0, None),
    "gemma3": (2, 1, 256, None, 24),
    "mistral": (4, 1, 128, None, 7),
    "olmo2": (1, 1, 128, None, None),
    "phi3": (1, 1, 96, None, 33),
    "qwen2": (7, 1, 64, None, 24),
    "qwen3": (2, 1, 128, None, None),
    "many_heads_a_key": (20, 1, 8, None, None),
}


def random(*shape, dtype, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_attention_is_pytorchs_and_keeps_its_bits_in_any_batch(kind, dtype):
    heads, key_heads, width, cap, window = KINDS[kind]
    slots = np.random.default_rng(0).permutation(np.arange(1, 3 * 50 + 1)).reshape(3, 50)
    slots[1, :20] = slots[0, :20]
    table = torch.tensor(slots, dtype=torch.int32, device=DEVICE)
    cache = random(151, 2, key_heads, width, dtype=dtype)
    cache[0] = 0
    cache[slots[2, 10:]] = torch.nan  # slots that the last sequence has not reached
    seat = np.array([0, 1, 1, 1, 1, 2, 2, 2])
    position = np.array([49, 30, 31, 32, 33, 0, 1, 9])
    query, rules = random(len(seat), heads, width, dtype=dtype, seed=1), (width**-0.5, cap, window)

    def attend(tokens, generated):
        flags = np.full(len(tokens), generated)
        queries = Queries(seat[tokens], position[tokens], np.zeros(len(tokens), int), flags)
        tiles = in_place(queries, table, heads // key_heads)
        where = tiles.queries, tiles.positions, tiles.seats, tiles.slots
        return attention.attend(query[tokens], cache, *where, *rules)

    together = attend(np.arange(len(seat)), False)
    expected = attention_by_token(query, cache, table[seat], position, *rules)
    torch.testing.assert_close(together, expected, atol=TOLERANCE[dtype], rtol=0)
    # A generated token takes another lane, which the interpreter's NumPy may round in another way.
    for generated in {False, ON_GPU}:
        assert torch.equal(attend(np.array([3]), generated)[0], together[3])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 40, 70), (130, 128, 33), (600, 24, 8)])
def test_products_are_pytorchs_in_every_block(rows, depth, columns, dtype):
    inputs, bias = random(rows, depth, dtype=dtype), random(columns, dtype=dtype, seed=2)
    weight = random(columns, depth, dtype=dtype, seed=1) / depth**0.5
    expected = (inputs.double() @ weight.double().T + bias.double()).to(dtype)
    blocks = product.blocks(inputs.device, dtype)[0] if ON_GPU else product.FULL_BLOCKS
    found = [product.product(inputs, weight, bias, block) for block in blocks]
    for each in found:
        torch.testing.assert_close(each, expected, atol=TOLERANCE[dtype], rtol=0)
        assert torch.equal(each, found[0]) or not ON_GPU  # the interpreter's sums are NumPy's


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "family", sorted(ARCHITECTURES.keys() - {"gpt2", "gpt_neox", "gemma3_text"})
)
def test_norms_are_each_familys_own(family, dtype):
    modeling = getattr(getattr(transformers.models, family), f"modeling_{family}")
    own = getattr(modeling, f"{family.capitalize()}RMSNorm")(72).to(DEVICE, dtype)
    own.weight.data += random(72, dtype=dtype) / 4
    inputs = random(1, 3, 5, 72, dtype=dtype, seed=1).transpose(1, 2)
    with torch.no_grad():
        ours, theirs = FusedNorm(own, ARCHITECTURES[family].gain)(inputs), own(inputs)
    torch.testing.assert_close(ours, theirs)
    assert dtype == torch.float32 or (ours != theirs).float().mean() < 0.01, "it rounds elsewhere"
