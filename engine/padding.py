"""Keeps matrix products on one kernel."""

from torch import Tensor
from torch.nn import functional

ROW_MULTIPLE = 8


def pad_rows(matrix: Tensor, multiple: int = ROW_MULTIPLE) -> Tensor:
    """Appends zero rows. BLAS sums a few leftover rows in another order, which changes bits."""
    missing = -len(matrix) % multiple
    return functional.pad(matrix, (0, 0, 0, missing)) if missing else matrix
