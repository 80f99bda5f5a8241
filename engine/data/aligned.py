"""Text files whose lines correspond, one file a language."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from causalcheck.engine.data.languages import is_known, language_of
from causalcheck.engine.data.rows import TABLES, Line
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import kind_of, read_text

Files = dict[Path, str]
"""Each with its language."""

SIDE = re.compile(r"[.-](src|ref([.-]A)?)$", re.IGNORECASE)
"""As in newstest2019-src.eng and newstest2021.de-en.ref.A.en. Second references are left apart."""
DOCUMENT_IDS = re.compile(r"(.*?)[._-]?(doc(ument)?[_-]?ids?|docs|documents)(\.(txt|tsv))?(\.gz)?")
SEGMENT = re.compile(r'<doc\b[^>]*?\bdocid="([^"]*)"|<seg\b[^>]*>(.*?)</seg>', re.I | re.S)


def aligned_files(path: Path) -> tuple[str, dict[str, Path]]:
    """Their shared name, and each by language. `path` is their folder, that name, or one file."""
    if path.is_dir():
        named = _named(path)
    else:
        name = (_parts(path) or [None])[0] if path.is_file() else path.name
        named = {stem: files for stem, files in _named(path.parent).items() if stem == name}
    # Any short word could be a code, so one of a corpus's must be known.
    corpora = {s: f for s, f in named.items() if len(f) > 1 and any(map(is_known, f.values()))}
    if len(corpora) > 1:
        raise CausalcheckError(
            f"{path} holds several corpora: {', '.join(corpora)}. "
            f"Name one, as in {path / max(corpora)}."
        )
    stem, files = next(iter(corpora.items()), ("", {}))
    by_language: dict[str, Path] = {}
    for file, language in files.items():
        if (other := by_language.setdefault(language, file)) != file:
            raise CausalcheckError(f"{other} and {file} are both '{language}'. Keep one of them.")
    for file, language in (pair for each in named.values() for pair in each.items()):
        is_new = files and is_known(language) and language not in by_language
        if is_new and _count_lines(file) == _count_lines(member := next(iter(files))):
            raise CausalcheckError(
                f"{file} is named unlike {member.name}, so it may or may not belong to that "
                f"corpus. Rename it if it does. If not, name {member} in place of the folder."
            )
    return stem, by_language


def documents_of(stem: str, member: Path) -> tuple[Path, list[str]] | None:
    """Each line's document, if the corpus says, with the file that says it."""
    if kind_of(member) == ".sgm":
        return member, [document for document, _ in _segments(member)]
    folder = member.absolute().parent
    # FLORES and NTREX keep theirs a folder further up.
    for file in (folder / f"metadata_{stem}.tsv", folder.parent / f"metadata_{stem}.tsv"):
        if file.is_file() and (lines := read_lines(file))[0].startswith("URL\t"):
            return file, [line.partition("\t")[0] for line in lines[1:]]
    above = [folder.parent / "DOCUMENT_IDS.tsv"] if folder.name.startswith("NTREX") else []
    for file in [*sorted(folder.iterdir()), *above]:
        match = DOCUMENT_IDS.fullmatch(file.name.lower())
        if match and file.is_file() and match[1] in ("", stem.lower()):
            return file, read_lines(file)
    return None


def aligned_rows(
    files: Sequence[Path], documents: tuple[Path, list[str]] | None = None
) -> Iterator[Line]:
    """A cell for each file, and a last one for the document if that is given."""
    columns = [(file, read_lines(file)) for file in files] + ([documents] if documents else [])
    (short, fewest), (long, most) = (pick(columns, key=lambda c: len(c[1])) for pick in (min, max))
    if len(fewest) < len(most):
        raise CausalcheckError(
            f"{short} ends at line {len(fewest)}, and {long} at line {len(most)}. "
            "Give every file the same sentences, one on each line."
        )
    for number, cells in enumerate(zip(*(lines for _, lines in columns), strict=True), start=1):
        if any(cells[: len(files)]):
            file = columns[cells.index("") if "" in cells else 0][0]
            yield f"{file}, line {number}", list(cells)


def read_lines(path: Path) -> list[str]:
    if kind_of(path) == ".sgm":
        return [text for _, text in _segments(path)]
    # Not splitlines(), which would also break at the Unicode separators inside a sentence.
    text = unicodedata.normalize("NFC", read_text(path))
    return [line.strip() for line in text.rstrip().split("\n")]


def _count_lines(path: Path) -> int | None:
    try:
        return len(read_lines(path))
    except CausalcheckError:  # a file such as vector.pt is no Portuguese text
        return None


def _segments(path: Path) -> Iterator[tuple[str, str]]:
    """WMT's SGML is not well-formed, so no XML parser reads it."""
    document = ""
    for match in SEGMENT.finditer(unicodedata.normalize("NFC", read_text(path))):
        if match[2] is None:
            document = match[1]
        else:
            yield document, re.sub(r"&#?\w+;", lambda m: html.unescape(m[0]), match[2]).strip()


def _named(folder: Path) -> dict[str, Files]:
    named: dict[str, Files] = {}
    for file in sorted(folder.glob("*")):
        if (parts := _parts(file)) and file.is_file():
            named.setdefault(parts[0], {})[file] = parts[1]
    return named


def _parts(file: Path) -> tuple[str, str] | None:
    """Its name less the language, and the language: news.fr, fr.txt or fra_Latn.devtest."""
    name = re.sub(r"(?i)(\.(txt|sgm))?(\.gz)?$", "", file.name)
    if file.name.startswith(".") or kind_of(file) in TABLES or DOCUMENT_IDS.fullmatch(name.lower()):
        return None
    stem, _, last = name.rpartition(".")
    if last in ("dev", "devtest", "test") and language_of(stem):
        stem, last = last, stem
    # sacrebleu writes wmt19.de-en.src and wmt19.de-en.ref.
    elif last in ("src", "ref") and (pair := re.search(r"\b([a-z]{2})-([a-z]{2})$", stem)):
        last = pair[1 if last == "src" else 2]
    language = language_of(last)
    return (SIDE.sub("", stem), language) if language else None
