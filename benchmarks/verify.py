"""Times `causalcheck verify` on reports of 2,000 and 20,000 rows.

python benchmarks/verify.py WORK_DIR

The study is the audit, with its 39 random directions, on the tests' planted model and a task
whose rows all score differently. Only the timings mean anything.
"""

import argparse
import random
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from timing import timed

ROOT, SCRIPTS = Path(__file__).parents[1], Path(sys.executable).parent
SIZES = 2_000, 20_000


def make_report(work: Path, rows: int) -> Path:
    sys.path.append(str(ROOT / "tests"))
    planted, chance = import_module("planted"), random.Random(0)
    if not (work / "audit.toml").exists():
        work.mkdir(parents=True, exist_ok=True)
        planted.save_study(work)
    lines = ["prompt,reference"]
    for _ in range(rows):
        prompt = [*chance.choices(planted.FILLERS, k=12), chance.choice(["easy", "hard"])]
        lines.append(f"{' '.join(prompt)},{planted.FRENCH}{' encore' * chance.randrange(30)}")
    (data := work / f"{rows}.csv").write_text("\n".join(lines), encoding="utf-8")
    options = {
        "--study": work / "audit.toml",
        "--study-set=tasks.french.path": data,
        "--study-set=tasks.french.rows": rows,
        "--claims-cache": work / "store",
        "--claims-report": (report := work / f"report-{rows}"),
    }
    arguments = [f"{option}={value}" for option, value in options.items()]
    command = [str(SCRIPTS / "pytest"), str(ROOT / "claims"), "-k", "not matched", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="for the store and the reports")
    work, times = parser.parse_args().work.resolve(), []
    for rows in SIZES:
        command = [SCRIPTS / "causalcheck", "verify", make_report(work, rows)]
        seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
        times.append(seconds)
        print(f"{rows:,} rows: {seconds:.1f} s", flush=True)
    print(f"{times[1] / times[0]:.1f} times as long")


if __name__ == "__main__":
    main()
