"""The memory that a model's jobs may use: less after a device runs out, and more again later."""

import gc
import traceback
from types import TracebackType
from typing import Self

import torch

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.hardware import GIB
from causalcheck.engine.model.network import Network

SMALLEST = 2**24


class Budget:
    def __init__(self, network: Network, cache_gb: float | None) -> None:
        self._hardware, self._weight_bytes = network.hardware, network.weight_bytes
        self._is_automatic, self._halvings = cache_gb is None, 0
        automatic = self._hardware.cache_bytes(self._weight_bytes)
        self.whole = automatic if cache_gb is None else int(cache_gb * GIB)

    @property
    def bytes(self) -> int:
        return self.whole >> self._halvings

    @property
    def is_shrunk(self) -> bool:
        return self._halvings > 0

    def attempt(self) -> Self:
        """Swallows running out of memory, which halves the budget. A success doubles it again."""
        if self.is_shrunk:
            gc.collect()
        if self._is_automatic and self._hardware.is_gpu:  # a scorer may have been loaded since
            self.whole = self._hardware.cache_bytes(self._weight_bytes)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if error is None:
            self._halvings = max(0, self._halvings - 1)
        if not isinstance(error, torch.OutOfMemoryError):
            return False
        traceback.clear_frames(trace)  # they hold the failed attempt's cache
        if self.bytes < SMALLEST:
            self._halvings = 0
            raise CausalcheckError(
                "The device runs out of memory even on a small batch. Free it, shorten the "
                "prompts, or use model.dtype=bfloat16."
            ) from None
        self._halvings += 1
        return True
