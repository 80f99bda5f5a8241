"""Reading a parallel corpus from disk."""

from fnmatch import fnmatch
from pathlib import Path

from causalcheck.engine.data.aligned import aligned_files, aligned_rows, documents_of
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.rows import TABLES
from causalcheck.engine.data.table import DOCUMENT, corpus_of, read_languages
from causalcheck.engine.data.wmt import is_wmt, read_wmt
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.files import kind_of


def read_parallel(path: str | Path) -> Corpus:
    """Reads a table with a column for each language, WMT24++ files, or line-aligned text files."""
    path = Path(path).expanduser()
    inside = sorted(path.iterdir()) if path.is_dir() else []
    if wmt := [
        file for file in inside if fnmatch(file.name.lower().removesuffix(".gz"), "en-*.jsonl")
    ]:
        corpus = read_wmt(path.name, wmt)
    elif kind_of(path) == ".jsonl" and is_wmt(path):
        corpus = read_wmt(path.name, [path])
    elif kind_of(path) not in TABLES and (found := aligned_files(path))[1]:
        languages, files = list(found[1]), list(found[1].values())
        documents = documents_of(found[0], files[0])
        names = [*languages, DOCUMENT] if documents else languages
        corpus = corpus_of(path, names, aligned_rows(files, documents))
    else:
        corpus = corpus_of(path, [], []) if path.is_dir() else read_languages(path)
    if not corpus:
        raise CausalcheckError(
            f"{path} holds no rows. Name a table with a column for each language, a folder of "
            "WMT24++ files such as en-ja_JP.jsonl, or line-aligned files such as news.en and "
            "news.fr."
        )
    return corpus
