"""Times COMET on a sweep's outputs, in process and with unbabel-comet's `predict`, side by side.

python benchmarks/scoring.py DIR_OF_WMT24PP_FILES COMET_FOLDER ENVIRONMENT
"""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from peers import PENALTY
from timing import timed
from workloads import MODEL, WORKLOADS, Material

from causalcheck.engine import Model
from causalcheck.engine.metrics.comet.checkpoint import comet_files
from causalcheck.engine.metrics.comet.regression import Regression
from causalcheck.engine.metrics.metric import Inputs, one_line
from causalcheck.engine.model.hardware import Hardware

# One call for the whole sweep, which is its best case. Loading is not timed on either side.
PEER = """
import json, sys, time, comet, torch
model = comet.load_from_checkpoint(sys.argv[1])
rows = [dict(zip(("src", "mt", "ref"), row)) for row in json.load(sys.stdin)]
options = dict(batch_size=int(sys.argv[2]), gpus=int(torch.cuda.is_available()), progress_bar=False)
start = time.perf_counter()
scores = model.predict(rows, **options).scores
json.dump([time.perf_counter() - start, scores], open(sys.argv[3], "w"))
"""


def sweep_outputs(options: argparse.Namespace) -> list[Inputs]:
    model, sweep = Model.load(MODEL), WORKLOADS["sweep"]
    material = Material(options.data, model)
    evaluated = material.examples("wmt")[: sweep.count]
    out = model.generate(
        material.prompts(sweep),
        material.arms(sweep),
        max_new_tokens=sweep.new_tokens,
        repetition_penalty=PENALTY,
    )
    return [
        (example.source, one_line(generation.text), example.reference)
        for arm in out
        for example, generation in zip(evaluated, arm, strict=True)
    ]


def peer(
    python: Path, checkpoint: Path, batch: int, rows: list[Inputs]
) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        command = [str(part) for part in (python, "-I", "-c", PEER, checkpoint, batch, answer)]
        subprocess.run(command, input=json.dumps(rows).encode(), check=True, capture_output=True)
        seconds, scores = json.loads(answer.read_bytes())
    return seconds, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of WMT24++ files")
    parser.add_argument("comet", help="a COMET model's folder or hub name")
    parser.add_argument("environment", type=Path, help="one that has unbabel-comet")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[9, 16])
    options = parser.parse_args()

    rows, files = sweep_outputs(options), comet_files(options.comet)
    print(f"{len(rows)} rows, {len(set(rows))} distinct", flush=True)
    model = Regression(files, Hardware.choose("auto", "float32"))
    seconds, ours = timed(partial(model.predict, rows))
    print(f"in process: {seconds:.1f} s", flush=True)
    for batch in options.peer_batches:
        peer_seconds, theirs = peer(options.environment / "bin/python", files[1], batch, rows)
        print(
            f"predict at batch {batch}: {peer_seconds:.1f} s, {peer_seconds / seconds:.2f} times "
            f"as long; scores differ by at most {np.abs(np.subtract(ours, theirs)).max():.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
