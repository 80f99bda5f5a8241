"""CSV and TSV files with a column a language."""

import re
from pathlib import Path

from lingua import Language

from causalcheck.engine.data.corpus import Corpus, language_tag
from causalcheck.engine.data.delimited import read_delimited
from causalcheck.engine.errors import CausalcheckError

ID, DOCUMENT = "id", "document"
ALIASES = {"document_id": DOCUMENT, "doc_id": DOCUMENT, "doc": DOCUMENT} | {
    language.name.lower(): language.iso_code_639_1.name.lower()
    for language in Language.all()
    if language.iso_code_639_1.name.lower() != ID
}
TAG = re.compile(r"[a-z]{2,3}(_[a-z0-9]{2,4})*")


def read_table(path: Path) -> Corpus:
    no_header = "names two languages. Start it with a line such as: id,en,zh"
    header, rows = read_delimited(path, _names_two_languages, no_header)
    names = [column_name(cell) for cell in header]
    used = [name for name in names if name in (ID, DOCUMENT) or _is_language(name)]
    if repeated := [name for name in used if used.count(name) > 1]:
        raise CausalcheckError(f"{path} has two '{repeated[0]}' columns. Rename or remove one.")

    columns: dict[str, list[str]] = {name: [] for name in used}
    gaps: dict[str, str] = {}
    ids: dict[str, int] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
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


def column_name(cell: str) -> str:
    name = language_tag(cell).replace(" ", "_")
    return ALIASES.get(name, name)


def _is_language(name: str) -> bool:
    return name != ID and TAG.fullmatch(name) is not None


def _names_two_languages(cells: list[str]) -> bool:
    return sum(_is_language(column_name(cell)) for cell in cells) >= 2
