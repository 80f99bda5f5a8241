"""Random directions, as a control for a feature."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import Direction

SINK_NORM = 10
"""A state this many times the median's length is an attention sink's, and would decide alone."""
TOKENS_A_BLOCK = 4096


def random_directions(
    feature: Direction, states: Tensor, draws: int = 39, seed: int = 0
) -> list[Direction]:
    """Each reads the feature's own activation, and writes it along a direction of equal norm.

    The directions follow the covariance of `states`, [tokens, width]. A model hardly reads most
    other directions, so any direction that it does use would beat those.
    """
    return along(feature, like_states(states, draws, seed))


def like_states(states: Tensor, draws: int, seed: int) -> Tensor:
    """Unit vectors, [draws, width], from the normal distribution of that covariance."""
    norms = states.norm(dim=-1)
    states = states[norms <= SINK_NORM * norms.median()]
    if not (states != states[:1]).any():
        raise CausalcheckError(
            "Random directions follow the way in which the model's states vary, and here they "
            "are all the same. Use prompts that differ."
        )
    # In double precision, so that the order of the sums leaves no trace in the result.
    mean = states.mean(0, dtype=torch.float64)
    weights = torch.from_numpy(np.random.default_rng(seed).normal(size=(draws, len(states))))
    blocks = zip(weights.split(TOKENS_A_BLOCK, dim=1), states.split(TOKENS_A_BLOCK), strict=True)
    mixed = torch.stack([part @ (block - mean) for part, block in blocks]).sum(0)
    return torch.nn.functional.normalize(mixed).float()


def along(feature: Direction, units: Tensor) -> list[Direction]:
    return [
        replace(feature, write=unit * feature.write.norm(), name=f"random direction {number}")
        for number, unit in enumerate(units, start=1)
    ]
