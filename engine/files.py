"""Reading the text files that users bring."""

from pathlib import Path

from causalcheck.engine.errors import CausalcheckError

MOST_BYTES = 2**30


def read_text(path: Path) -> str:
    check_size(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CausalcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise CausalcheckError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def check_size(path: Path) -> None:
    if path.is_file() and (size := path.stat().st_size) > MOST_BYTES:
        raise CausalcheckError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES / 2**30:g}. "
            "Save the rows that you need in a file of their own."
        )
