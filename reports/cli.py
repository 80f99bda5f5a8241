"""The `causalcheck` command. Only `verify --rerun` loads a model."""

import argparse
import io
import json
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from tabulate import tabulate

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.lab.study import load_study
from causalcheck.engine.store import FILE, Store, default_folder
from causalcheck.engine.text import wrapped
from causalcheck.engine.upkeep import holdings, prune
from causalcheck.reports.compare import changes
from causalcheck.reports.evidence import Examples
from causalcheck.reports.files import examples_file, read_report, write_renderings, write_report
from causalcheck.reports.marks import FIGURES, HTML
from causalcheck.reports.merge import merged
from causalcheck.reports.overview import counted
from causalcheck.reports.renderings import FORMATS
from causalcheck.reports.schema import json_schema
from causalcheck.reports.summary import caveats, headline
from causalcheck.reports.verification import what_was_verified
from causalcheck.reports.verify import fault_of, from_above, study_of, verify

OK, FOUND_A_PROBLEM, CANNOT = 0, 1, 2
STARTERS = {"steering": ["steering"], "circuit": ["circuit"], "sae": ["steering", "sae"]}
"""The folders of each. A later one's files replace an earlier one's."""


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a report holds text of any script
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(_parser().parse_args(arguments))
    try:
        for file in options.pop("load", ()):
            _load(file)
        return int(options.pop("action")(**options))
    except (CausalcheckError, OSError) as error:
        print(wrapped(f"causalcheck: {error}"), file=sys.stderr)
        return CANNOT


def init(folder: Path, kind: str) -> int:
    """Write a small working project: a study, its data and pytest's settings."""
    parts = [files("causalcheck.reports") / "starters" / name for name in STARTERS[kind]]
    sources = {
        folder / each.name: each for part in parts for each in part.iterdir() if each.is_file()
    }
    if taken := sorted(target.name for target in sources if target.exists()):
        raise CausalcheckError(f"{folder} already holds {', '.join(taken)}. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for target, source in sources.items():
        target.write_bytes(source.read_bytes())
    print(f"Wrote {', '.join(sorted(target.name for target in sources))}.")
    print(f"Run `pytest` in {folder.resolve()}, then make study.toml your own.")
    return OK


def render(report: Path, formats: list[str] | None, out: Path | None) -> int:
    """Write a report as HTML, Markdown, CSV and LaTeX, and its figures as PDF and SVG."""
    folder = out or examples_file(report).parent
    names, kept = write_renderings(report, formats or FORMATS, folder)
    if kept:
        print(f"Files that differed from these are kept in {kept}.")
    drawn = [name for name in names if name.startswith(f"{FIGURES}/")]
    for name in (name for name in names if name not in drawn):
        print(folder / name)
    if drawn or not names:
        print(f"{folder / FIGURES}: {counted(len(drawn), 'file')}")
    return OK


def check(
    report: Path, study: str | None, overrides: list[str], rerun: int | None, cache: Path | None
) -> int:
    """Check a report against its study and its examples; exit with 1 on any mismatch."""
    read, table = read_report(report), examples_file(report)
    if not table.is_file():
        raise CausalcheckError(f"{table} is missing. Ask for it, or run the study again.")
    if overrides and not study:
        raise CausalcheckError(
            "--study-set changes your own copy of the study. Name it with --study."
        )
    if rerun is not None and rerun < 1:
        raise CausalcheckError(f"--rerun is {rerun}. Give the number of outputs to make again.")
    if read.has_earlier_rules and (study or rerun):
        raise CausalcheckError(
            "This report has no plan, which --study and --rerun need. Run it again."
        )
    examples, own = Examples(table), load_study(study, overrides) if study else None
    result, page = verify(read, examples, own), table.with_name(HTML)
    if rerun and not result.mismatches:
        from_above("rerun")(read, own or study_of(read), examples, result, rerun, cache)
    if result.mismatches:
        _say(*result.mismatches, "The report does not follow from its evidence.")
        return FOUND_A_PROBLEM
    if page.is_file() and not read.has_earlier_rules and (fault := fault_of(page, read, examples)):
        _say(fault)
        return FOUND_A_PROBLEM
    _say(*what_was_verified(read, result, has_own_study=own is not None))
    return OK


def compare(before: Path, after: Path) -> int:
    """List changes in verdicts, effects, baselines and provenance; exit with 1 on a regression."""
    first, second = examples_file(before), examples_file(after)
    has_examples = first.is_file() and second.is_file()
    examples = (Examples(first), Examples(second)) if has_examples else None
    found = changes(read_report(before), read_report(after), examples)
    for change in found:
        _say(f"{'REGRESSION, ' * change.is_regression}{change.kind}: {change.text}")
    if not has_examples:
        print("A table of examples is missing, so rows were not paired nor baselines compared.")
    regressions = sum(change.is_regression for change in found)
    print(f"Found {counted(len(found), 'change')} and {counted(regressions, 'regression')}.")
    return FOUND_A_PROBLEM if regressions else OK


def merge(reports: list[Path], out: Path) -> int:
    """Join the reports of shards. Different studies, models, features or metrics are refused."""
    parts = list(map(read_report, reports))
    report = reduce(merged, parts)
    with_evidence = (any(effect.evidence for effect in part.effects) for part in parts)
    tables = [examples_file(path) for path, has in zip(reports, with_evidence, strict=True) if has]
    if kept := write_report(report, tables, out, "--out"):
        print(f"The earlier report is kept in {kept}.")
    _say(f"{headline(report)}.", *caveats(report), f"Report: {out / HTML}")
    return OK


def show_store(cache: Path) -> int:
    """List what the result store holds; exit with 1 if any of it is damaged."""
    held = holdings(_store(cache))
    rows = [
        [h.label, f"{h.entries:,}", f"{h.size / 1e6:,.1f}", h.used, h.damaged or ""] for h in held
    ]
    headers = ["what", "entries", "size (MB)", "last used", "damaged"]
    table = tabulate(rows, headers, maxcolwidths=[48] if rows else None, disable_numparse=True)
    _say(f"The result store in {cache} holds:", table)
    return FOUND_A_PROBLEM if any(each.damaged for each in held) else OK


def prune_store(cache: Path, unused_days: int | None) -> int:
    """Drop damaged values, and results that no run has used lately."""
    if unused_days is not None and not 0 <= unused_days <= 36500:
        raise CausalcheckError(f"--unused-days is {unused_days}. Give 0 to 36,500.")
    print(f"Dropped {prune(_store(cache), unused_days):,} entries from {cache}.")
    return OK


def schema() -> int:
    """Print the JSON Schema of report.json."""
    print(json.dumps(json_schema(), indent=1))
    return OK


def _say(*lines: str) -> None:
    print(wrapped("\n".join(lines), hanging=2))


def _load(file: Path) -> None:
    """Only the user's own word runs code: nothing that a report names is ever imported."""
    if not file.is_file():
        raise CausalcheckError(f"{file} is not a file. Give --load a Python file.")
    runpy.run_path(str(file))


def _store(folder: Path) -> Store:
    if not (folder / FILE).is_file():
        raise CausalcheckError(
            f"There is no result store in {folder}. Name one with --claims-cache."
        )
    return Store(folder)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="causalcheck", description="Claims run under pytest.")
    parser.add_argument("--version", action="version", version=version("causalcheck"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def path(text: str) -> Path:
        return Path(text).expanduser()

    def add(
        name: str, action: Callable[..., int], *reports: str, under: object = commands
    ) -> argparse.ArgumentParser:
        assert isinstance(under, type(commands))
        command = under.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        for report in reports:
            command.add_argument(report, type=path, help="a report's folder, or its JSON file")
        if reports or action is merge:
            about = "run this Python file first, for the metrics and kinds of task that it adds"
            command.add_argument(
                "--load", metavar="FILE", type=path, action="append", default=[], help=about
            )
        return command

    command = add("init", init)
    command.add_argument("folder", type=path, nargs="?", default=Path())
    command.add_argument(
        "--kind", choices=list(STARTERS), default="steering", help="default: steering"
    )
    command = add("render", render, "report")
    command.add_argument(
        "--format", dest="formats", action="append", choices=list(FORMATS), help="default: all"
    )
    command.add_argument("--out", type=path, help="a folder (default: the report's)")
    command = add("verify", check, "report")
    command.add_argument("--study", metavar="NAME|FILE", help="your own copy of the study")
    command.add_argument(
        "--study-set",
        dest="overrides",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="override one key of that copy",
    )
    command.add_argument(
        "--rerun", metavar="N", type=int, help="make N outputs again with the model"
    )
    command.add_argument(
        "--claims-cache",
        dest="cache",
        type=path,
        help="the store for the features that --rerun needs",
    )
    add("compare", compare, "before", "after")
    command = add("merge", merge)
    command.add_argument("reports", type=path, nargs="+", help="the shards' folders")
    command.add_argument("--out", type=path, required=True, help="the folder to write")
    store = commands.add_parser("store", help="Show or prune the result store.")
    verbs = store.add_subparsers(required=True, metavar="VERB")
    showing, pruning = add("show", show_store, under=verbs), add("prune", prune_store, under=verbs)
    for command in (showing, pruning):
        command.add_argument("--claims-cache", dest="cache", type=path, default=default_folder())
    pruning.add_argument("--unused-days", type=int, help="also drop what is unused for longer")
    add("schema", schema)
    return parser
