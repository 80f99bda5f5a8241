"""A header and rows of text, from any file that holds a table."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from causalcheck.engine.data.delimited import read_delimited
from causalcheck.engine.data.jsonl import lines_of
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import check_size, read_text

Row = tuple[str, list[str]]
"""Its file and line, and its cells."""


def read_rows(
    path: Path, is_header: Callable[[list[str]], bool], no_header: str, as_typed: bool = False
) -> tuple[list[str], Iterable[Row]]:
    """`no_header` ends the sentence "The file has no header that ...".

    Cells are trimmed, unless `as_typed` and the format shows that their white space is meant.
    """
    read = {".jsonl": _json_objects, ".parquet": _parquet_objects}.get(path.suffix.lower())
    if read is None:
        header, lines = read_delimited(path, is_header, no_header, as_typed)
        return header, ((f"{path}, line {line}", cells) for line, cells in lines)
    objects = [(where, dict(_cells(found, as_typed))) for where, found in read(path)]
    header = list({name: None for _, cells in objects for name in cells})
    if objects and not is_header(header):
        raise CausalcheckError(
            f"{path} has the fields {', '.join(header)}, and no header that {no_header}"
        )
    rows = ((where, [cells.get(name, "") for name in header]) for where, cells in objects)
    return header, (row for row in rows if any(row[1]))


def _json_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for line, where in lines_of(read_text(path), path):
        try:
            found = json.loads(line, parse_int=str, parse_float=str)  # 1.10 stays as it was typed
            json.dumps(found, ensure_ascii=False).encode()  # half of an emoji is no text
        except (ValueError, RecursionError) as error:
            raise CausalcheckError(f"{where} is not JSON: {first_line(error)}.") from None
        if not isinstance(found, dict):
            raise CausalcheckError(f"{where} is not a JSON object. Give one object a line.")
        yield where, found


def _parquet_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow.parquet

    check_size(path)
    try:
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise CausalcheckError(f"Cannot read {path} as Parquet: {first_line(error)}.") from error
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))


def _cells(found: dict[str, Any], as_typed: bool) -> Iterator[tuple[str, str]]:
    """A list, bytes or a missing value is an empty cell, which is refused if it is needed."""
    for name, value in found.items():
        if name == "translation" and isinstance(value, dict):  # as the hub's corpora nest it
            yield from _cells(value, as_typed)
        elif isinstance(value, list | dict | bytes | None) or value != value:
            yield name, ""
        else:
            text = json.dumps(value) if isinstance(value, bool) else str(value)
            yield (
                name,
                unicodedata.normalize("NFC", text if as_typed and text.strip() else text.strip()),
            )
