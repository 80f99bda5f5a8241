"""The kinds of value that the sections of a study file hold."""

import re
from collections.abc import Callable, Sequence
from string import Formatter
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from causalcheck.engine.errors import suggest

SETTING = re.compile("([a-z]{2,3})2([a-z]{2,3})_([a-z]{2,3})")
Measure = Literal["quality", "second_quality", "non_translation", "task_score"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Setting(NamedTuple):
    source: str
    target: str
    prompt: str

    @classmethod
    def parse(cls, name: str) -> Self:
        match = SETTING.fullmatch(name)
        if not match or match[1] == match[2]:
            raise ValueError(
                f"'{name}' is not a setting. Write source2target_prompt with two different "
                "languages, as in zh2ja_en"
            )
        return cls(*match.groups())


def _listed(value: object) -> object:
    """Lets `a,b` stand for a list, as people type it on a command line, and `a` for `[a]`."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _template_with(placeholders: Sequence[str]) -> Callable[[str], str]:
    """The first placeholder is needed, and the others are allowed."""

    def checked(template: str) -> str:
        parts = list(Formatter().parse(template))
        used = {name for _, name, _, _ in parts if name is not None}
        if unknown := used - set(placeholders):
            raise ValueError(
                f"unknown placeholder {{{min(unknown)}}}. {suggest(min(unknown), placeholders)}"
            )
        if placeholders[0] not in used or any(style or kind for _, _, style, kind in parts):
            raise ValueError(f"a template needs a plain {{{placeholders[0]}}}")
        return template

    return checked


T = TypeVar("T")
Names = Annotated[list[T], BeforeValidator(_listed), AfterValidator(lambda v: [*dict.fromkeys(v)])]
SomeNames = Annotated[Names[T], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Template = Annotated[str, AfterValidator(_template_with(["text", "source", "target"]))]
TaskTemplate = Annotated[str, AfterValidator(_template_with(["text"]))]
LayerTemplate = Annotated[str, AfterValidator(_template_with(["layer"]))]
