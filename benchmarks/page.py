"""Times `causalcheck render`, and opening and filtering the page in Chromium.

python benchmarks/page.py REPORT_FOLDER [--beside OTHER_CAUSALCHECK]

benchmarks/stored.py makes a report of gemma2's size. The report's folder is left as it is.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright
from timing import timed

REPEATS = 5
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def render(commands: list[Path], report: Path, scratch: Path) -> Path:
    """The commands take turns, so that they meet the same load. Returns this release's page."""
    seconds: dict[Path, list[float]] = {command: [] for command in commands}
    for repeat in range(REPEATS):
        for place, command in enumerate(commands):
            words = [command, "render", report, "--out", scratch / f"{place}-{repeat}"]
            run = partial(subprocess.run, words, check=True, capture_output=True)
            seconds[command].append(timed(run)[0])
    for command, each in seconds.items():
        print(f"{command} render: {median(each):.2f} s")
    return scratch / "0-0" / "report.html"


def opened(page: Page, file: Path) -> None:
    page.goto(file.as_uri())
    page.evaluate(PAINTED)


def filtered(page: Page, name: str, option: int) -> None:
    page.select_option(f"select[name={name}]", index=option)
    page.evaluate(PAINTED)


def browse(file: Path) -> None:
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        pages = [browser.new_page() for _ in range(REPEATS)]
        print(f"opening: {median(timed(partial(opened, page, file))[0] for page in pages):.2f} s")
        steps = [(name, option) for name in ("setting", "verdict", "claim") for option in (1, 0)]
        slowest = [max(timed(partial(filtered, p, *step))[0] for step in steps) for p in pages]
        print(f"the slowest of setting and clearing each filter: {median(slowest):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--beside", type=Path, help="another release's causalcheck command")
    options = parser.parse_args()
    commands = [Path(sys.executable).with_name("causalcheck"), *filter(None, [options.beside])]
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Medians of {REPEATS}.")
        page = render(commands, options.report, Path(scratch))
        print(f"{page.name}: {page.stat().st_size / 1e6:.2f} MB")
        browse(page)


if __name__ == "__main__":
    main()
