"""Telling the files of a report from a user's own, by what they hold."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError

JSON, HTML, EXAMPLES = "report.json", "report.html", "examples.parquet"
OF_A_RUN = EXAMPLES, HTML, JSON
"""The JSON comes last, since it says that the others are there."""
FIGURES = "figures"
"""The folder of the PDF and SVG files."""
IN_TEX, IN_A_FIGURE = "% Written by causalcheck.", "Drawn by causalcheck."
OPENINGS = {
    HTML: r'<!doctype html>\s<html lang="en">\s<head>.*<title>causalcheck: ',
    "summary.md": r"## [^\n]*: (\d+ of \d+ claims supported|[^\n]*\n\nThe study '.*' (tested|was))",
    "effects.csv": r'"claim","claim_verdict","setting","name","metric","alternative",',
    "outputs.csv": r'"claim","effect","metric","id","shown_as",',
    **dict.fromkeys(["verdicts.tex", "published.tex", "methods.tex", "figures.tex"], IN_TEX),
    "effects.tex": IN_TEX
    + r"|\\begin\{tabular\}\S+\s+\\toprule\s+setting +& edit +& metric +& base ",
}
OPENING_BYTES = 1000


def is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.name in (JSON, EXAMPLES):
        return _is_report(path) if path.name == JSON else _is_table(path)
    if path.suffix in (".pdf", ".svg"):
        return IN_A_FIGURE.encode() in path.read_bytes()
    with path.open("rb") as file:
        opening = file.read(OPENING_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return re.match(OPENINGS[path.name], opening.lstrip(), re.DOTALL) is not None


def our_files(folder: Path) -> list[Path]:
    names = dict.fromkeys([*OPENINGS, *OF_A_RUN])
    drawn = sorted(p for p in folder.glob(f"{FIGURES}/[0-9]*") if p.suffix in (".pdf", ".svg"))
    return list(filter(is_ours, [*drawn, *(folder / name for name in names)]))


def name_of(file: Path) -> str:
    """The path of one of our files within its report's folder."""
    return f"{FIGURES}/{file.name}" if file.suffix in (".pdf", ".svg") else file.name


def check_free(folder: Path, names: Iterable[str], option: str) -> None:
    """Refuses a folder in which a name that is needed belongs to a file of the user's."""
    if folder.exists() and not folder.is_dir():
        raise CausalcheckError(f"{folder} is not a folder. Name one with {option}.")
    for path in (folder / name for name in names):
        is_blocked = path.parent.exists() and not path.parent.is_dir()
        if is_blocked or (path.exists() and not is_ours(path)):
            raise CausalcheckError(
                f"{path.parent if is_blocked else path} is not a file that causalcheck wrote, and "
                f"the report needs its name. Move it, or name another folder with {option}."
            )


def _is_report(path: Path) -> bool:
    try:
        found = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        return False
    return isinstance(found, dict) and {"schema", "claims", "provenance", "study"} <= found.keys()


def _is_table(path: Path) -> bool:
    import pyarrow.parquet

    try:
        names = pyarrow.parquet.read_schema(path).names
    except OSError, pyarrow.ArrowException:
        return False
    return bool(names[:6] == ["series", "setting", "arm", "metric", "example", "cluster"])
