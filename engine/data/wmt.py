"""WMT24++: one JSON Lines file for each target language, joined on the segment."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from pydantic import BaseModel

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.jsonl import rows_of
from causalcheck.engine.data.languages import column_key
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import read_text


class Segment(BaseModel, coerce_numbers_to_str=True):
    lp: str
    segment_id: int
    document_id: str
    is_bad_source: bool
    source: str
    target: str


def is_wmt(path: Path) -> bool:
    first = read_text(path).lstrip().partition("\n")[0]
    return '"lp"' in first or '"is_bad_source"' in first


def read_wmt(name: str, paths: Sequence[Path]) -> Corpus:
    """Drops the segments marked `is_bad_source`."""
    english: dict[int, tuple[Segment, str]] = {}
    targets: dict[str, dict[int, str]] = {}
    gaps: dict[str, str] = {}
    files = (rows_of(read_text(path), path, Segment, "a WMT24++ row") for path in paths)
    for segment, where in chain.from_iterable(files):
        id_, language = segment.segment_id, column_key(segment.lp).removeprefix("en_")
        column = targets.setdefault(language, {})
        if segment.is_bad_source:
            continue
        if id_ in column:
            raise CausalcheckError(f"{where} repeats segment {id_}. Remove one of the two.")
        column[id_] = segment.target
        first, first_where = english.setdefault(id_, (segment, where))
        if segment.source != first.source:
            raise CausalcheckError(
                f"{where} gives segment {id_} a source text that differs from that in "
                f"{first_where}. Use files from one release of WMT24++."
            )
        for tag, text in (("en", segment.source), (language, segment.target)):
            if not text.strip():
                gaps.setdefault(tag, where)

    ids = sorted(english)
    columns = {"en": [english[id_][0].source for id_ in ids]}
    for language, column in targets.items():
        if lacking := english.keys() - column.keys():
            raise CausalcheckError(
                f"{english[min(lacking)][1]} holds segment {min(lacking)}, which the '{language}' "
                "file lacks. Use whole files from one release of WMT24++."
            )
        columns[language] = [column[id_] for id_ in ids]
    documents = [english[id_][0].document_id for id_ in ids]
    return Corpus(name, [str(id_) for id_ in ids], documents, columns, gaps)
