"""Edits to a feature's activation. An arm is no edit, one edit, or several made together."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from causalcheck.engine.errors import CausalcheckError, suggest

if TYPE_CHECKING:
    from torch import Tensor

    from causalcheck.engine.features.direction import Direction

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
        return activation.new_full(activation.shape, self.value)


Arm: TypeAlias = Edit | Sequence[Edit] | None


def edits_of(arm: Arm) -> tuple[Edit, ...]:
    if arm is None:
        return ()
    return (arm,) if isinstance(arm, Edit) else tuple(arm)


def describe(arm: Arm) -> list[tuple[str, str, float, str]]:
    """An arm's content, for keys: equal for arms that do the same thing."""
    return [(type(e).__name__, e.feature.sha256, float(e.value), e.at) for e in edits_of(arm)]
