"""RMS norm in one pass, a program for each row. Transformers' own takes seven passes."""

import triton
import triton.language as tl
from torch import Tensor

from causalcheck.engine.model.architecture import Gain
from causalcheck.engine.model.kernels import OPTIONS


def settings(width: int, gain: Gain) -> dict[str, int | str]:
    columns = triton.next_power_of_2(width)
    warps = min(8, max(1, columns // 512))
    return {"WIDTH": width, "COLUMNS": columns, "GAIN": gain, "num_warps": warps, **OPTIONS}


def rms_norm(rows: Tensor, weight: Tensor, epsilon: float, gain: Gain) -> Tensor:
    output = rows.new_empty(rows.shape)
    norm_kernel[(len(rows),)](
        rows.contiguous(), weight, output, epsilon, **settings(rows.shape[1], gain)
    )
    return output


@triton.jit
def norm_kernel(
    inputs: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    epsilon: tl.float32,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    GAIN: tl.constexpr,
) -> None:
    column = tl.arange(0, COLUMNS)
    own = tl.program_id(0).to(tl.int64) * WIDTH + column
    values = tl.load(inputs + own, mask=column < WIDTH, other=0).to(tl.float32)
    gains = tl.load(weight + column, mask=column < WIDTH, other=0).to(tl.float32)
    values *= tl.rsqrt(tl.sum(values * values) / WIDTH + epsilon)
    if GAIN == "after_rounding":
        values = values.to(output.dtype.element_ty).to(tl.float32)
    if GAIN == "plus_one":
        gains += 1
    tl.store(output + own, (values * gains).to(output.dtype.element_ty), mask=column < WIDTH)
