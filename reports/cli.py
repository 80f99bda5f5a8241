"""The `causalcheck` command. It loads no model."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from tabulate import tabulate

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.store import FILE, Store, default_folder
from causalcheck.engine.upkeep import holdings, prune
from causalcheck.reports import exports
from causalcheck.reports.compare import changes
from causalcheck.reports.evidence import Examples
from causalcheck.reports.files import HTML, examples_file, read_report, write_report
from causalcheck.reports.html import render_html
from causalcheck.reports.merge import merged
from causalcheck.reports.schema import Report, json_schema
from causalcheck.reports.summary import EARLIER_RULES, caveats, headline
from causalcheck.reports.verify import verify

OK, FOUND_A_PROBLEM, CANNOT = 0, 1, 2
EXPORTS: dict[str, dict[str, Callable[[Report], str]]] = {
    "md": {"summary.md": exports.markdown},
    "csv": {"effects.csv": exports.effects_csv, "outputs.csv": exports.outputs_csv},
    "tex": {"effects.tex": exports.latex},
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a report holds text of any script
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(_parser().parse_args(arguments))
    try:
        return int(options.pop("action")(**options))
    except (CausalcheckError, OSError) as error:
        print(f"causalcheck: {error}", file=sys.stderr)
        return CANNOT


def init(folder: Path) -> int:
    """Write a small working project: a study, its data, a claim and pytest's settings."""
    starter = files("causalcheck.reports") / "starter"
    sources = {folder / each.name: each for each in starter.iterdir() if each.is_file()}
    if taken := sorted(target.name for target in sources if target.exists()):
        raise CausalcheckError(f"{folder} already holds {', '.join(taken)}. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for target, source in sources.items():
        target.write_bytes(source.read_bytes())
    print(f"Wrote {', '.join(sorted(target.name for target in sources))}.")
    print(f"Run `pytest` in {folder.resolve()}, then make study.toml your own.")
    return OK


def render(report: Path, formats: list[str] | None, out: Path | None) -> int:
    """Write a report as HTML, a Markdown summary, CSV tables or a LaTeX table."""
    read, table = read_report(report), examples_file(report)
    page = {HTML: lambda each: render_html(each, Examples(table) if table.is_file() else None)}
    folder, writers = out or table.parent, {"html": page} | EXPORTS
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in (pair for kind in formats or writers for pair in writers[kind].items()):
        # Without the mark, Excel takes UTF-8 for its local code page.
        encoding = "utf-8-sig" if name.endswith(".csv") else "utf-8"
        (folder / name).write_text(write(read), encoding=encoding, newline="")
        print(folder / name)
    return OK


def check(report: Path) -> int:
    """Compute every effect and verdict again from the examples; exit with 1 on any mismatch."""
    read, table = read_report(report), examples_file(report)
    if not table.is_file():
        raise CausalcheckError(f"{table} is missing. Ask for it, or run the study again.")
    result = verify(read, Examples(table))
    if result.mismatches:
        print(*result.mismatches, "The report does not follow from its evidence.", sep="\n")
        return FOUND_A_PROBLEM
    if read.has_earlier_rules:
        print(
            f"The estimates of {len(read.effects):,} effects follow from the evidence. "
            f"{result.rescored:,} outputs were scored again.",
            *(caveat for caveat in caveats(read) if caveat != EARLIER_RULES),
            f"Its {len(read.claims)} verdicts were made under earlier rules, and were not checked.",
            sep="\n",
        )
        return OK
    print(
        f"{len(read.effects):,} effects and {len(read.claims)} verdicts follow from the evidence. "
        f"{result.rescored:,} outputs were scored again."
    )
    if result.stated:
        print("These rest on counts that the table does not hold, and are taken as stated:")
        print(*(f"  {id_}" for id_ in result.stated), sep="\n")
    print(f"{headline(read)}.", *caveats(read))
    return OK


def compare(before: Path, after: Path) -> int:
    """List changes in verdicts, effects and provenance; exit with 1 on a regression."""
    found = changes(read_report(before), read_report(after))
    for change in found:
        print(f"{'REGRESSION, ' * change.is_regression}{change.kind}: {change.text}")
    regressions = sum(change.is_regression for change in found)
    print(f"Changes: {len(found)}. Regressions: {regressions}.")
    return FOUND_A_PROBLEM if regressions else OK


def merge(reports: list[Path], out: Path) -> int:
    """Join the reports of shards. Different studies, models or features are refused."""
    parts = list(map(read_report, reports))
    report = reduce(merged, parts)
    with_evidence = (any(effect.evidence for effect in part.effects) for part in parts)
    tables = [examples_file(path) for path, has in zip(reports, with_evidence, strict=True) if has]
    write_report(report, tables, out)
    print(f"{headline(report)}.", *caveats(report), f"\nReport: {out / HTML}")
    return OK


def show_store(cache: Path) -> int:
    """List what the result store holds; exit with 1 if any of it is damaged."""
    held = holdings(_store(cache))
    rows = [
        [h.label, f"{h.entries:,}", f"{h.size / 1e6:,.1f}", h.used, h.damaged or ""] for h in held
    ]
    print(cache, tabulate(rows, ["what", "entries", "MB", "last used", "damaged"]), sep="\n")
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
        return command

    add("init", init).add_argument("folder", type=path, nargs="?", default=Path())
    command = add("render", render, "report")
    command.add_argument(
        "--format", dest="formats", action="append", choices=["html", *EXPORTS], help="default: all"
    )
    command.add_argument("--out", type=path, help="a folder (default: the report's)")
    add("verify", check, "report")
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
