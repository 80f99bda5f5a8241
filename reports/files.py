"""Writing a report's files."""

import os
import shutil
from pathlib import Path

from pydantic import ValidationError

from causalcheck.reports.html import render_html
from causalcheck.reports.schema import Report

JSON, HTML, LAST_GOOD = "report.json", "report.html", "last-good"


def write_report(report: Report, folder: Path) -> None:
    """A report with errors or gaps first sets a complete one aside, in `last-good/`."""
    contents = {JSON: report.to_json(), HTML: render_html(report).encode()}
    folder.mkdir(parents=True, exist_ok=True)
    if not report.is_good and _holds_good_report(folder):
        (folder / LAST_GOOD).mkdir(exist_ok=True)
        for name in contents.keys() & {path.name for path in folder.iterdir()}:
            shutil.copy2(folder / name, folder / LAST_GOOD)
    for name, content in contents.items():
        unfinished = folder / f".{name}.{os.getpid()}"
        unfinished.write_bytes(content)
        unfinished.replace(folder / name)


def _holds_good_report(folder: Path) -> bool:
    try:
        return Report.from_json((folder / JSON).read_bytes()).is_good
    except (FileNotFoundError, ValidationError):
        return False
