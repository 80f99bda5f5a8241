"""Reading a study: its file, the files that it extends, and overrides."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.files import read_text
from causalcheck.engine.study.schema import Study
from causalcheck.engine.study.task_sections import OwnTask

Table = dict[str, Any]

PATH_KEYS = [
    "data.path",
    "dictionaries.path",
    "entities.graphs.*",
    "entities.pairs",
    "entities.source.pairs",
    "entities.source.values",
    "feature.negative",
    "feature.positive",
    "feature.vectors",
    "metrics.comet_environment",
    "metrics.fasttext",
    "published.effects",
    "selection.corpus",
    "tasks.*.path",
    "transcoders.corpus",
    "transcoders.path",
]
PATH_OR_HUB_KEYS = [
    "dictionaries.sae",
    "feature.sae",
    "metrics.comet",
    "model.name",
    "transcoders.source",
]
FUNCTION_KEY = "tasks.*.metric"


def load_study(study: str | Path = "smol", overrides: Sequence[str] = ()) -> Study:
    """Loads a bundled study or a TOML file. Each override reads `key=value`."""
    file = _find(str(study), Path.cwd())
    tables = [_with_ancestors(file, seen=()), *map(_override, overrides)]
    try:
        return Study.model_validate(reduce(_merged, tables))
    except ValidationError as error:
        # An unknown key is often the cause of a missing one.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise CausalcheckError(f"In the study '{study}', {_explain(first)}") from None


def bundled_studies() -> dict[str, Path]:
    folder = Path(str(files("causalcheck.claims"))) / "studies"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _find(name: str, base: Path) -> Path:
    bundled, file = bundled_studies(), base / Path(name).expanduser()
    if name in bundled:
        return bundled[name]
    if not file.is_file():
        raise CausalcheckError(
            f"There is no study '{name}'. {suggest(name, bundled)} Or give a TOML file's path."
        )
    return file.resolve()


def _with_ancestors(file: Path, seen: tuple[Path, ...]) -> Table:
    if file in seen:
        raise CausalcheckError(f"{file} extends itself. Remove the circle of 'extends' keys.")
    try:
        table = {"name": file.stem} | tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise CausalcheckError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    _anchor_paths(table, file.parent)
    if "extends" not in table:
        return table
    parent = _with_ancestors(_find(str(table.pop("extends")), file.parent), (*seen, file))
    return _merged(parent, table)


def _override(assignment: str) -> Table:
    key, equals, typed = assignment.partition("=")
    key, text = key.strip(), typed.strip()
    if not equals or not key:
        raise CausalcheckError(f"Cannot read '{assignment}'. Write KEY=VALUE, as in data.limit=64.")
    # Plain words stay text, since the schema knows which keys are numbers.
    value: Any = typed if key.endswith((".prompt", ".separator")) else text
    is_template = re.match(r"\{(\{|[^={}]+\})", text)
    if text.startswith(("[", "{", '"', "'")) and not is_template:
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise CausalcheckError(
                f"Cannot read the value in '{assignment}'. Write a list as a,b or in TOML."
            ) from None
    table: Table = reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)
    _anchor_paths(table, Path.cwd())
    return table


def _anchor_paths(table: Table, base: Path) -> None:
    """Makes paths absolute, each from the place where it was written."""
    for dotted in [*PATH_KEYS, *PATH_OR_HUB_KEYS, FUNCTION_KEY]:
        for inner, name in places(table, dotted):
            if isinstance(value := inner[name], str) and value not in ("", "none"):
                path = base / Path(value).expanduser()
                if dotted in PATH_KEYS or (
                    ".py:" in value if dotted == FUNCTION_KEY else path.is_dir()
                ):
                    inner[name] = str(path.resolve())


def places(table: Table, dotted: str) -> Iterator[tuple[Table, str]]:
    """The table and the name of each value that a dotted key names. `*` is any name."""
    key, _, rest = dotted.partition(".")
    for name, value in table.items():
        if key in (name, "*") and not rest:
            yield table, name
        elif key in (name, "*") and isinstance(value, dict):
            yield from places(value, rest)


def _merged(base: Table, changes: Table) -> Table:
    """Tables merge key by key. TOML has no null, so "none" returns a key to its default."""
    merged = dict(base)
    for key, value in changes.items():
        if value == "none" and key in merged:
            del merged[key]
        elif isinstance(value, dict):
            inherited = merged.get(key)
            merged[key] = _merged(inherited if isinstance(inherited, dict) else {}, value)
        else:
            merged[key] = None if value == "none" else value
    return merged


def _explain(problem: Mapping[str, Any]) -> str:
    location = [str(part) for part in problem["loc"]]
    key = ".".join(location)
    if problem["type"] == "extra_forbidden":
        return f"'{key}' is not a key. {suggest(key, _keys_of(location[:-1]))}"
    if problem["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"]).rstrip(".")
        cause += "" if cause.endswith("?") else "."
        return f"'{key}' is wrong: {cause}" if key else cause
    return f"'{key}' cannot be {problem['input']!r}. {problem['msg']}."


def _keys_of(location: list[str]) -> list[str]:
    section: Any = Study
    for name in location:
        if get_origin(section) is dict:
            section = get_args(section)[1]
            continue
        known = section.model_fields
        section = known[name].annotation if name in known else OwnTask
        if get_origin(section) is UnionType:  # `| None`
            section = get_args(section)[0]
    return [".".join([*location, name]) for name in section.model_fields]
