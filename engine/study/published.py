"""The effects that a paper reports."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ValidationError

from causalcheck.engine.data.delimited import read_delimited
from causalcheck.engine.errors import CausalcheckError

FeatureId = tuple[int, int]
"""A layer, and an index in its dictionary."""


def _as_typed(number: str) -> str:
    """Papers print a true minus sign, and many locales a decimal comma. `1,234` stays refused."""
    return re.sub(r"(?<=\b0),|,(?!\d{3}$)", ".", number.replace("−", "-"))


Number = Annotated[float, BeforeValidator(_as_typed)]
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


class PublishedEffects:
    def __init__(self, path: Path | None) -> None:
        self._effects: dict[tuple[FeatureId, str, float, str], PublishedEffect] = {}
        for effect, where in _read(path) if path else ():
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


def _read(path: Path) -> Iterator[tuple[PublishedEffect, str]]:
    fields = PublishedEffect.model_fields
    needed = [name for name, field in fields.items() if field.is_required()]
    header, rows = read_delimited(
        path,
        lambda cells: {cell.lower() for cell in cells}.issuperset(needed),
        f"names the columns of published effects. Start it with: {','.join(fields)}",
    )
    for line, cells in rows:
        row = {name.lower(): cell for name, cell in zip(header, cells, strict=False) if cell}
        try:
            yield PublishedEffect.model_validate(row), f"{path}, line {line}"
        except ValidationError as error:
            problem = error.errors()[0]
            raise CausalcheckError(
                f"{path}, line {line} has a bad '{problem['loc'][0]}'. {problem['msg']}."
            ) from None
