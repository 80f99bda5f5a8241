"""The effects that a paper reports."""

import csv
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text

FeatureId = tuple[int, int]
"""A layer, and an index in its dictionary."""


class PublishedEffect(BaseModel, frozen=True, allow_inf_nan=False):
    table: str
    role: Literal["switch", "recurrent", "non_core"]
    layer: int
    feature: int
    setting: str
    scale: float
    metric: str
    change: float
    baseline: float | None = None
    significant: bool | None = None


class PublishedEffects:
    def __init__(self, path: Path | None) -> None:
        self._effects: dict[tuple[FeatureId, str, float, str], PublishedEffect] = {}
        reader = csv.DictReader(read_text(path).splitlines() if path else [])
        for row in reader:
            cells = {
                name.strip().lower(): cell.strip()
                for name, cell in row.items()
                if name and cell and cell.strip()
            }
            if not cells:
                continue
            where = f"{path}, line {reader.line_num}"
            try:
                effect = PublishedEffect.model_validate(cells)
            except ValidationError as error:
                problem = error.errors()[0]
                raise CausalcheckError(
                    f"{where} is not a published effect ({problem['loc'][0]}: {problem['msg']}). "
                    f"Give a comma-separated file with: {', '.join(PublishedEffect.model_fields)}."
                ) from None
            key = (effect.layer, effect.feature), effect.setting, effect.scale, effect.metric
            if None in row or self._effects.setdefault(key, effect) != effect:
                raise CausalcheckError(
                    f"{where} has more cells than the header, or gives an effect a second value. "
                    "Correct the row, and write numbers with a decimal point."
                )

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
