"""Draws tokens by the Gumbel-max rule: the likeliest token once noise is added to every logit.

Under one noise, similar distributions mostly give the same token, so arms stay paired.
"""

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.moves import distinct
from causalcheck.engine.model.sampling import Sampling
from causalcheck.engine.model.transfer import take, upload

# SplitMix64's, as signed numbers.
STRIDE = 0x9E3779B97F4A7C15 - 2**64
MIXING = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
WHOLE_WEIGHT = 2.0**40
"""That of a row's likeliest token, as an integer. A vocabulary's sum of them fits in 63 bits."""


def gumbel_noise(keys: Indices, positions: Indices, size: int, device: torch.device) -> Tensor:
    """[keys, size]. A hash of the key, position and token, so no generator's state is involved."""
    counters = upload(positions * size, device)[:, None] + torch.arange(size, device=device)
    bits = counters.mul_(STRIDE).add_(upload(keys, device)[:, None])
    for shift, factor in MIXING:
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    # Large noise comes from uniforms near 0, where floats are dense, so rare tokens get their due.
    uniform = bits.float().abs_().mul_(2.0**-63).clamp_(2.0**-64, 1 - 2.0**-24)
    return uniform.neg_().log1p_().neg_().log_().neg_()


def draw(logits: Tensor, keys: Indices, positions: Indices, sampling: Sampling) -> Tensor:
    """A token for each row of `logits`, with the noise of that row's key and position."""
    first, which = distinct(np.unique(keys, return_inverse=True)[1], positions)
    noise = gumbel_noise(keys[first], positions[first], logits.shape[1], logits.device)
    noisy = take(noise.mul_(sampling.temperature), which).add_(logits)
    return noisy.max(-1).indices if sampling.top_p == 1 else _in_nucleus(logits, noisy, sampling)


def _in_nucleus(logits: Tensor, noisy: Tensor, sampling: Sampling) -> Tensor:
    """Each row's best token among those that top-p allows, with no sort of the vocabulary.

    A winner outside the nucleus is struck out with every token that is no likelier, and the best
    of the rest is tried. Most rows need one try.
    """
    relative = (logits - logits.amax(-1, keepdim=True)).div_(sampling.temperature)
    # Integers have one sum in any order, and so in any batch.
    weights = relative.exp_().mul_(WHOLE_WEIGHT).nan_to_num_(0).long()
    limits = weights.sum(-1).double() * sampling.top_p
    tokens = noisy.max(-1).indices
    rows = torch.arange(len(tokens), device=tokens.device)
    while len(rows):
        likelier = logits > logits.gather(1, tokens[rows, None])
        above = (weights * likelier).sum(-1)
        outside = ((above >= limits) & (above > 0)).nonzero()[:, 0]
        rows, logits, weights, limits = (each[outside] for each in (rows, logits, weights, limits))
        noisy = noisy[outside].masked_fill_(~likelier[outside], -torch.inf)
        tokens[rows] = noisy.max(-1).indices
    return tokens
