"""Transcoder features at positions of one prompt, each with a value."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from causalcheck.engine.errors import CausalcheckError

Indices = NDArray[np.int64]
SHAPE = (2**10, 2**24, 2**28)
"""The most layers, positions and features."""


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """It iterates as (layer, position, index, value), which is what circuit-tracer takes."""

    keys: Indices
    """Sorted and distinct."""
    values: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Iterable[tuple[int, int, int, float]]) -> Self:
        return cls.from_columns(*(list(zip(*rows, strict=True)) or [()] * 4))

    @classmethod
    def from_columns(
        cls, layer: ArrayLike, position: ArrayLike, index: ArrayLike, value: ArrayLike
    ) -> Self:
        """Of a feature that is listed twice, the last value counts."""
        *columns, values = np.broadcast_arrays(layer, position, index, value)
        try:
            keys = np.ravel_multi_index([column.astype(int) for column in columns], SHAPE)
        except ValueError:
            raise CausalcheckError(
                "A feature's layer, position or index is negative or far too large. "
                "Count each from 0."
            ) from None
        distinct, last = np.unique(np.flip(keys), return_index=True)
        return cls(distinct, values[::-1][last].astype(np.float32))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        count = len(data) // 12
        return cls(np.frombuffer(data, "<i8", count), np.frombuffer(data, "<f4", offset=8 * count))

    def to_bytes(self) -> bytes:
        return self.keys.astype("<i8").tobytes() + self.values.astype("<f4").tobytes()

    @property
    def layer(self) -> Indices:
        return self.keys // (SHAPE[1] * SHAPE[2])

    @property
    def position(self) -> Indices:
        return self.keys // SHAPE[2] % SHAPE[1]

    @property
    def index(self) -> Indices:
        return self.keys % SHAPE[2]

    @property
    def unplaced(self) -> Indices:
        """Each feature's layer and index as one number, whatever its position."""
        return self.keys - self.position * SHAPE[2]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[int, int, int, float]]:
        columns = self.layer, self.position, self.index, self.values
        return zip(*(column.tolist() for column in columns), strict=True)

    def __getitem__(self, chosen: NDArray[Any]) -> Self:
        """By a mask, or by distinct places in any order."""
        chosen = chosen if chosen.dtype == bool else np.sort(chosen)
        return type(self)(self.keys[chosen], self.values[chosen])

    def __sub__(self, other: FeatureSet) -> Self:
        return self[~np.isin(self.keys, other.keys, assume_unique=True)]

    def __and__(self, other: FeatureSet) -> Self:
        return self[np.isin(self.keys, other.keys, assume_unique=True)]

    def top(self, count: int) -> Self:
        """Those with the largest values."""
        return self[(-self.values).argsort(kind="stable")[:count]]

    def scaled(self, factor: float) -> Self:
        return type(self)(self.keys, self.values * np.float32(factor))

    def sample(self, count: int, random: np.random.Generator) -> Self:
        return self[random.choice(len(self), count, replace=False)]

    def moved(self, sources: Sequence[int | None]) -> Self:
        """For another prompt: each of its positions gets the features of the one it names."""
        named = np.array([-1 if source is None else source for source in sources])
        feature, position = np.nonzero(self.position[:, None] == named)
        columns = self.layer[feature], position, self.index[feature], self.values[feature]
        return self.from_columns(*columns)

    def piled(self, position: int) -> Self:
        """All at one position, each with its largest value."""
        order = np.argsort(self.values, kind="stable")
        return self.from_columns(self.layer[order], position, self.index[order], self.values[order])
