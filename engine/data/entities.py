"""Sentences with named entities, as WikiANN has them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from causalcheck.engine.data.items import Item
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import read_text

Sentence = Sequence[tuple[str, str]]
"""Tokens with their IOB2 tags."""

TAGS = dict(enumerate(["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]))
SPLIT_BY_CHARACTER = ("zh", "ja", "th")
SPACE = "#"
"""In those languages."""


def read_entities(path: Path, language: str) -> list[Item]:
    """Reads `token<TAB>tag` lines or WikiANN's Parquet. A reference has an entity a line."""
    sentences = _parquet(path) if path.suffix.lower() == ".parquet" else _columns(path)
    return [
        Item(
            _joined([token for token, _ in sentence], language),
            "\n".join(_joined(tokens, language) for tokens in _entities(sentence)),
        )
        for sentence in sentences
        if sentence
    ]


def _entities(sentence: Sentence) -> list[list[str]]:
    entities: list[list[str]] = []
    previous, spaces = "O", list[str]()
    for token, tag in sentence:
        if tag == "O" and not token.strip(SPACE):  # WikiANN tags it O even inside a name
            spaces.append(token)
            continue
        if tag.startswith("I-") and tag[1:] == previous[1:]:
            entities[-1] += [*spaces, token]
        elif tag != "O":
            entities.append([token])
        previous, spaces = tag, []
    return entities


def _joined(tokens: Sequence[str], language: str) -> str:
    if language in SPLIT_BY_CHARACTER:
        return "".join(tokens).replace(SPACE, " ").strip()
    return " ".join(tokens)


def _columns(path: Path) -> Iterator[Sentence]:
    sentence: list[tuple[str, str]] = []
    text = unicodedata.normalize("NFC", read_text(path))
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        cells = line.strip().split("\t" if "\t" in line else None)
        if not line.strip() or cells[0] == "-DOCSTART-":
            yield sentence
            sentence = []
        elif len(cells) > 1 and re.fullmatch(r"O|[BI]-\w+", tag := cells[-1].strip()):
            sentence.append((cells[0].strip(), tag))  # CoNLL has other columns between them
        else:
            raise CausalcheckError(
                f"{path}, line {number} is not a token with its tag. Write a token, a tab and a "
                "tag such as O or B-PER, with an empty line after each sentence."
            )


def _parquet(path: Path) -> list[Sentence]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path, columns=["tokens", "ner_tags"])
        return [
            list(zip(row["tokens"], [TAGS[tag] for tag in row["ner_tags"]], strict=True))
            for row in table.to_pylist()
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CausalcheckError(
            f"Cannot read {path}: {first_line(error)}. Give a Parquet file with tokens and, for "
            "each, one of WikiANN's ner_tags, 0 to 6."
        ) from error
