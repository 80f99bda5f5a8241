"""Tables of texts: a column a language, or the columns that a task names."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from causalcheck.engine.data.aligned import aligned_rows
from causalcheck.engine.data.answers import BETWEEN
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.delimited import find_header
from causalcheck.engine.data.languages import column_key, language_of
from causalcheck.engine.data.rows import Line, read_rows
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import kind_of, read_text

ID, DOCUMENT = "(id)", "(document)"
LABELS = {"id": ID} | dict.fromkeys(["document", "document_id", "doc_id", "doc"], DOCUMENT)
PROMPT_COLUMNS = ("prompt", "text", "messages", "conversations")


def read_languages(path: Path) -> Corpus:
    def languages(header: Sequence[str]) -> list[str | None]:
        return [None if column_key(cell) in LABELS else language_of(cell) for cell in header]

    header, rows = read_rows(
        path,
        lambda cells: sum(map(bool, languages(cells))) >= 2,
        "names two languages. Start it with a line such as: id,en,zh",
    )
    labels = [LABELS.get(column_key(cell)) for cell in header]
    return corpus_of(path, [a or b for a, b in zip(labels, languages(header), strict=True)], rows)


def read_columns(
    path: Path, needed: Sequence[Sequence[str]], optional: Collection[str] = ()
) -> Corpus:
    """Needs one column of each list. A .txt file without a header is one column, `text`."""

    def is_header(cells: Sequence[str]) -> bool:
        return all(not set(map(column_key, cells)).isdisjoint(names) for names in needed)

    wanted = " and ".join(dict.fromkeys(" or ".join(f"'{n}'" for n in each) for each in needed))
    rows: Iterable[Line]
    lines = read_text(path).split("\n") if kind_of(path) == ".txt" else None
    if lines is None or _has_header(lines, is_header):
        no_header = f"names {wanted}. Add it, or rename the columns."
        header, rows = read_rows(path, is_header, no_header, as_typed=True)
    elif all("\t" in line.strip() for line in lines if line.strip()) and any(lines):
        raise CausalcheckError(
            f"Every line of {path} holds a tab, so it seems to be a table, but no header names "
            f"{wanted}. Add one or, if the tabs are part of the texts, save it as JSON Lines."
        )
    elif is_header(header := ["text"]):
        rows = aligned_rows([path])
    else:
        raise CausalcheckError(f"{path} has one column, 'text', and the task needs {wanted}.")
    kept = {*optional, *(name for names in needed for name in names)}
    names = [key if key in kept else LABELS.get(key) for key in map(column_key, header)]
    if not (table := corpus_of(path, names, rows)):
        raise CausalcheckError(f"{path} holds no rows. Add some under its header.")
    # A column that names the documents still does so when a template uses it too.
    labels = [name for name in table.columns if LABELS.get(name) == DOCUMENT]
    if labels and DOCUMENT not in names:
        return replace(table, documents=[cell.strip() for cell in table.column(labels[0])])
    return table


def _has_header(lines: Sequence[str], is_header: Callable[[list[str]], bool]) -> bool:
    """Among sentences, a name without a tab beside it is a header only on the first line."""
    found = find_header(lines, is_header)
    return found is not None and (found[0] == 0 or "\t" in lines[found[0]])


def read_prompts(path: Path) -> list[str]:
    table = read_columns(path, [PROMPT_COLUMNS])
    return single_texts(table, next(name for name in PROMPT_COLUMNS if name in table.columns))


def single_texts(table: Corpus, column: str) -> list[str]:
    texts = table.column(column)
    if lists := [id_ for id_, text in zip(table.ids, texts, strict=True) if BETWEEN in text]:
        raise CausalcheckError(
            f"Row {lists[0]} of {table.name} has a list as '{column}', and a prompt needs one text."
        )
    return texts


def corpus_of(path: Path, names: Sequence[str | None], rows: Iterable[Line]) -> Corpus:
    """Columns without a name are left out."""
    used = [name for name in names if name]
    if repeated := [name.strip("()") for name in used if used.count(name) > 1]:
        raise CausalcheckError(f"{path} has two '{repeated[0]}' columns. Rename or remove one.")
    columns: dict[str, list[str]] = {name: [] for name in used}
    gaps: dict[str, str] = {}
    ids: dict[str, str] = {}
    for where, cells in rows:
        row = dict(zip(names, cells, strict=False))
        row |= {label: row[label].strip() for label in (ID, DOCUMENT) if label in row}
        for name in used:
            if not row[name] and name in (ID, DOCUMENT):
                label = name.strip("()")
                raise CausalcheckError(f"{where} has no {label}. Fill it in or remove the column.")
            columns[name].append(row[name])
            if not row[name]:
                gaps.setdefault(name, where)
        id_ = row.get(ID, str(len(ids) + 1))
        if id_ in ids:
            first = ids[id_].rpartition(", ")[2]
            raise CausalcheckError(f"{where} repeats the id '{id_}' of {first}. Change one.")
        ids[id_] = where
    columns.pop(ID, None)
    documents = columns.pop(DOCUMENT, list(ids))
    return Corpus(path.name, list(ids), documents, columns, gaps)
