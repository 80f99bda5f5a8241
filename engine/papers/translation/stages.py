"""The two stages of discovery, on activations and on changes to the residual stream."""

import torch
from torch import Tensor

from causalcheck.engine.papers.translation.sections import DiscoveryRule


def often_active(activations: Tensor, rule: DiscoveryRule) -> dict[int, float]:
    """Stage 1 at one position, from [slots, features]: the mean activation of those it keeps.

    As in the published code, the mean is over the slots in which the feature is active.
    """
    active = (activations > 0).sum(0)
    mean = activations.sum(0) / active.clamp(min=1)
    share = active.double() / len(activations)
    passing = ((share > rule.active_share) & (mean > rule.mean_activation)).nonzero()[:, 0]
    kept = passing[mean[passing].argsort(descending=True, stable=True)[: rule.top]]
    return dict(zip(kept.tolist(), mean[kept].tolist(), strict=True))


def first_component(deltas: Tensor) -> float:
    """Stage 2, from [slots, width]: the share of the unit deltas along their main direction."""
    moved = deltas[deltas.any(-1)].double()
    if len(moved) < 2:
        return 0.0
    units = torch.nn.functional.normalize(moved)
    return float(torch.linalg.eigvalsh(units @ units.T)[-1] / len(units))
