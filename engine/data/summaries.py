"""Articles with summaries, as XL-Sum has them."""

import tarfile
import unicodedata
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from causalcheck.engine.data.items import Item
from causalcheck.engine.data.jsonl import rows_of
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import check_unpacked, read_text

Filled = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Article(BaseModel):
    text: Filled
    summary: Filled


def read_summaries(path: Path) -> list[Item]:
    """Reads a JSON Lines file, or the test split in one of XL-Sum's archives."""
    text = _test_split(path) if path.name.lower().endswith(".tar.bz2") else read_text(path)
    rows = rows_of(unicodedata.normalize("NFC", text), path, Article, "an article")
    return [Item(article.text, article.summary) for article, _ in rows]


def _test_split(path: Path) -> str:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith("_test.jsonl") and (file := archive.extractfile(member)):
                    check_unpacked(path, member.size)
                    return file.read().decode("utf-8-sig")
    except (tarfile.TarError, OSError, EOFError, UnicodeDecodeError) as error:
        raise CausalcheckError(
            f"Cannot read {path}: {first_line(error)}. Download it again."
        ) from error
    raise CausalcheckError(f"{path} holds no *_test.jsonl. Give one of XL-Sum's archives.")
