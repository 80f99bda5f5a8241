"""Content hashes, which name everything that is stored."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from causalcheck.engine.errors import CausalcheckError


def digest(*parts: object) -> str:
    """The SHA-256 of values that JSON can hold, and of dataclasses of them."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_fields).encode()).hexdigest()


def _fields(value: Any) -> dict[str, object]:
    if isinstance(value, Mapping):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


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
    found = {pattern: sorted(engine.glob(pattern)) for pattern in patterns}
    if lacking := [pattern for pattern, paths in found.items() if not paths]:
        raise CausalcheckError(
            f"No file of causalcheck's engine matches '{lacking[0]}', so stored results could "
            "outlive a change to its code. Install causalcheck again, with its source files."
        )
    return digest([file_digest(path) for paths in found.values() for path in paths])
