"""CSV and TSV files with a column a language."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from lingua import Language

from causalcheck.engine.data.corpus import Corpus, language_tag
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text

DELIMITERS = "\t,;|"
HEADER_WITHIN_LINES = 20
ID, DOCUMENT = "id", "document"
ALIASES = {"document_id": DOCUMENT, "doc_id": DOCUMENT, "doc": DOCUMENT} | {
    language.name.lower(): language.iso_code_639_1.name.lower()
    for language in Language.all()
    if language.iso_code_639_1.name.lower() != ID
}
TAG = re.compile(r"[a-z]{2,3}(_[a-z0-9]{2,4})*")


def read_table(path: Path) -> Corpus:
    lines = read_text(path).split("\n")
    start, delimiter = _find_header(path, lines)
    (_, header), *rows = _rows(path, lines, start, delimiter)
    names = [_column_name(cell) for cell in header]
    used = [name for name in names if name in (ID, DOCUMENT) or _is_language(name)]
    if repeated := [name for name in used if used.count(name) > 1]:
        raise CausalcheckError(f"{path} has two '{repeated[0]}' columns. Rename or remove one.")

    named = max(index for index, name in enumerate(names) if name) + 1
    columns: dict[str, list[str]] = {name: [] for name in used}
    gaps: dict[str, str] = {}
    ids: dict[str, int] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if cells == header:  # files joined end to end
            continue
        if len(cells) < named or any(cells[named:]):
            raise CausalcheckError(
                f"{where} has {len(cells)} cells, but the header has {named}. "
                f"Give each row a cell a column, and quote text that holds {delimiter!r}."
            )
        row = dict(zip(names, cells, strict=False))
        id_ = row.get(ID, str(len(ids) + 1))
        if id_ in ids:
            raise CausalcheckError(
                f"{where} repeats the id '{id_}' of line {ids[id_]}. Change one."
            )
        ids[id_] = line
        for name in used:
            columns[name].append(row[name])
            if not row[name]:
                gaps.setdefault(name, where)
    for name in gaps.keys() & {ID, DOCUMENT}:
        raise CausalcheckError(f"{gaps[name]} has no {name}. Fill it in or remove the column.")
    columns.pop(ID, None)
    documents = columns.pop(DOCUMENT, list(ids))
    return Corpus(path.name, list(ids), documents, columns, gaps)


def _column_name(cell: str) -> str:
    name = language_tag(cell).replace(" ", "_")
    return ALIASES.get(name, name)


def _is_language(name: str) -> bool:
    return name != ID and TAG.fullmatch(name) is not None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The first line that names two languages, and the delimiter that it uses."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in DELIMITERS:
            names = [_column_name(cell.strip(' "')) for cell in line.split(delimiter)]
            if sum(map(_is_language, names)) >= 2:
                return index, delimiter
    raise CausalcheckError(
        f"{path} has no header that names two languages. Start it with a line such as: id,en,zh"
    )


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
                rows.append((line, [unicodedata.normalize("NFC", c.strip()) for c in cells]))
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
