"""Known entities with their unknown twins, from a table of pairs or from cloze facts."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from causalcheck.engine.data.entities import SPLIT_BY_CHARACTER
from causalcheck.engine.data.items import find_file
from causalcheck.engine.data.joining import as_continuation
from causalcheck.engine.data.languages import language_of
from causalcheck.engine.data.rows import read_rows
from causalcheck.engine.errors import CausalcheckError

ENTITY = "{entity}"
PAIR_COLUMNS, CLOZE_COLUMNS = {"prompt", "known", "unknown", "answer"}, {"prompt", "ans", "subject"}


@dataclass(frozen=True)
class Pair:
    id: str
    relation: str
    before: str
    known: str
    unknown: str
    after: str
    """A prompt is `before`, one of the two entities, and `after`."""
    answer: str
    """As it follows the prompt, with its space."""
    wrong_answers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pairs:
    pairs: list[Pair]
    unusable: int = 0
    """Cloze facts that do not end in their answer, or whose subject has no twin."""


def read_pairs(path: Path, language: str) -> Pairs:
    """Reads a file with a `language` column, a file of that language alone, or a folder of them."""
    file = find_file(path, language, "entities") if path.is_dir() else path
    header, lines = read_rows(
        file,
        lambda cells: any(c <= set(map(str.lower, cells)) for c in (PAIR_COLUMNS, CLOZE_COLUMNS)),
        "names the columns of pairs, such as: id,language,prompt,known,unknown,answer",
    )
    names = [name.lower() for name in header]
    rows: dict[str, tuple[dict[str, str], str]] = {}
    for where, typed in lines:
        # A no-break space from a web page would be a token of its own, and shift every position.
        cells = [cell.replace("\N{NO-BREAK SPACE}", " ") for cell in typed]
        row = dict(zip(names, cells, strict=False))
        needed = {"id", "language", *PAIR_COLUMNS, *CLOZE_COLUMNS}
        if empty := [name for name in row if name in needed and not row[name]]:
            raise CausalcheckError(f"{where} has no {empty[0]}. Fill it in or remove the row.")
        if (language_of(row.get("language", language)) or "").partition("_")[0] == language:
            if (id_ := row.get("id", str(len(rows) + 1))) in rows:
                raise CausalcheckError(
                    f"{where} repeats the id '{id_}' of {rows[id_][1]}. Change one."
                )
            rows[id_] = row, where
    is_cloze = not PAIR_COLUMNS.issubset(names)
    pairs = [
        pair
        for id_, (row, where) in rows.items()
        for pair in (_cloze(id_, row) if is_cloze else [_pair(id_, row, where, language)])
    ]
    if not pairs:
        raise CausalcheckError(
            f"{file} has no usable pair in '{language}'. Add some, or change entities.languages."
        )
    return Pairs(pairs, len(rows) - len(pairs))


def _pair(id_: str, row: dict[str, str], where: str, language: str) -> Pair:
    if row["prompt"].count(ENTITY) != 1 or row["known"] == row["unknown"]:
        raise CausalcheckError(
            f"{where} needs {ENTITY} once in its prompt, and two different entities to put there."
        )
    before, after = row["prompt"].split(ENTITY)
    answer = row["answer"]
    if attached := row.get("attached") or language in SPLIT_BY_CHARACTER:
        try:
            answer = answer if TypeAdapter(bool).validate_python(attached) else f" {answer}"
        except ValidationError:
            raise CausalcheckError(f"{where} has a bad 'attached'. Write true or false.") from None
    else:
        answer = as_continuation(before + row["known"] + after, answer)
    relation = row.get("relation") or row["prompt"]
    return Pair(id_, relation, before, row["known"], row["unknown"], after, answer)


def _cloze(id_: str, row: dict[str, str]) -> Iterator[Pair]:
    """The twin is the subject with the letters of each word shuffled."""
    subject, shuffler = row["subject"], random.Random(row["subject"])
    match = re.fullmatch(rf"(.*?){re.escape(subject)}(.*?)(\s*)<mask>\W*", row["prompt"], re.S)

    def shuffled(word: re.Match[str]) -> str:
        letters = "".join(sorted(word[0].lower(), key=lambda _: shuffler.random()))
        return letters.capitalize() if word[0][0].isupper() else letters

    twin = re.sub(r"[^\W\d]+", shuffled, subject)
    if match and twin.lower() != subject.lower():
        before, after, space = match.groups()
        others = (name.strip() for name in row.get("candidate ans", "").split(","))
        wrong = tuple(space + name for name in others if name and name != row["ans"])
        yield Pair(
            id_, before + ENTITY + after, before, subject, twin, after, space + row["ans"], wrong
        )
