"""A task from a table of the user's. docs/tasks.md describes its keys."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.data.answers import accepted, as_one
from causalcheck.engine.data.copies import gist, merge_copies
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.languages import column_key
from causalcheck.engine.data.split import split
from causalcheck.engine.data.table import PROMPT_COLUMNS, read_columns, single_texts
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.function import function_metric
from causalcheck.engine.metrics.table import metric_named
from causalcheck.engine.sections import Place
from causalcheck.engine.stats.allowance import checked_bounds
from causalcheck.engine.stats.effect import Bounds
from causalcheck.engine.tasks.task import Defaults, Splits, Task, TaskSection

REFERENCE_COLUMNS = ("reference", "label", "answer", "answers")
MOST_DISCOVERY_ROWS = 32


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


class TableSection(TaskSection):
    path: Path
    prompt: ColumnTemplate | None = None
    reference: ColumnTemplate | None = None
    metric: Annotated[str, Place.FUNCTION] = "probability"
    expect: Literal["greater", "less"] | None = None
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
        if ":" not in self.metric and metric_named(self.metric) and (self.unit or self.bounds):
            raise ValueError(f"unit and bounds are for a function. {self.metric} has its own")
        return self

    def tasks(self, name: str, defaults: Defaults) -> list[Task]:
        return [TableTask(name, self, defaults)]


class TableTask(Task):
    def __init__(self, name: str, keys: TableSection, defaults: Defaults) -> None:
        if ":" in keys.metric:
            metric = function_metric(keys.metric, keys.unit, keys.bounds)
            self.function_file = keys.metric.rpartition(":")[0]
        else:
            metric = metric_named(keys.metric)
        smallest = keys.smallest_effect or metric.smallest_effect
        super().__init__(name, replace(metric, smallest_effect=smallest), keys.expect)
        self._keys, self._defaults = keys, defaults

    def read(self) -> Splits:
        keys, data = self._keys, self._defaults.data
        table = self._table()
        examples = self._examples(table)
        held_out = keys.discovery_rows
        if held_out is None:
            matches = self.expect and self._defaults.has_sae
            held_out = min(MOST_DISCOVERY_ROWS, len(table) // 5) if matches else 0
        key = f"tasks.{self.name}.discovery_rows"
        discovery, rest = (
            [examples[r] for r in rs] for rs in split(table, held_out, data.seed, key)
        )
        seen = {gist(example.prompt) for example in discovery}
        if not (evaluation := [example for example in rest if gist(example.prompt) not in seen]):
            raise CausalcheckError(
                f"Every prompt of {table.name} is a discovery prompt. Lower {key}."
            )
        return discovery, evaluation[: keys.rows or data.limit]

    def _table(self) -> Corpus:
        keys = self._keys
        named = [*_columns(keys.prompt or ""), *_columns(keys.reference or "")]
        needed = [[column] for column in named] + ([] if keys.prompt else [list(PROMPT_COLUMNS)])
        if keys.reference is None and not self.function_file:
            needed.append(list(REFERENCE_COLUMNS))
        return read_columns(keys.path, needed, optional=REFERENCE_COLUMNS)

    def _examples(self, table: Corpus) -> list[Example]:
        keys, named = self._keys, _columns(self._keys.prompt or "")
        prompts = _filled(table, keys.prompt, PROMPT_COLUMNS)
        references = _filled(table, keys.reference, REFERENCE_COLUMNS)
        # A probability is that of the reference as it was typed, with the indentation of code.
        trim = str.strip if self.generates else str.rstrip
        references = [as_one(map(trim, accepted(text))) for text in references]
        sources = _filled(table, None, [*named, *PROMPT_COLUMNS])
        default = [column for column in PROMPT_COLUMNS if column in table.columns][:1]
        cells = [single_texts(table, column) for column in (named if keys.prompt else default)]
        documents = merge_copies(prompts, table.documents)
        return [
            Example(
                *(table.ids[row], documents[row], prompts[row], sources[row], references[row], ""),
                cells=tuple(column[row] for column in cells),
                separator=keys.separator,
            )
            for row in range(len(table))
        ]


def _columns(template: str) -> list[str]:
    return [column_key(name) for _, name, _, _ in Formatter().parse(template) if name]


def _filled(table: Corpus, template: str | None, defaults: Sequence[str]) -> list[str]:
    """Without a template, the first of the default columns that the file has, or else nothing."""
    if template is None:
        template = next((f"{{{name}}}" for name in defaults if name in table.columns), "")
    # Not str.format, which would take a dot in a column's name for an attribute.
    parts: list[Sequence[str]] = [[""] * len(table)]
    for literal, name, _, _ in Formatter().parse(template):
        parts += [[literal] * len(table), *([table.column(column_key(name))] if name else [])]
    # A list of answers fills the template once for each.
    return [as_one(map("".join, product(*map(accepted, row)))) for row in zip(*parts, strict=True)]
