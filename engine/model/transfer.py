"""From the host's bookkeeping to the device, without waiting for the work queued there."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def take(tensor: Tensor, indices: Indices) -> Tensor:
    return tensor.index_select(0, upload(indices, tensor.device))
