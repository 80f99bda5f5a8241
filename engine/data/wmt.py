"""WMT24++: one JSON Lines file for each target language, joined on the segment."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from causalcheck.engine.data.corpus import Corpus, language_tag
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text

FIELDS = {
    "lp": str,
    "segment_id": int,
    "document_id": str,
    "is_bad_source": bool,
    "source": str,
    "target": str,
}


class Segment(NamedTuple):
    document: str
    source: str
    target: str
    where: str


def read_wmt(name: str, paths: Sequence[Path]) -> Corpus:
    """Drops the segments marked `is_bad_source`, as the data set's authors advise."""
    by_language: dict[str, dict[int, Segment]] = {}
    bad: set[int] = set()
    for path in paths:
        _read_file(path, by_language, bad)
    english = {id_: s for segments in by_language.values() for id_, s in segments.items()}
    ids = sorted(english.keys() - bad)
    cells = {"en": [(english[id_].source, english[id_].where) for id_ in ids]}
    for language, segments in by_language.items():
        for id_ in ids:
            if id_ not in segments or segments[id_].source != english[id_].source:
                raise CausalcheckError(
                    f"{english[id_].where} holds segment {id_}, which the '{language}' file lacks "
                    "or gives another source. Use files from one release of WMT24++."
                )
        cells[language] = [(segments[id_].target, segments[id_].where) for id_ in ids]
    return Corpus(
        name,
        ids=[str(id_) for id_ in ids],
        documents=[english[id_].document for id_ in ids],
        columns={tag: [text for text, _ in column] for tag, column in cells.items()},
        gaps={
            tag: where
            for tag, column in cells.items()
            for text, where in reversed(column)
            if not text.strip()
        },
    )


def _read_file(path: Path, by_language: dict[str, dict[int, Segment]], bad: set[int]) -> None:
    # Not splitlines(), which would also break at the Unicode separators inside a sentence.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except ValueError as error:
            raise CausalcheckError(f"{where} is not JSON. Give one object a line.") from error
        for field, kind in FIELDS.items():
            if not isinstance(row, dict) or not isinstance(row.get(field), kind):
                raise CausalcheckError(
                    f"{where} has no '{field}' of type {kind.__name__}. "
                    f"A WMT24++ row needs: {', '.join(FIELDS)}."
                )
        segments = by_language.setdefault(language_tag(row["lp"]).removeprefix("en_"), {})
        id_ = row["segment_id"]
        if id_ in segments:
            raise CausalcheckError(
                f"{where} repeats segment {id_} of {segments[id_].where}. Remove one of them."
            )
        segments[id_] = Segment(row["document_id"], row["source"], row["target"], where)
        if row["is_bad_source"]:
            bad.add(id_)
