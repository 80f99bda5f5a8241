"""Runs pytest with these arguments in .venv, which it first sets up if need be."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def main() -> int:
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    installed = ENVIRONMENT / "installed-from"
    if not installed.is_file() or installed.read_bytes() != wanted:
        print(f"Installing causalcheck and its dependencies in {ENVIRONMENT}", flush=True)
        if not PYTHON.exists():
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        # Most of these packages' files are never imported, so compiling them all wastes time.
        options = ["--quiet", "--no-compile", "--constraint=constraints.txt", "--editable=.[test]"]
        if status := subprocess.call([PYTHON, "-m", "pip", "install", *options], cwd=ROOT):
            return status
        installed.write_bytes(wanted)
    # Without -P, the folders engine/ and claims/ would be importable by their bare names.
    command = [str(PYTHON), "-P", "-m", "pytest", *sys.argv[1:]]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl-C reaches pytest alone, which writes its report
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
