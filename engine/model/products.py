"""Linear layers for the devices on which PyTorch's own are slow, or vary with the batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.packed import FEWEST_WEIGHTS, PackedLinear
from causalcheck.engine.model.weights import as_linear
from causalcheck.engine.padding import joined, pad_rows


def with_own_products(module: nn.Module, hardware: Hardware) -> nn.Module:
    """Replaces every linear layer in `module`, where the hardware calls for it."""
    if (linear := as_linear(module)) is None:
        for name, child in module.named_children():
            setattr(module, name, with_own_products(child, hardware))
        return module
    if hardware.packs_weights and linear.weight.numel() >= FEWEST_WEIGHTS:
        return PackedLinear(linear)
    if hardware.has_kernels:
        return KernelLinear(linear)
    return TiledLinear(linear, hardware.tile_rows) if hardware.tile_rows else linear


class KernelLinear(nn.Module):
    """A product by the GPU's kernel, which pads its rows to a block and no further."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        from causalcheck.engine.model.kernels import product

        if torch.is_grad_enabled():
            return functional.linear(inputs, self.weight, self.bias)
        outputs = product.product(inputs.flatten(0, -2), self.weight, self.bias)
        return outputs.view(*inputs.shape[:-1], -1)


class TiledLinear(nn.Module):
    """Products of one shape alone. cuBLAS picks its kernel, and so its rounding, by the shape."""

    def __init__(self, linear: nn.Linear, rows: int) -> None:
        super().__init__()
        self._linear, self._rows = linear, rows

    @property
    def weight(self) -> Tensor:
        return self._linear.weight

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        tiles = [self._linear(pad_rows(tile, self._rows)) for tile in rows.split(self._rows)]
        return joined(tiles, 0)[: len(rows)].reshape(*inputs.shape[:-1], -1)
