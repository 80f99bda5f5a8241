"""The effects that a paper reports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from causalcheck.engine.data.records import Number, read_records
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import FeatureId
from causalcheck.engine.stats.effect import Alternative

Name = Annotated[str, BeforeValidator(str.lower)]


class PublishedEffect(BaseModel, frozen=True, allow_inf_nan=False):
    table: str
    role: Name
    """What the paper takes the feature for."""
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
                raise CausalcheckError(
                    f"{where} repeats the feature, setting, scale and metric of an earlier row. "
                    "Remove one."
                )

    def find(
        self, feature: FeatureId, setting: str, scale: float, metric: str
    ) -> PublishedEffect | None:
        return self._effects.get((feature, setting, scale, metric))

    def __iter__(self) -> Iterator[PublishedEffect]:
        return iter(self._effects.values())
