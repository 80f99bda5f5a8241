"""CSV and TSV files as spreadsheets and scripts write them."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import kind_of, read_text

NumberedLine = tuple[int, list[str]]
"""A row's line number, and its cells."""

DELIMITERS = "\t,;|"
HEADER_WITHIN_LINES = 20
QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t]|"")*"(?![^\t\n])')


def read_delimited(
    path: Path, is_header: Callable[[list[str]], bool], no_header: str, as_typed: bool = False
) -> tuple[list[str], Iterator[NumberedLine]]:
    """The header, and each row with its line. `no_header` says what was looked for."""
    lines = read_text(path).split("\n")
    if (found := find_header(lines, is_header)) is None:
        raise CausalcheckError(f"{path} has no header that {no_header}")
    start, delimiter = found
    return checked_rows(path, _rows(path, lines, start, delimiter), delimiter, as_typed)


def find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str] | None:
    """Its place among the lines, and its delimiter."""
    for start, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in DELIMITERS:
            if is_header([cell.strip(' "') for cell in line.split(delimiter)]):
                return start, delimiter
    return None


def checked_rows(
    path: Path, lines: Sequence[NumberedLine], delimiter: str, as_typed: bool
) -> tuple[list[str], Iterator[NumberedLine]]:
    """The first line's names, and the others' cells.

    White space around a cell is padding. With `as_typed`, that of a cell of several lines is kept.
    """
    header = [name.strip() for name in lines[0][1]]
    named = max(index for index, name in enumerate(header) if name) + 1

    def rows() -> Iterator[NumberedLine]:
        for line, typed in lines[1:]:
            cells = [c if as_typed and "\n" in c and c.strip() else c.strip() for c in typed]
            if len(cells) < named or any(cells[named:]):
                raise CausalcheckError(
                    f"{path}, line {line} has {len(cells)} cells, but the header has {named}. "
                    f"Give each row one cell for each column, and quote text that holds "
                    f"{delimiter!r}."
                )
            if cells == header and named > 1:  # files joined end to end
                warnings.warn(
                    f"{path}, line {line} repeats the header, and is left out.", stacklevel=1
                )
            else:
                yield line, cells

    return header, rows()


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> list[NumberedLine]:
    """The header and each row that is not blank, with the line on which it starts."""
    text = "\n".join(lines[start:])
    literal = delimiter == "\t" and _has_literal_quotes(path, text, "\t" not in lines[start])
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
        remedy = "Close each quoted cell, and double the quotation marks inside it."
        if "field limit" in str(error):
            error = csv.Error(f"a cell has over {csv.field_size_limit():,} characters")
            remedy = "Shorten it, or save the table as JSON Lines."
        raise CausalcheckError(f"{path}, line {line} cannot be read ({error}). {remedy}") from None
    return rows


def _has_literal_quotes(path: Path, text: str, is_one_column: bool) -> bool:
    """Scripts write TSV without quoting, and there a quotation mark is part of the sentence."""
    if '"' not in QUOTED_CELL.sub("", text):
        return False
    if not is_one_column:
        return True
    # With one column, no count of cells would show that a quoted cell had been cut in two.
    quoted = QUOTED_CELL.findall(text)
    return not (any("\n" in cell for cell in quoted) or (quoted and kind_of(path) == ".csv"))
