"""The kinds of value that the sections of a study file hold."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from string import Formatter
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from causalcheck.engine.errors import suggest


class Place(Enum):
    """Marks a text that can name a file, as `Path` marks one that always does."""

    FOLDER_OR_HUB = auto()
    FUNCTION = auto()


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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
FolderOrHub = Annotated[str, Place.FOLDER_OR_HUB]
Share = Annotated[float, Field(ge=0, le=1)]
Template = Annotated[str, AfterValidator(_template_with(["text", "source", "target"]))]
TaskTemplate = Annotated[str, AfterValidator(_template_with(["text"]))]
LayerTemplate = Annotated[str, AfterValidator(_template_with(["layer"]))]
