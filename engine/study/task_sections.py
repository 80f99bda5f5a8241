"""The tasks of a study besides translation. docs/tasks.md describes them."""

import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.errors import suggest
from causalcheck.engine.sections import SETTING, Names, Section, TaskTemplate
from causalcheck.engine.stats.allowance import checked_bounds
from causalcheck.engine.stats.effect import Bounds

SMALLEST_EFFECTS = {"probability": 2.0, "log_probability": 0.1, "chrf++": 1.0, "rouge_l": 0.03}
"""Of each metric that a study's own task can name."""


class Task(Section):
    """Summarization or NER, in several languages."""

    languages: Names[str]
    templates: dict[str, TaskTemplate]
    path: Path | None = None
    hub: str | None = None
    files: dict[str, str] = {}
    """By language, its file in the hub repository or under `path`."""
    rows: PositiveInt = 100
    most_characters: PositiveInt = 4000

    @model_validator(mode="after")
    def _languages_are_covered(self) -> Self:
        if self.path is None and self.hub is None:
            raise ValueError("give the data's folder as path, or its repository as hub")
        for language in self.languages:
            if language not in self.templates:
                raise ValueError(f"the language '{language}' needs templates.{language}")
            if self.path is None and language not in self.files:
                raise ValueError(f"the language '{language}' needs files.{language}")
        return self


def _names_columns(template: str) -> str:
    if any(name == "" or style or kind for _, name, style, kind in Formatter().parse(template)):
        raise ValueError("put a column's plain name in braces, and double any other brace")
    return template


def _range(value: object) -> object:
    ends = value.split(",") if isinstance(value, str) else value
    if not (
        isinstance(ends, list | tuple)
        and all(isinstance(e, str | float | int | None) for e in ends)
    ):
        raise ValueError("give the lowest and the highest score, as in [0, 1] or [0, inf]")
    return checked_bounds(ends)


ColumnTemplate = Annotated[str, Field(min_length=1), AfterValidator(_names_columns)]


class OwnTask(Section):
    path: Path
    prompt: ColumnTemplate | None = None
    reference: ColumnTemplate | None = None
    metric: str = "probability"
    expect: Literal["greater", "less"] | None = None
    """What amplifying should do to the metric. Without it, the task looks for side effects."""
    smallest_effect: PositiveFloat | None = None
    unit: str | None = None
    bounds: Annotated[Bounds, BeforeValidator(_range)] | None = None
    """These two are for a function: the other metrics have their own."""
    separator: str | None = None
    """What stands between a prompt and its reference. By default, what a person would write."""
    rows: PositiveInt | None = None
    discovery_rows: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_a_metric(self) -> Self:
        if self.metric in SMALLEST_EFFECTS:
            if self.unit or self.bounds:
                raise ValueError(f"unit and bounds are for a function. {self.metric} has its own")
            return self
        if not self.names_a_function:
            raise ValueError(
                f"there is no metric '{self.metric}'. {suggest(self.metric, SMALLEST_EFFECTS)} "
                "Or name a function, as in metrics.py:accuracy"
            )
        if self.smallest_effect is None:
            raise ValueError("give smallest_effect: the least change in the metric that matters")
        return self

    @property
    def names_a_function(self) -> bool:
        return ":" in self.metric

    @property
    def generates(self) -> bool:
        return self.names_a_function or not self.metric.endswith("probability")

    @property
    def margin(self) -> float:
        return self.smallest_effect or SMALLEST_EFFECTS[self.metric]


class Tasks(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OwnTask | None] = Field(init=False)

    summarization: Task | None = None
    ner: Task | None = None

    @model_validator(mode="after")
    def _names_are_their_own(self) -> Self:
        for name in self.__pydantic_extra__:
            taken = SETTING.fullmatch(name) or name.partition("_")[0] in type(self).model_fields
            if taken or not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(
                    f"'{name}' cannot name a task. Use letters, digits and underscores, in a name "
                    "unlike en2fr_en, ner_en or summarization_en"
                )
        return self

    @property
    def own(self) -> dict[str, OwnTask]:
        return {name: task for name, task in self.__pydantic_extra__.items() if task}
