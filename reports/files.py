"""A report's folder. It holds one report, and whatever else the user keeps there."""

import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import read_text
from causalcheck.reports.evidence import Examples, join
from causalcheck.reports.html import render_html
from causalcheck.reports.marks import (
    EXAMPLES,
    HTML,
    JSON,
    OF_A_RUN,
    check_free,
    is_ours,
    name_of,
    our_files,
)
from causalcheck.reports.merge import conflicts
from causalcheck.reports.published import with_one_label
from causalcheck.reports.renderings import Renderings
from causalcheck.reports.schema import Report

LAST_GOOD, EARLIER, SCRATCH = "last-good", "earlier-reports", ".causalcheck"


def write_report(
    report: Report, evidence: Iterable[bytes | Path], folder: Path, option: str
) -> Path | None:
    """Nothing is replaced until all is written. Returns where an earlier report has gone."""
    new, report = folder / SCRATCH / "unfinished", with_one_label(report)
    try:
        check_free(folder, OF_A_RUN, option)
        with FileLock(folder / SCRATCH / "lock"), ExitStack() as afterwards:  # runs may end at once
            new.mkdir(exist_ok=True)
            afterwards.callback(shutil.rmtree, new)
            join(evidence, new / EXAMPLES)
            (new / HTML).write_bytes(render_html(report, Examples(new / EXAMPLES)).encode())
            (new / JSON).write_bytes(report.to_json())
            kept = _make_way(folder, report, folder)
            _move([new / name for name in OF_A_RUN], folder)
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise CausalcheckError(f"Cannot write the report to {folder}: {cause}.") from error
    return kept


def write_renderings(
    path: Path, formats: Iterable[str], folder: Path
) -> tuple[list[str], Path | None]:
    """Writes a report's page or exports. Returns their names, and where differing files went."""
    report, table = read_report(path), examples_file(path)
    renderings = Renderings(report, Examples(table) if table.is_file() else None)
    check_free(folder, names := renderings.names(formats), "--out")
    is_home = is_ours(folder / JSON)
    if is_home and folder / JSON not in (path, path / JSON) and _held_in(folder) != report:
        raise CausalcheckError(f"{folder} holds another report. Name another folder with --out.")
    held = [file for file in our_files(folder) if file.name not in (JSON, EXAMPLES)]
    contents = {
        name: renderings.made(name) for name in dict.fromkeys([*names, *map(name_of, held)])
    }
    # One that differs is of another report or release, or the user has edited it.
    differing = [file for file in held if file.read_bytes() != contents[name_of(file)]]
    kept = _set_aside(differing, folder, "renderings")
    for name in [*names, *(map(name_of, differing) if is_home else ())]:
        if (content := contents[name]) is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return names, kept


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


def _make_way(folder: Path, report: Report, top: Path) -> Path | None:
    """Clears `folder` for `report`, keeping under `top` whatever that does not say again."""
    files, earlier = our_files(folder), _held_in(folder)
    if earlier and _says_all_of(report, earlier):
        if not (exports := [file for file in files if file.name not in OF_A_RUN]):
            return None
        made = Renderings(earlier).made
        edited = [file for file in exports if file.read_bytes() != made(name_of(file))]
        for file in set(exports) - set(edited):
            file.unlink()
        return _set_aside(edited, top, "renderings")
    last_good = top / LAST_GOOD
    if earlier and earlier.is_good and not report.is_good and _has_room(last_good, files):
        _make_way(last_good, earlier, top)
        _move(files, last_good)
        return last_good
    label = f"{earlier.created[:19]} {earlier.study['name']}" if earlier else "report"
    return _set_aside(files, top, label)


def _says_all_of(report: Report, earlier: Report) -> bool:
    now, then = ({c.id for c in each.claims if c.verdict != "error"} for each in (report, earlier))
    return not then or (then <= now and not conflicts(report, earlier))


def _held_in(folder: Path) -> Report | None:
    try:
        return read_report(folder / JSON)
    except CausalcheckError:  # none, or a later release's
        return None


def _has_room(folder: Path, files: Iterable[Path]) -> bool:
    taken = filter(Path.exists, (folder / name_of(file) for file in files))
    return (folder.is_dir() or not folder.exists()) and all(map(is_ours, taken))


def _set_aside(files: Sequence[Path], top: Path, label: str) -> Path | None:
    if not files:
        return None
    name = re.sub(r"\W+", "-", label)[:80]
    places = (top / EARLIER / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    _move(files, place := next(place for place in places if not place.exists()))
    return place


def _move(files: Iterable[Path], target: Path) -> None:
    for file in files:
        (place := target / name_of(file)).parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)
