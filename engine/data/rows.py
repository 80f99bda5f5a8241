"""A header and rows of text, from any file that holds a table."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from causalcheck.engine.data.answers import as_one
from causalcheck.engine.data.delimited import read_delimited
from causalcheck.engine.data.jsonl import lines_of
from causalcheck.engine.data.messages import as_messages
from causalcheck.engine.data.workbook import read_workbook
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import check_size, check_unpacked, kind_of, read_text

Line = tuple[str, list[str]]
"""Its file and line, and its cells."""
Objects = Iterable[tuple[str, Any]]

JSON = (".json", ".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", ".xlsx", ".parquet", *JSON)


def read_rows(
    path: Path, is_header: Callable[[list[str]], bool], no_header: str, as_typed: bool = False
) -> tuple[list[str], Iterable[Line]]:
    """`no_header` ends the sentence "The file has no header that ...".

    Cells are trimmed, unless `as_typed` and the format shows that their white space is meant.
    """
    kind = kind_of(path)
    if kind == ".xlsx":
        return read_workbook(path, is_header, no_header, as_typed)
    if kind not in (".parquet", *JSON):
        header, lines = read_delimited(path, is_header, no_header, as_typed)
        return header, ((f"{path}, line {line}", cells) for line, cells in lines)
    objects = []
    for where, found in _json_objects(path) if kind in JSON else _parquet_objects(path):
        if not isinstance(found, dict):
            raise CausalcheckError(f"{where} is not a JSON object. Give one object for each row.")
        objects.append((where, dict(_cells(found, as_typed))))
    header = list({name: None for _, cells in objects for name in cells})
    if objects and not is_header(header):
        raise CausalcheckError(
            f"{path} has the fields {', '.join(header)}, and no header that {no_header}"
        )
    rows = ((where, [cells.get(name, "") for name in header]) for where, cells in objects)
    return header, (row for row in rows if any(row[1]))


def _json_objects(path: Path) -> Objects:
    """An array, or an object a line. Files of either ending hold either."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return ((f"{path}, item {n}", each) for n, each in enumerate(_parsed(text, path), start=1))
    return ((where, _parsed(line, where)) for line, where in lines_of(text, path))


def _parsed(text: str, where: object) -> Any:
    try:
        found = json.loads(text, parse_int=str, parse_float=str)  # 1.10 stays as it was typed
        json.dumps(found, ensure_ascii=False).encode()  # half of an emoji is no text
    except (ValueError, RecursionError) as error:
        raise CausalcheckError(
            f"{where} is not JSON: {first_line(error)}. Give an array of objects, or one object "
            "a line."
        ) from None
    return found


def _parquet_objects(path: Path) -> Objects:
    import pyarrow.parquet

    check_size(path)
    try:
        file = pyarrow.parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked(path, sum(group.total_byte_size for group in groups))
        rows = file.read().to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise CausalcheckError(f"Cannot read {path} as Parquet: {first_line(error)}.") from error
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))


def _cells(found: dict[str, Any], as_typed: bool) -> Iterator[tuple[str, str]]:
    for name, value in found.items():
        if name == "translation" and isinstance(value, dict):  # as the hub's corpora nest it
            yield from _cells(value, as_typed)
        elif as_typed and (messages := as_messages(value)):
            yield name, messages
        elif isinstance(value, list) and as_typed:
            yield name, as_one(_text(each, as_typed) for each in value)
        else:
            yield name, _text(value, as_typed)


def _text(value: Any, as_typed: bool) -> str:
    """Anything but text or a number is an empty cell, which is refused if it is needed."""
    if isinstance(value, list | dict | bytes | None) or value != value:
        return ""
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return unicodedata.normalize("NFC", text if as_typed and text.strip() else text.strip())
