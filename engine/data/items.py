"""The data of other tasks: texts, each with one reference."""

import re
from dataclasses import dataclass
from pathlib import Path

from causalcheck.engine.data.languages import CODES
from causalcheck.engine.errors import CausalcheckError

SUFFIXES = (".jsonl", ".tar.bz2", ".tsv", ".conll", ".parquet", ".jsonl.gz", ".tsv.gz", ".conll.gz")


@dataclass(frozen=True)
class Item:
    text: str
    reference: str


def find_file(folder: Path, language: str, key: str) -> Path:
    """The file whose path names the language, by code or in English; of several, the test one."""
    if not folder.is_dir():
        raise CausalcheckError(f"{folder} is not a folder. Correct {key}.path.")
    words = {
        path: re.split("[^a-z]+", str(path.relative_to(folder)).lower())
        for path in sorted(folder.rglob("*"))
        if path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".")
    }
    found = [path for path in words if language in (CODES.get(w, w) for w in words[path])]
    found = [path for path in found if "test" in words[path]] or found
    if not found:
        raise CausalcheckError(
            f"{folder} has no file for the language '{language}'. Add one that is named for it, "
            f"or leave the language out of {key}.languages."
        )
    if len(found) > 1:
        names = [str(path.relative_to(folder)) for path in found]
        raise CausalcheckError(
            f"{folder} has several files for '{language}': {', '.join(names)}. "
            "Keep one of them there."
        )
    return found[0]
