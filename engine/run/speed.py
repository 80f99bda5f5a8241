"""How fast this device multiplies matrices, measured in a fraction of a second."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch

from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.products import with_own_products

WIDTH, TIMINGS = 4096, 5
"""A square matrix of that width is too large for a processor's cache, as a model's weights are."""


@dataclass(frozen=True)
class Speed:
    """Each is a number a second."""

    operations: float
    """Floating-point operations on a full batch, in the run's dtype."""
    weights: float
    """That it reads, for a batch of a few rows."""
    fp32_operations: float
    host_operations: float
    """The CPU's, in fp32."""

    @classmethod
    def of(cls, hardware: Hardware) -> Self:
        others = Hardware(hardware.device, torch.float32), Hardware.choose("cpu", "float32")
        return cls(*_measured(hardware), *(_measured(each)[0] for each in others))


@cache
@torch.inference_mode()
def _measured(hardware: Hardware) -> tuple[float, float]:
    """With the engine's own products."""
    where = {"device": hardware.device, "dtype": hardware.dtype}
    linear = torch.nn.utils.skip_init(torch.nn.Linear, WIDTH, WIDTH, bias=False, **where)
    linear.weight.fill_(0.01)
    product = with_own_products(linear, hardware)

    def fastest(rows: int) -> float:
        inputs, times = linear.weight.new_ones(rows, WIDTH), []
        for _ in range(1 + TIMINGS):  # the first call prepares its kernel
            start = time.perf_counter()
            product(inputs)[0, 0].item()  # which waits for a GPU
            times.append(time.perf_counter() - start)
        return min(times)

    rows = 2048 if hardware.is_gpu else 96
    return 2 * rows * WIDTH**2 / fastest(rows), WIDTH**2 / fastest(8)
