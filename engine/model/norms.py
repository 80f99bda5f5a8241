"""RMS norms as one kernel, on a GPU. Layer norms already are."""

import torch
from torch import Tensor, nn

from causalcheck.engine.model.architecture import Gain


def with_fused_norms(module: nn.Module, gain: Gain) -> None:
    for name, child in module.named_children():
        if type(child).__name__.endswith("RMSNorm"):
            setattr(module, name, FusedNorm(child, gain))
        else:
            with_fused_norms(child, gain)


def epsilon_of(norm: nn.Module) -> float:
    return float(getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 0))


class FusedNorm(nn.Module):
    def __init__(self, norm: nn.Module, gain: Gain) -> None:
        super().__init__()
        self._norm, self._gain = norm, gain
        self.weight, self.eps = norm.get_parameter("weight"), epsilon_of(norm)

    def forward(self, inputs: Tensor) -> Tensor:
        from causalcheck.engine.model.kernels import norm

        if torch.is_grad_enabled():
            return self._norm.forward(inputs)  # type: ignore[no-any-return]
        rows = inputs.flatten(0, -2)
        return norm.rms_norm(rows, self.weight, self.eps, self._gain).view(inputs.shape)
