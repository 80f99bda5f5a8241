"""Counts how often a vector from shuffled labels is said to beat random vectors.

python benchmarks/shuffled.py WORK_DIR [--seeds 40]

The study is the steering starter. For each seed from 0, its positive and negative texts are pooled
and dealt out again, and the claim runs as it does for the true labels.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

from causalcheck.claims.test_steering import STEERED
from causalcheck.engine import CausalcheckError, Lab, Model, load_study
from causalcheck.fixtures import Trial

STARTER = Path(__file__).parents[1] / "reports/starters/steering"


def verdict(seed: int, work: Path, model: Model) -> str:
    sides = [
        (STARTER / f"{name}.txt").read_text().splitlines() for name in ("positive", "negative")
    ]
    texts, keys = random.Random(seed).sample(sides[0] + sides[1], len(sides[0] + sides[1])), []
    for name, side in (("positive", texts[: len(sides[0])]), ("negative", texts[len(sides[0]) :])):
        (work / f"{name}.txt").write_text("\n".join(side))
        keys.append(f"feature.{name}={work / name}.txt")
    lab = Lab(load_study(STARTER / "study.toml", keys), work / "store")
    lab.executor.model, trial = model, Trial(lab, "sentiment")
    try:
        # The claim needs the vector's own effect, which costs a fortieth of the control.
        if trial.measure(STEERED, "task_score", "greater").verdict != "supported":
            return "no effect of its own"
        return trial.control(STEERED, "random_vectors", "task_score", "greater").verdict
    except CausalcheckError as error:
        return f"error: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    options, counts = parser.parse_args(), Counter[str]()
    options.work.mkdir(parents=True, exist_ok=True)
    keys = load_study(STARTER / "study.toml").model
    model = Model.load(keys.name, keys.dtype)
    for seed in range(options.seeds):
        counts[found := verdict(seed, options.work.resolve(), model)] += 1
        print(f"seed {seed}: {found}", flush=True)
    print(f"Supported in {counts['supported']} of {options.seeds} seeds: {dict(counts)}")


if __name__ == "__main__":
    main()
