"""Reading the text files that users bring."""

from pathlib import Path

from causalcheck.engine.errors import CausalcheckError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CausalcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise CausalcheckError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
