"""Reading a parallel corpus from disk."""

from fnmatch import fnmatch
from pathlib import Path

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.table import read_table
from causalcheck.engine.data.wmt import read_wmt
from causalcheck.engine.errors import CausalcheckError


def read_parallel(path: str | Path) -> Corpus:
    """Reads a CSV or TSV file with a column a language, or WMT24++ files (one, or a folder)."""
    path = Path(path).expanduser()
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if fnmatch(f.name.lower(), "en-*.jsonl"))
        corpus = read_wmt(path.name, files)
    elif path.suffix.lower() == ".jsonl":
        corpus = read_wmt(path.name, [path])
    else:
        corpus = read_table(path)
    if not corpus:
        raise CausalcheckError(
            f"{path} holds no rows. Name a CSV or TSV file with a column a language, or a folder "
            "of WMT24++ files such as en-ja_JP.jsonl."
        )
    return corpus
