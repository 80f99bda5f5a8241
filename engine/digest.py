"""Content hashes, which name everything that is stored."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path


def digest(*parts: object) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def texts_digest(texts: Sequence[str]) -> str:
    """Several times as fast as `digest`, for the million texts of a large study."""
    joined = "".join([str(list(map(len, texts))), *texts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()


def row_key(common: str, row: str) -> str:
    """From two hashes. Rows that are read together lie together in the store's index."""
    return common[:32] + row[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(*patterns: str) -> str:
    """A hash of the engine's own files, so that changed code never replays old results."""
    engine = Path(__file__).parent
    return digest([file_digest(path) for glob in patterns for path in sorted(engine.glob(glob))])
