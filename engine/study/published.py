"""The effects that a paper reports."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from causalcheck.engine.data.records import Number, read_records
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.stats.effect import Alternative

FeatureId = tuple[int, int]
"""A layer, and an index in its dictionary."""


Name = Annotated[str, BeforeValidator(str.lower)]


class PublishedEffect(BaseModel, frozen=True, allow_inf_nan=False):
    table: str
    role: Annotated[Literal["switch", "recurrent", "non_core"], BeforeValidator(str.lower)]
    layer: int
    feature: int
    setting: Name
    scale: Number
    metric: Name
    change: Number
    baseline: Number | None = None
    significant: bool | None = None


def narrowed(smallest_effect: float, paper: PublishedEffect | None, claimed: Alternative) -> float:
    """At most half of what the paper finds, or an exact replication could be refuted."""
    if not (paper and paper.significant and paper.change):
        return smallest_effect
    is_claimed = claimed in ("two-sided", "greater" if paper.change > 0 else "less")
    return min(smallest_effect, abs(paper.change) / 2) if is_claimed else smallest_effect


class PublishedEffects:
    def __init__(self, path: Path | None) -> None:
        self._effects: dict[tuple[FeatureId, str, float, str], PublishedEffect] = {}
        for effect, where in (
            read_records(path, PublishedEffect, "published effects") if path else ()
        ):
            key = (effect.layer, effect.feature), effect.setting, effect.scale, effect.metric
            if self._effects.setdefault(key, effect) != effect:
                raise CausalcheckError(f"{where} gives an effect a second value. Remove one.")

    def find(
        self, feature: FeatureId, setting: str, scale: float, metric: str
    ) -> PublishedEffect | None:
        return self._effects.get((feature, setting, scale, metric))

    def recurrent(self) -> list[FeatureId]:
        found = (key[0] for key, effect in self._effects.items() if effect.role != "non_core")
        return sorted(set(found))

    def non_core(self, setting: str) -> list[FeatureId]:
        effects = (
            e for e in self._effects.values() if (e.role, e.setting) == ("non_core", setting)
        )
        return sorted({(effect.layer, effect.feature) for effect in effects})
