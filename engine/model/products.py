"""Linear layers for the devices on which PyTorch's own are slow, or vary with the batch."""

from functools import cache, cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.weights import as_linear
from causalcheck.engine.padding import pad_rows

USUAL_ROWS, ROW_STEP = 96, 8
FEWEST_WEIGHTS = 100_000
"""A smaller product takes less time than a call to oneDNN."""
MOST_OUTPUTS = 10240
"""A vocabulary is cut into blocks, since `_layout` has to pack a matrix of the block's shape."""
POINTWISE = [0, 0], [1, 1], [1, 1], 1
"""A convolution's padding, stride, dilation and groups."""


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
        return _joined(tiles, 0)[: len(rows)].reshape(*inputs.shape[:-1], -1)


class PackedLinear(nn.Module):
    """A product as oneDNN's pointwise convolution, on weights that are packed once.

    BLAS packs the weights again in every call, which is most of its time on a few dozen rows.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._bias, self._threads = linear.bias, torch.get_num_threads()
        self._blocks = [_packed(w, USUAL_ROWS) for w in linear.weight.split(MOST_OUTPUTS)]

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return functional.linear(inputs, self.weight, self._bias)
        if self._threads != torch.get_num_threads():  # the layout depends on them
            self._blocks = [_packed(_unpacked(block), USUAL_ROWS) for block in self._blocks]
            self._threads = torch.get_num_threads()
        rows = inputs.flatten(0, -2)
        outputs = _joined([self._product(rows, block) for block in self._blocks], 1)
        outputs = outputs if self._bias is None else outputs.add_(self._bias)
        return outputs.reshape(*inputs.shape[:-1], -1)

    @cached_property
    def weight(self) -> Tensor:
        return torch.cat(list(map(_unpacked, self._blocks)))

    def _product(self, rows: Tensor, block: Tensor) -> Tensor:
        outputs = []
        for tile in rows.split(_tile_rows(block.shape[:2], None, self._threads)):
            padded = pad_rows(tile, _tile_rows(block.shape[:2], len(tile), self._threads))
            image = padded[None, None].permute(0, 3, 1, 2)  # a row is a pixel, channels last
            convolved = torch.ops.mkldnn._convolution_pointwise(
                image, block, None, *POINTWISE, "none", [], ""
            )
            outputs.append(convolved[0, :, 0, : len(tile)].T)
        return _joined(outputs, 0)


@cache
def _tile_rows(shape: torch.Size, fewest: int | None, threads: int) -> int:
    """A tile's size, or the largest one. With another layout, oneDNN would pack in every call."""
    sizes = range(ROW_STEP, 2 * USUAL_ROWS + 1, ROW_STEP)
    wanted = reversed(sizes) if fewest is None else (size for size in sizes if size >= fewest)
    usual = _layout(shape, USUAL_ROWS, threads)
    return next(size for size in wanted if _layout(shape, size, threads) == usual)


@cache
def _layout(shape: torch.Size, rows: int, threads: int) -> list[int]:
    packed = _packed(torch.zeros(shape), rows)
    return list(torch.ops.mkldnn._get_mkldnn_serialized_md(packed).tolist())


def _packed(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
        weight[:, :, None, None], *POINTWISE, [1, weight.shape[1], 1, rows]
    )
    return packed


def _unpacked(block: Tensor) -> Tensor:
    return block.to_dense().flatten(1)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
