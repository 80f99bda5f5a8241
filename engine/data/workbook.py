"""Excel workbooks."""

import unicodedata
import warnings
from collections.abc import Callable, Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from causalcheck.engine.data.delimited import HEADER_WITHIN_LINES, NumberedLine, checked_rows
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import check_size

ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!")


def read_workbook(
    path: Path, is_header: Callable[[list[str]], bool], no_header: str, as_typed: bool
) -> tuple[list[str], Iterator[tuple[str, list[str]]]]:
    """The header and the rows of the one sheet that has such a header."""
    tables = {}
    for name, lines in _sheets(path).items():
        starts = (
            place
            for place, (number, cells) in enumerate(lines)
            if number <= HEADER_WITHIN_LINES and is_header([cell.strip() for cell in cells])
        )
        if (start := next(starts, None)) is not None:
            tables[name] = lines[start:]
    if not tables:
        raise CausalcheckError(f"{path} has no header that {no_header}")
    if len(tables) > 1:
        raise CausalcheckError(
            f"{path} has a table with the needed columns on several sheets: {', '.join(tables)}. "
            "Keep one of them."
        )
    [lines] = tables.values()
    width = max(len(cells) for _, cells in lines)
    # A cell beside the table is a note, since no delimiter can have shifted it there.
    named = [place for place, name in enumerate(lines[0][1]) if name.strip()]
    lines = [(n, [[*cells, *[""] * width][place] for place in named]) for n, cells in lines]
    header, rows = checked_rows(path, [line for line in lines if any(line[1])], "", as_typed)
    # A formula's error is a missing cell, which is refused if it is needed.
    return header, ((f"{path}, row {n}", ["" if c in ERRORS else c for c in r]) for n, r in rows)


def _sheets(path: Path) -> dict[str, list[NumberedLine]]:
    import openpyxl

    check_size(path)
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # of styles
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers state a wrong size
                rows = enumerate(sheet.iter_rows(values_only=True), start=1)
                lines = ((number, list(map(_text, row))) for number, row in rows)
                sheets[sheet.title] = [line for line in lines if any(map(str.strip, line[1]))]
            return sheets
    except Exception as error:  # openpyxl passes on whatever zip and XML readers raise
        raise CausalcheckError(
            f"Cannot read {path} as a workbook: {first_line(error)}. Save it as .xlsx or CSV."
        ) from error


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()  # as the sheet shows it
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else unicodedata.normalize("NFC", str(value))
