"""Runs pytest with these arguments in .venv, which it first sets up if need be."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
INSTALLED = ENVIRONMENT / "installed-from"


def fit_torch(python: Path | str = sys.executable) -> int:
    """On a machine with a GPU, installs a torch that its driver can run, unless one is there."""
    trial = [python, "-c", "import torch; torch.ones(1, device='cuda')"]
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not shutil.which("nvidia-smi") or not _fails(trial) or _fails(["nvidia-smi"]):
        return 0
    print("Installing a torch that fits the GPU's driver", flush=True)
    torch = ["--torch-backend=auto", "--reinstall-package=torch", "--constraint=constraints.txt"]
    return subprocess.call([python, "-m", "pip", "install", "--quiet", "uv"]) or subprocess.call(
        [python, "-m", "uv", "pip", "install", "--python", python, *torch, "torch"], cwd=ROOT
    )


def _fails(command: Sequence[Path | str]) -> bool:
    return subprocess.run(command, capture_output=True).returncode != 0


def make_environment() -> None:
    """With the Python of .python-version, which need not be the one that runs this."""
    release = (ROOT / ".python-version").read_text().strip()
    if PYTHON.exists() and not _fails(_is_release(PYTHON, release)):
        return
    if ENVIRONMENT.exists() and not INSTALLED.exists():
        sys.exit(f"{ENVIRONMENT} does not have Python {release}. Move it away, and run this again.")
    found = filter(None, [sys.executable, shutil.which(f"python{release}")])
    if not (python := next((p for p in found if not _fails(_is_release(p, release))), None)):
        sys.exit(f"This needs Python {release}. Install it, as with `uv python install {release}`.")
    subprocess.check_call([python, "-m", "venv", "--clear", ENVIRONMENT])


def _is_release(python: Path | str, release: str) -> list[Path | str]:
    return [python, "-c", f"import sys; assert sys.version.startswith('{release}.')"]


def main() -> int:
    sources = "pyproject.toml", "constraints.txt", ".python-version"
    wanted = b"".join((ROOT / name).read_bytes() for name in sources)
    if not INSTALLED.is_file() or INSTALLED.read_bytes() != wanted:
        print(f"Installing causalcheck and its dependencies in {ENVIRONMENT}", flush=True)
        make_environment()
        # Most of these packages' files are never imported, so compiling them all wastes time.
        options = ["--quiet", "--no-compile", "--constraint=constraints.txt", "--editable=.[test]"]
        install: list[Path | str] = [PYTHON, "-m", "pip", "install", *options]
        if status := fit_torch(PYTHON) or subprocess.call(install, cwd=ROOT):
            return status
        INSTALLED.write_bytes(wanted)
    # Without -P, the folders engine/ and claims/ would be importable by their bare names.
    command = [str(PYTHON), "-P", "-m", "pytest", *sys.argv[1:]]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl-C reaches pytest alone, which writes its report
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
