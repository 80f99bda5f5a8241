"""The per-example evidence behind an effect."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from causalcheck.engine.digest import digest, texts_digest
from causalcheck.engine.redaction import redacted
from causalcheck.engine.stats.bootstrap import Array, Statistic, mean

UNEDITED = "baseline"
"""The name of the arm without an edit."""


@dataclass(frozen=True)
class Rows:
    """The examples on which arms are compared."""

    ids: Sequence[str]
    clusters: Sequence[str]
    prompts: Sequence[str]
    references: Sequence[str]

    @classmethod
    def without_secrets(cls, *columns: Sequence[str]) -> Self:
        return cls(*redacted(list(map(list, columns))))

    @cached_property
    def sha256(self) -> str:
        return texts_digest([*self.ids, *self.clusters, *self.prompts, *self.references])


@dataclass(frozen=True, eq=False)
class Series:
    """One arm, under one metric."""

    setting: str
    arm: str
    metric: str
    rows: Rows
    outputs: Sequence[str] | None
    """None where nothing is generated."""
    fired: NDArray[np.bool_]
    statistics: Array
    """[rows, sufficient statistics]."""
    score: Statistic = mean
    flags: NDArray[np.bool_] | None = None
    """For each output, whether it copies its source, and whether it was cut off."""
    is_boolean: bool = False
    """Whether the metric gave nothing but True and False."""

    @cached_property
    def id(self) -> str:
        """A hash of all that it holds, so that a changed row is found out."""
        numbers = hashlib.sha256(self.fired.tobytes() + self.statistics.astype("<f8").tobytes())
        numbers.update(b"" if self.flags is None else self.flags.tobytes())
        texts = texts_digest([self.setting, self.arm, self.metric, *(self.outputs or ())])
        return digest(self.rows.sha256, texts, numbers.hexdigest())[:24]

    @property
    def total(self) -> float:
        """The score of all its rows together."""
        return float(self.score(self.statistics.sum(0)))

    def differs_from(self, other: Series) -> NDArray[np.bool_]:
        if self.outputs is None or other.outputs is None:
            return np.asarray(np.any(self.statistics != other.statistics, axis=1))
        return np.array([a != b for a, b in zip(self.outputs, other.outputs, strict=True)])


def as_statistics(scores: Sequence[float] | Array) -> Array:
    """The sufficient statistics of a mean."""
    return np.column_stack((np.asarray(scores, float), np.ones(len(scores))))


def mean_of(draws: Iterable[Series]) -> Array:
    """Each row's statistics, averaged over a control's draws."""
    return np.asarray(np.mean([draw.statistics for draw in draws], axis=0))
