"""Text files whose lines correspond, one file a language."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from causalcheck.engine.data.languages import CODES, language_of
from causalcheck.engine.data.rows import Row
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text


def aligned_files(path: Path) -> dict[str, Path]:
    """By language. `path` is their folder, the name that they start with, or one of them."""
    if path.is_dir():
        corpora = _corpora(path)
    else:
        name = (_parts(path) or [None])[0] if path.is_file() else path.name
        corpora = {stem: files for stem, files in _corpora(path.parent).items() if stem == name}
    if len(corpora) > 1:
        raise CausalcheckError(
            f"{path} holds several corpora: {', '.join(corpora)}. "
            f"Name one, as in {path / max(corpora)}."
        )
    by_language: dict[str, Path] = {}
    for file, language in next(iter(corpora.values()), {}).items():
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


def _corpora(folder: Path) -> dict[str, dict[Path, str]]:
    """By name, files and their languages. Any short word could be a code, so one must be known."""
    named: dict[str, dict[Path, str]] = {}
    for file in sorted(folder.glob("*")):
        if (parts := _parts(file)) and file.is_file():
            named.setdefault(parts[0], {})[file] = parts[1]
    return {
        stem: files
        for stem, files in named.items()
        if len(files) > 1 and any(tag.partition("_")[0] in CODES for tag in files.values())
    }


def _parts(file: Path) -> tuple[str, str] | None:
    """Its name less the language, and the language: news.fr, news.fr.txt or fr.txt."""
    stem, _, last = file.name.removesuffix(".txt").removesuffix(".TXT").rpartition(".")
    language = language_of(last)
    return (stem, language) if language and not file.name.startswith(".") else None
