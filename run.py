"""Runs pytest with these arguments in .venv, which it first sets up if need be."""

import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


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


def main() -> int:
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    installed = ENVIRONMENT / "installed-from"
    if not installed.is_file() or installed.read_bytes() != wanted:
        print(f"Installing causalcheck and its dependencies in {ENVIRONMENT}", flush=True)
        if not PYTHON.exists():
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        # Most of these packages' files are never imported, so compiling them all wastes time.
        options = ["--quiet", "--no-compile", "--constraint=constraints.txt", "--editable=.[test]"]
        install: list[Path | str] = [PYTHON, "-m", "pip", "install", *options]
        if status := fit_torch(PYTHON) or subprocess.call(install, cwd=ROOT):
            return status
        installed.write_bytes(wanted)
    # Without -P, the folders engine/ and claims/ would be importable by their bare names.
    command = [str(PYTHON), "-P", "-m", "pytest", *sys.argv[1:]]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl-C reaches pytest alone, which writes its report
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
