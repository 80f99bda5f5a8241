"""Text files whose lines correspond, one file a language."""

import glob
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from causalcheck.engine.data.languages import language_of
from causalcheck.engine.data.rows import Row
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text


def aligned_files(path: Path) -> dict[str, Path]:
    """By language. `path` is their folder, the name that they start with, or one of them."""
    if path.is_file():
        name = _parts(path)
        files = [file for file in path.parent.iterdir() if name and _stem(file) == name[0]]
    elif path.is_dir():
        files = list(path.iterdir())
    else:
        files = [
            f for f in path.parent.glob(f"{glob.escape(path.name)}.*") if _stem(f) == path.name
        ]
    named = {file: parts for file in sorted(files) if file.is_file() and (parts := _parts(file))}
    if len(stems := sorted({stem for stem, _ in named.values()})) > 1:
        raise CausalcheckError(
            f"{path} holds several corpora: {', '.join(stems)}. Name one, as in {path / stems[-1]}."
        )
    by_language: dict[str, Path] = {}
    for file, (_, language) in named.items():
        if (other := by_language.setdefault(language, file)) != file:
            raise CausalcheckError(f"{other} and {file} are both '{language}'. Keep one of them.")
    return by_language


def aligned_rows(files: Sequence[Path]) -> Iterator[Row]:
    columns = [read_lines(file) for file in files]
    shortest, longest = (
        pick(range(len(files)), key=lambda i: len(columns[i])) for pick in (min, max)
    )
    if (count := len(columns[shortest])) < len(columns[longest]):
        raise CausalcheckError(
            f"{files[shortest]} ends at line {count}, and {files[longest]} at line "
            f"{len(columns[longest])}. Give every file one line a sentence."
        )
    for number, cells in enumerate(zip(*columns, strict=True), start=1):
        if any(cells):
            file = files[cells.index("") if "" in cells else 0]
            yield f"{file}, line {number}", list(cells)


def read_lines(path: Path) -> list[str]:
    # Not splitlines(), which would also break at the Unicode separators inside a sentence.
    text = unicodedata.normalize("NFC", read_text(path))
    return [line.strip() for line in text.rstrip().split("\n")]


def _parts(file: Path) -> tuple[str, str] | None:
    """Its name less the language, and the language: news.fr, news.fr.txt or fr.txt."""
    stem, _, last = file.name.removesuffix(".txt").removesuffix(".TXT").rpartition(".")
    language = language_of(last)
    return (stem, language) if language and not file.name.startswith(".") else None


def _stem(file: Path) -> str | None:
    return parts[0] if (parts := _parts(file)) else None
