"""Templates that name a table's columns."""

from collections.abc import Mapping, Sequence
from itertools import product
from string import Formatter
from typing import Annotated

from pydantic import AfterValidator, Field

from causalcheck.engine.data.answers import accepted, as_one
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.languages import column_key


def _names_columns(template: str) -> str:
    if any(name == "" or style or kind for _, name, style, kind in Formatter().parse(template)):
        raise ValueError("put a column's plain name in braces, and double any other brace")
    return template


ColumnTemplate = Annotated[str, Field(min_length=1), AfterValidator(_names_columns)]


def columns_of(*templates: str | None) -> list[str]:
    return [name for template in templates for _, name in _parts(template or "") if name]


def filled(table: Corpus, template: str) -> list[str]:
    """For each row. A list of answers fills the template once for each."""
    parts: list[Sequence[str]] = [[""] * len(table)]
    for literal, name in _parts(template):
        parts += [[literal] * len(table), *([table.column(name)] if name else [])]
    return [as_one(map("".join, product(*map(accepted, row)))) for row in zip(*parts, strict=True)]


def located(template: str, cells: Mapping[str, str]) -> tuple[str, tuple[tuple[str, range], ...]]:
    """One row's prompt, and the characters of each field in it."""
    text, fields = "", []
    for literal, name in _parts(template):
        text += literal
        if name:
            fields.append((name, range(len(text), len(text) + len(cells[name]))))
            text += cells[name]
    return text, tuple(fields)


def _parts(template: str) -> list[tuple[str, str | None]]:
    """Not for str.format, which would take a dot in a column's name for an attribute."""
    return [(text, name and column_key(name)) for text, name, _, _ in Formatter().parse(template)]
