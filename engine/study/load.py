"""Reading a study: its file, the files that it extends, and overrides."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.files import read_text
from causalcheck.engine.sections import Place, Section
from causalcheck.engine.study.schema import CoreStudy
from causalcheck.engine.tasks.kinds import TASK_KINDS
from causalcheck.engine.tasks.task import TaskSection

Toml = dict[str, Any]
Places = Mapping[str, object]
"""The dotted keys that name files or can, each with `Path` or its `Place`."""


def read_study[S: CoreStudy](schema: type[S], study: str | Path, overrides: Sequence[str]) -> S:
    file, keys = _find(str(study), Path.cwd()), place_keys(schema)
    tables = [_with_ancestors(file, keys, seen=())]
    tables += [_anchored(_override(each), keys, Path.cwd()) for each in overrides]
    try:
        return schema.model_validate(reduce(_merged, tables))
    except ValidationError as error:
        # An unknown key is often the cause of a missing one.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise CausalcheckError(f"In the study '{study}', {_explain(first, schema)}") from None


def place_keys(schema: type[CoreStudy]) -> Places:
    return {key: kind for key, kind in _keys(schema) if kind is Path or isinstance(kind, Place)}


def _keys(kind: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key, once for each type or mark that its value has. `*` is any name."""
    yield prefix.removesuffix("."), kind
    if get_origin(kind) is dict:
        yield from _keys(get_args(kind)[1], f"{prefix}*.")
    elif parts := get_args(kind):
        yield from (key for part in parts for key in _keys(part, prefix))
    elif isinstance(kind, type) and issubclass(kind, Section):
        for section in TASK_KINDS.values() if kind is TaskSection else [kind]:
            for name, field in section.model_fields.items():
                for part in (field.annotation, *field.metadata):
                    yield from _keys(part, f"{prefix}{name}.")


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


def _with_ancestors(file: Path, keys: Places, seen: tuple[Path, ...]) -> Toml:
    if file in seen:
        raise CausalcheckError(f"{file} extends itself. Remove the circle of 'extends' keys.")
    try:
        table = {"name": file.stem} | tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise CausalcheckError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    _anchored(table, keys, file.parent)
    if "extends" not in table:
        return table
    parent = _with_ancestors(_find(str(table.pop("extends")), file.parent), keys, (*seen, file))
    return _merged(parent, table)


def _override(assignment: str) -> Toml:
    key, equals, typed = assignment.partition("=")
    key, text = key.strip(), typed.strip()
    if not equals or not key:
        raise CausalcheckError(f"Cannot read '{assignment}'. Write KEY=VALUE, as in data.limit=64.")
    # Plain words stay text, since the schema knows which keys are numbers.
    value: Any = (
        typed if key.endswith((".prompt", ".counterfactual", ".separator", ".prefill")) else text
    )
    is_template = re.match(r"\{(\{|[^={}]+\})", text)
    if text.startswith(("[", "{", '"', "'")) and not is_template:
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise CausalcheckError(
                f"Cannot read the value in '{assignment}'. Write a list as a,b, or the value as "
                "TOML with its quotation marks and brackets closed."
            ) from None
    table: Toml = reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)
    return table


def _anchored(table: Toml, keys: Places, base: Path) -> Toml:
    """Makes paths absolute, each from the place where it was written."""
    for dotted, kind in keys.items():
        for inner, name in places(table, dotted):
            inner[name] = _absolute(inner[name], kind, base)
    return table


def _absolute(value: object, kind: object, base: Path) -> object:
    if isinstance(value, list):
        return [_absolute(each, kind, base) for each in value]
    if not isinstance(value, str) or value in ("", "none"):
        return value
    path = base / Path(value).expanduser()
    is_path = kind is Path or (".py:" in value if kind is Place.FUNCTION else path.is_dir())
    return str(path.resolve()) if is_path else value


def places(table: Toml, dotted: str) -> Iterator[tuple[Toml, str]]:
    """The table and the name of each value that a dotted key names. `*` is any name."""
    key, _, rest = dotted.partition(".")
    for name, value in table.items():
        if key in (name, "*") and not rest:
            yield table, name
        elif key in (name, "*") and isinstance(value, dict):
            yield from places(value, rest)


def _merged(base: Toml, changes: Toml) -> Toml:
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


def _explain(problem: Mapping[str, Any], schema: type[CoreStudy]) -> str:
    location = [str(part) for part in problem["loc"]]
    key = ".".join(location)
    if problem["type"] == "extra_forbidden":
        beside = (dotted.split(".") for dotted, _ in _keys(schema) if dotted)
        known = {
            ".".join([*location[:-1], parts[-1]]): None
            for parts in beside
            if len(parts) == len(location) and all(map(fnmatch, location[:-1], parts, strict=False))
        }
        return f"'{key}' is not a key. {suggest(key, known)}"
    if problem["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"]).rstrip(".")
        cause += "" if cause.endswith("?") else "."
        return f"'{key}' is wrong: {cause}" if key else cause
    return f"'{key}' cannot be {problem['input']!r}. {problem['msg']}."
