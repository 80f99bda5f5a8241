"""Keeps a row's products and sums from depending on how many rows there are."""

import torch
from torch import Tensor
from torch.nn import functional

ROW_MULTIPLE = 8


def pad_rows(matrix: Tensor, multiple: int = ROW_MULTIPLE) -> Tensor:
    """Appends zero rows. BLAS sums a few leftover rows in another order, which changes bits."""
    missing = -len(matrix) % multiple
    return functional.pad(matrix, (0, 0, 0, missing)) if missing else matrix


def row_sums(terms: Tensor) -> Tensor:
    """Over the last dimension. Use it in place of a product with a vector."""
    if not terms.is_cpu:  # the order of a GPU's sum varies with the shape, far below fp32's digits
        return terms.sum(-1, dtype=torch.float64).to(terms.dtype)
    if terms.shape[:-1].numel() == 1:  # several threads would share a lone row
        return terms.expand(2, *terms.shape).sum(-1)[0]
    return terms.sum(-1)


def joined(parts: list[Tensor], dim: int) -> Tensor:
    """With no copy of a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
