"""Any COMET model, scored by unbabel-comet in an environment of its own."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.metric import Inputs

WORKER = Path(__file__).with_name("worker.py")
REMEDY = (
    "Give metrics.comet_environment a virtual environment in which you have run: "
    "pip install unbabel-comet 'setuptools<81'"
)


class External:
    def __init__(self, environment: Path, checkpoint: Path, device: str) -> None:
        self._python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not self._python.is_file():
            raise CausalcheckError(f"{environment} is not a Python environment. {REMEDY}")
        self._request = {"checkpoint": str(checkpoint), "device": device}
        self.versions: str = self._call([])["versions"]  # which also shows that the model loads

    def predict(self, rows: Sequence[Inputs]) -> list[float]:
        return list(self._call(rows)["scores"])

    def _call(self, rows: Sequence[Inputs]) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            answer = Path(scratch, "answer.json")
            done = subprocess.run(
                [self._python, "-I", WORKER, answer],
                input=json.dumps(self._request | {"rows": rows}).encode(),
                # Lightning would otherwise unpickle whatever the checkpoint holds.
                env=os.environ | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"},
                capture_output=True,
                cwd=scratch,
            )
            if done.returncode == 0:
                return json.loads(answer.read_bytes())
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        raise CausalcheckError(
            f"unbabel-comet failed under {self._python}: {cause or f'status {done.returncode}'}. "
            f"Check metrics.comet. {REMEDY}"
        )
