"""A task from a table of the user's. docs/tasks.md describes its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from causalcheck.engine.data.answers import accepted, as_one
from causalcheck.engine.data.copies import gist, merge_copies
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.languages import column_key
from causalcheck.engine.data.messages import has_stray_messages
from causalcheck.engine.data.split import split
from causalcheck.engine.data.table import PROMPT_COLUMNS, read_columns, single_texts
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.tasks.scored import ScoredSection
from causalcheck.engine.tasks.task import Defaults, Splits, Task
from causalcheck.engine.tasks.templates import ColumnTemplate, columns_of, filled, located

REFERENCE_COLUMNS = ("reference", "label", "answer", "answers")
MOST_DISCOVERY_ROWS = 32
COUNTERFACTUAL = "counterfactual"
"""The name of a task's main one."""


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _template_or_fields(value: object) -> object:
    """Checked here, so that an error names the key and not the branches of a union."""
    kind = dict[str, ColumnTemplate] if isinstance(value, dict) else ColumnTemplate
    return TypeAdapter(kind).validate_python(value)


Counterfactual = Annotated[str | dict[str, str], BeforeValidator(_template_or_fields)]
"""A template or, for some fields of the prompt's own, the templates that fill them instead."""


class TableSection(ScoredSection):
    path: Path
    prompt: (
        Annotated[list[ColumnTemplate], BeforeValidator(_one_or_more), Field(min_length=1)] | None
    ) = None
    """Rows take turns between several."""
    counterfactual: Counterfactual | None = None
    counterfactuals: dict[str, Counterfactual] = {}
    answers: list[ColumnTemplate] | None = None
    """The right one, and then the wrong."""
    reference: ColumnTemplate | None = None
    separator: str | None = None
    """What stands between a prompt and its reference. By default, what a person would write."""
    rows: PositiveInt | None = None
    discovery_rows: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_its_answers(self) -> Self:
        metric = self.scoring
        if metric.choices and (self.reference or len(self.answers or ()) not in metric.choices):
            raise ValueError(
                f'{metric.name} needs answers = ["{{right}}", "{{wrong}}"], and no reference'
            )
        if self.answers and not metric.choices:
            raise ValueError(
                "answers are for logit_difference, multiple_choice and their like. Set the metric"
            )
        return self

    @model_validator(mode="after")
    def _counterfactuals_fit(self) -> Self:
        fields = columns_of(*self.prompt or ())
        for name, other in self.others.items():
            if isinstance(other, str) and len(self.prompt or ()) > 1:
                raise ValueError(
                    f"with several prompts, give '{name}' as the fields that change, as in "
                    '{ giver = "{receiver}" }'
                )
            for field in (
                set(map(column_key, other)) - set(fields) if isinstance(other, dict) else ()
            ):
                remedy = suggest(field, dict.fromkeys(fields))
                raise ValueError(f"'{name}' fills '{field}', which the prompt lacks. {remedy}")
        return self

    @property
    def others(self) -> dict[str, str | dict[str, str]]:
        """Every counterfactual, by name."""
        return (
            {COUNTERFACTUAL: self.counterfactual} if self.counterfactual else {}
        ) | self.counterfactuals

    def tasks(self, name: str, defaults: Defaults) -> list[Task]:
        return [TableTask(name, self, defaults)]


class TableTask(Task):
    def __init__(self, name: str, keys: TableSection, defaults: Defaults) -> None:
        metric, self.function_file = keys.scoring, keys.function_file
        # An intact circuit keeps a divergence low, and any other metric high.
        intact: Literal["greater", "less"] = "less" if metric.reads == "divergence" else "greater"
        expect = keys.expect or (intact if keys.others else None)
        super().__init__(name, metric, expect)
        self._keys, self._defaults = keys, defaults
        self.templates, self.counterfactuals = keys.prompt or self.templates, list(keys.others)

    def evaluation(self, limit: int | None = None, template: int | None = None) -> list[Example]:
        return [each for each in self.splits[1] if template in (None, each.template)][:limit]

    def read(self) -> Splits:
        keys, data = self._keys, self._defaults.data
        table = self._table()
        examples = self._examples(table)
        held_out = keys.discovery_rows
        if held_out is None:
            matches = self.expect and self._defaults.holds_rows_out
            held_out = min(MOST_DISCOVERY_ROWS, len(table) // 5) if matches else 0
        key = f"tasks.{self.key}.discovery_rows"
        discovery, rest = (
            [examples[r] for r in rs] for rs in split(table, held_out, data.seed, key)
        )
        seen = {gist(example.prompt) for example in discovery}
        if not (evaluation := [example for example in rest if gist(example.prompt) not in seen]):
            raise CausalcheckError(
                f"Every prompt of {table.name} is kept for discovery, and none is left to test. "
                f"Lower {key}."
            )
        return discovery, evaluation[: keys.rows or data.limit]

    def _table(self) -> Corpus:
        keys = self._keys
        others = (
            t for o in keys.others.values() for t in ([o] if isinstance(o, str) else o.values())
        )
        named = columns_of(*keys.prompt or (), keys.reference, *keys.answers or (), *others)
        needed = [[column] for column in named] + ([] if keys.prompt else [list(PROMPT_COLUMNS)])
        is_optional = (
            keys.function_file or keys.classifier or keys.judge or self.reads == "divergence"
        )
        if not (keys.reference or keys.answers or is_optional):
            needed.append(list(REFERENCE_COLUMNS))
        return read_columns(keys.path, needed, optional=REFERENCE_COLUMNS)

    def _examples(self, table: Corpus) -> list[Example]:
        templates = self._keys.prompt or [_first_of(table, PROMPT_COLUMNS)]
        turns = [row % len(templates) for row in range(len(table))]
        prompts = _prompts(table, templates, {})
        for id_, (text, _) in zip(table.ids, prompts, strict=True):
            if has_stray_messages(text):
                raise CausalcheckError(
                    f"Row {id_} of {table.name} has chat messages, and its template adds to them. "
                    "Make the prompt that column alone."
                )
        others = {
            name: _prompts(table, [other], {})
            if isinstance(other, str)
            else _prompts(table, templates, other)
            for name, other in self._keys.others.items()
        }
        sources = filled(table, _first_of(table, [*columns_of(*templates), *PROMPT_COLUMNS]))
        documents = merge_copies((text for text, _ in prompts), table.documents)
        examples = []
        for row, ((text, fields), reference) in enumerate(
            zip(prompts, self._references(table), strict=True)
        ):
            example = Example(
                *(table.ids[row], documents[row], text, sources[row], reference, ""),
                cells=tuple(text[at.start : at.stop] for _, at in fields),
                separator=self._keys.separator,
                template=turns[row],
                fields=fields,
            )
            counterfactuals = {
                name: replace(example, prompt=each[row][0], fields=each[row][1])
                for name, each in others.items()
            }
            examples.append(replace(example, counterfactuals=counterfactuals))
        return examples

    def _references(self, table: Corpus) -> list[str]:
        """`answers` are kept as a list, with the right one first."""
        # A probability is that of the reference as it was typed, with the indentation of code.
        keys, trim = self._keys, str.strip if self.generates else str.rstrip
        templates = keys.answers or [keys.reference or _first_of(table, REFERENCE_COLUMNS)]
        references = []
        for id_, *texts in zip(table.ids, *(filled(table, t) for t in templates), strict=True):
            answers = [trim(answer) for text in texts for answer in accepted(text)]
            if keys.answers and not len(answers) == len(
                {answer.strip() for answer in answers}
            ) == len(templates):
                raise CausalcheckError(
                    f"Row {id_} of {table.name} has the answers {answers}. Give it one right "
                    "answer, and wrong ones that differ from it."
                )
            references.append(as_one(answers))
        return references


def _first_of(table: Corpus, columns: Sequence[str]) -> str:
    """A template of the first of them that the file has, or else an empty one."""
    return next((f"{{{name}}}" for name in columns if name in table.columns), "")


def _prompts(
    table: Corpus, templates: Sequence[str], instead: Mapping[str, str]
) -> list[tuple[str, tuple[tuple[str, range], ...]]]:
    """Each row's prompt and fields. `instead` has templates for some of those."""
    cells = {name: single_texts(table, name) for name in columns_of(*templates, *instead.values())}
    cells |= {column_key(name): filled(table, template) for name, template in instead.items()}
    return [
        located(templates[row % len(templates)], {name: each[row] for name, each in cells.items()})
        for row in range(len(table))
    ]
