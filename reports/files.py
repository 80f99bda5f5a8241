"""A report's folder."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import read_text
from causalcheck.reports.evidence import Examples, join
from causalcheck.reports.html import render_html
from causalcheck.reports.published import with_one_label
from causalcheck.reports.schema import Report

JSON, HTML, EXAMPLES, LAST_GOOD = "report.json", "report.html", "examples.parquet", "last-good"


def write_report(report: Report, evidence: Iterable[bytes | Path], folder: Path) -> None:
    """Nothing is replaced until all is written. A flawed report sets a good one aside first."""
    new, report = folder / ".unfinished", with_one_label(report)
    try:
        with FileLock(folder / ".lock"), ExitStack() as afterwards:  # two runs may end at once
            new.mkdir(exist_ok=True)
            afterwards.callback(shutil.rmtree, new)
            join(evidence, new / EXAMPLES)
            (new / HTML).write_text(render_html(report, Examples(new / EXAMPLES)), encoding="utf-8")
            (new / JSON).write_bytes(report.to_json())
            if not report.is_good and _holds_good_report(folder):
                (folder / LAST_GOOD).mkdir(exist_ok=True)
                _move(folder, folder / LAST_GOOD)
            _move(new, folder)
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise CausalcheckError(f"Cannot write the report to {folder}: {cause}.") from error


def read_report(path: Path) -> Report:
    """`path` is a report's folder, or its JSON file."""
    file = path / JSON if path.is_dir() else path
    try:
        return Report.from_json(read_text(file))
    except ValidationError as error:
        raise CausalcheckError(
            f"{file} is not a report that this release can read ({first_problem(error)}). "
            "If a later release wrote it, upgrade causalcheck."
        ) from None


def examples_file(path: Path) -> Path:
    return path / EXAMPLES if path.is_dir() else path.with_name(EXAMPLES)


def _move(source: Path, target: Path) -> None:
    for name in (EXAMPLES, HTML, JSON):  # the JSON last, since it says that the others are there
        if (source / name).is_file():
            (source / name).replace(target / name)


def _holds_good_report(folder: Path) -> bool:
    try:
        return Report.from_json((folder / JSON).read_bytes()).is_good
    except FileNotFoundError:
        return False
    except ValidationError:  # a later release's may well be good
        return not (folder / LAST_GOOD).exists()
