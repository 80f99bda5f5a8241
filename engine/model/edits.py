"""Edits to a feature's activation. An arm is no edit, one edit, or several made together."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.stats.series import UNEDITED

if TYPE_CHECKING:
    from torch import Tensor

    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.features.transcoder import Transcoders

At = Literal["last_prompt_token", "every_step", "all_positions"]


@dataclass(frozen=True)
class Edit(ABC):
    """Moves the residual stream along the feature alone, so an SAE's error term is kept."""

    feature: Direction
    value: float
    at: At = "every_step"
    """`every_step` is the last prompt token and each generated one; `all_positions` spares BOS."""

    def __post_init__(self) -> None:
        if self.at not in get_args(At):
            raise CausalcheckError(
                f"Unknown position '{self.at}'. {suggest(self.at, get_args(At))}"
            )
        if not math.isfinite(self.value):
            raise CausalcheckError(f"An edit needs a finite value, not {self.value}.")

    @abstractmethod
    def change(self, activation: Tensor) -> Tensor:
        """The new activation less the old."""


class Scale(Edit):
    """Multiplies the activation by `value`: 0 ablates, 2 amplifies."""

    def change(self, activation: Tensor) -> Tensor:
        return (self.value - 1) * activation


class Set(Edit):
    """Replaces the activation with `value`."""

    def change(self, activation: Tensor) -> Tensor:
        return self.value - activation


class Add(Edit):
    """Adds `value` to the activation, whether or not the feature is active."""

    def change(self, activation: Tensor) -> Tensor:
        return activation.new_zeros(activation.shape) + self.value


class SetFeatures:
    """Sets transcoder features at positions of the prompt, as circuit-tracer's intervention does.

    The real MLP runs, and (value - current activation) * W_dec is added to its output. With
    `frozen`, the whole arm attends by the patterns of a clean run; values and norms stay live.
    """

    at: At = "all_positions"

    def __init__(
        self,
        transcoders: Transcoders,
        features: FeatureSet | Iterable[tuple[int, int, int, float]],
        frozen: bool = True,
    ) -> None:
        self.transcoders, self.frozen = transcoders, frozen
        self.features = features if isinstance(features, FeatureSet) else FeatureSet.of(features)
        if not np.isfinite(self.features.values).all():
            raise CausalcheckError("An edit needs finite values, and these hold NaN or infinity.")
        layers, indices = self.features.layer, self.features.index
        starts = np.flatnonzero(np.diff(layers, prepend=-1))
        largest = np.maximum.reduceat(indices, starts)
        for layer, index in zip(layers[starts].tolist(), largest.tolist(), strict=True):
            if layer not in transcoders:
                raise CausalcheckError(
                    f"There is no transcoder for layer {layer}. "
                    f"Choose from: {', '.join(map(str, transcoders))}."
                )
            transcoders[layer].check_index(index)


AnyEdit: TypeAlias = Edit | SetFeatures
Arm: TypeAlias = AnyEdit | Sequence[AnyEdit] | None


def edits_of(arm: Arm) -> tuple[AnyEdit, ...]:
    if arm is None:
        return ()
    return (arm,) if isinstance(arm, AnyEdit) else tuple(arm)


def is_frozen(edits: Sequence[AnyEdit]) -> bool:
    return any(isinstance(edit, SetFeatures) and edit.frozen for edit in edits)


def name_of(arm: Arm) -> str:
    return name_of_edits(
        name_of_edit(type(e).__name__, e.feature.name, e.feature.layer, e.value, e.at)
        if isinstance(e, Edit)
        else f"SetFeatures({len(e.features)} features)"
        for e in edits_of(arm)
    )


def name_of_edit(kind: str, feature: str, layer: int, value: float, at: At) -> str:
    return f"{kind}({feature} at layer {layer}, {value:g}, {at})"


def name_of_edits(names: Iterable[str]) -> str:
    return " + ".join(names) or UNEDITED


def describe(arm: Arm) -> list[tuple[object, ...]]:
    """An arm's content, for keys: equal for arms that do the same thing."""
    return [
        (type(e).__name__, e.feature.sha256, float(e.value), e.at)
        if isinstance(e, Edit)
        else (e.transcoders.sha256, hashlib.sha256(e.features.to_bytes()).hexdigest(), e.frozen)
        for e in edits_of(arm)
    ]
