"""The discovery and evaluation splits."""

from collections import Counter

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError


def split(
    corpus: Corpus, discovery_rows: int, seed: int, key: str = "data.discovery_rows"
) -> tuple[list[int], list[int]]:
    """Row numbers for discovery and for evaluation.

    Evaluation rows take turns between documents, so any first part of them spans the most.
    """
    if discovery_rows >= len(corpus):
        raise CausalcheckError(
            f"{corpus.name} has {len(corpus)} rows, and the study keeps {discovery_rows} for "
            f"discovery, which leaves none to evaluate. Lower {key}."
        )
    # Hashes of ids shuffle alike in every release of NumPy, and in any order of the file.
    shuffled = sorted(range(len(corpus)), key=lambda row: digest(seed, corpus.ids[row]))
    turn: dict[int, int] = {}
    taken: Counter[str] = Counter()
    for row in shuffled[discovery_rows:]:
        turn[row] = taken[corpus.documents[row]]
        taken[corpus.documents[row]] += 1
    return shuffled[:discovery_rows], sorted(turn, key=turn.__getitem__)
