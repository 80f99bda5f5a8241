"""CSV and TSV files as spreadsheets and scripts write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text

DELIMITERS = "\t,;|"
HEADER_WITHIN_LINES = 20


def read_delimited(
    path: Path, is_header: Callable[[list[str]], bool], no_header: str, as_typed: bool = False
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and each row with its line. `no_header` says what was looked for.

    White space around a cell is padding. With `as_typed`, that of a cell of several lines is kept.
    """
    lines = read_text(path).split("\n")
    for start, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in DELIMITERS:
            if is_header([cell.strip(' "') for cell in line.split(delimiter)]):
                (_, header), *rows = _rows(path, lines, start, delimiter)
                header = [name.strip() for name in header]
                rows = [(line, [_trimmed(cell, as_typed) for cell in row]) for line, row in rows]
                return header, _checked(path, header, rows, delimiter)
    raise CausalcheckError(f"{path} has no header that {no_header}")


def _trimmed(cell: str, as_typed: bool) -> str:
    return cell if as_typed and "\n" in cell and cell.strip() else cell.strip()


def _checked(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    named = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in rows:
        if len(cells) < named or any(cells[named:]):
            raise CausalcheckError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {named}. "
                f"Give each row a cell a column, and quote text that holds {delimiter!r}."
            )
        if cells != header:  # files joined end to end
            yield line, cells


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """The header and each row that is not blank, with the line on which it starts."""
    text = "\n".join(lines[start:])
    # Scripts write TSV without quoting, and there a quotation mark is part of the sentence.
    literal = delimiter == "\t" and not _is_quoted_tsv(text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows, line = [], start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((line, [unicodedata.normalize("NFC", cell) for cell in cells]))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise CausalcheckError(
            f"{path}, line {line} cannot be read ({error}). Close each quoted cell, and double "
            "the quotation marks inside it."
        ) from error
    return rows


def _is_quoted_tsv(text: str) -> bool:
    """Whether every quotation mark belongs to a well-formed quoted cell, as spreadsheets write."""
    return '"' not in re.sub(r'(?<![^\t\n])"(?:[^"\t]|"")*"(?![^\t\n])', "", text)
