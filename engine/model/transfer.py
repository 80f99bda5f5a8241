"""From the host's bookkeeping to the device, without waiting for the work queued there."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return send(torch.from_numpy(np.ascontiguousarray(array)), device)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    is_leaving = tensor.is_cpu and device.type != "cpu"
    return tensor.pin_memory().to(device, non_blocking=True) if is_leaving else tensor.to(device)


def take(tensor: Tensor, indices: Indices) -> Tensor:
    return tensor.index_select(0, upload(indices, tensor.device))
