"""Reading the files that users bring, within a limit of size."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError, first_line

MOST_BYTES = 2**30


def kind_of(path: Path) -> str:
    """The ending that says what it holds, whether or not it is compressed."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise CausalcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise CausalcheckError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def read_bytes(path: Path) -> bytes:
    """Unpacked, if its name ends in .gz."""
    check_size(path)
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            check_unpacked(path, file.seek(MOST_BYTES + 1))  # which counts, and keeps nothing
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CausalcheckError(
            f"Cannot unpack {path}: {first_line(error)}. Download or compress it again."
        ) from error
    except OSError as error:
        raise CausalcheckError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def check_size(path: Path) -> None:
    """A workbook, a .pt and an .npz file are zip archives, and count as they would unpacked."""
    if not path.is_file():
        return
    if (size := path.stat().st_size) > MOST_BYTES:
        raise CausalcheckError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES / 2**30:g}. "
            "Save the rows that you need in a file of their own."
        )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_unpacked(path, sum(member.file_size for member in archive.infolist()))


def check_unpacked(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise CausalcheckError(
            f"{path} is too large once unpacked: the limit is {MOST_BYTES / 2**30:g} GiB. "
            "Save the part that you need in a file of its own."
        )
