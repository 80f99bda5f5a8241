"""Time and memory at ten times the prompts, and whether bf16 outputs depend on the batch.

python benchmarks/scaling.py DIR_OF_WMT24PP_FILES
"""

import argparse
import tempfile
import threading
from functools import partial
from pathlib import Path

import psutil
import safetensors.torch
import torch
from peers import PENALTY, Peers
from timing import timed
from workloads import MODEL, SETTING, Material

from causalcheck.engine import Direction, Lab, Model, Scale, load_study
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.hardware import GIB
from causalcheck.engine.run.plan import Sample

BUDGET_GB, NEW_TOKENS = 0.5, 16


def mean_direction(model: Model, prompts: list[str]) -> Direction:
    mean = torch.cat(model.activations(prompts, [12])[12]).mean(0)
    return Direction(12, mean / mean.norm(), mean / mean.norm())


def growth(data: Path) -> None:
    model, process = Model.load(MODEL, cache_gb=BUDGET_GB), psutil.Process()
    prompts = [example.prompt for example in Material(data, model).examples("wmt")]
    feature = mean_direction(model, prompts[-4:])
    arms, loaded = [None, Scale(feature, 0.0), Scale(feature, 2.0)], process.memory_info().rss
    for count in (24, 240):
        sizes, finished = [loaded], threading.Event()

        def watch(sizes: list[int] = sizes, finished: threading.Event = finished) -> None:
            while not finished.wait(0.05):
                sizes.append(process.memory_info().rss)

        threading.Thread(target=watch).start()
        seconds, _ = timed(
            partial(model.generate, prompts[:count], arms, max_new_tokens=NEW_TOKENS)
        )
        finished.set()
        tokens = sum(map(len, model.tokenizer.encode(prompts[:count], chat=False)))
        print(
            f"{count} prompts ({tokens:,} tokens): {seconds:.1f} s, and "
            f"{(max(sizes) - loaded) / GIB:.2f} GiB over the model's, with a cache of {BUDGET_GB}",
            flush=True,
        )


def repeatability(name: str, rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        keys = [f"model.name={name}", "model.dtype=bfloat16", f"data.limit={rows}"]
        keys += [f"decoding.max_new_tokens={NEW_TOKENS}", "feature.layer=12"]
        keys += [f"feature.vectors={scratch}/vectors"]

        def lab_in(store: str, *more: str) -> Lab:
            return Lab(load_study("smol", [*keys, *more]), Path(scratch, store))

        lab = lab_in("whole")
        prompts, model = lab.prompts(SETTING), lab.executor.model
        vector = mean_direction(model, prompts[:4]).read
        safetensors.torch.save_file({"direction": vector}, Path(scratch, "vectors"))
        arms = [None, Scale(lab.feature, 0.0), Scale(lab.feature, 2.0)]
        sample = Sample(SETTING)

        def outputs(lab: Lab) -> list[tuple[int, ...]]:
            lab.run([(sample, arm) for arm in arms])
            return [each.tokens for arm in arms for each in lab.outputs(SETTING, arm)]

        expected, partly = outputs(lab), lab_in("partly")
        partly.executor.run(partly.requests(sample, arms[2])[::2], [SETTING])
        cases = {
            "a small budget": lab_in("small", "model.cache_gb=0.01"),
            "a partly filled store": partly,
        }
        for case, other in cases.items():
            changed = sum(a != b for a, b in zip(outputs(other), expected, strict=True))
            batches = (
                f"{other.executor.model.largest_batch} rows at once, against {model.largest_batch}"
            )
            print(
                f"bf16, {case} ({batches}): {changed} of {len(expected)} outputs changed",
                flush=True,
            )
        peers = Peers(find_checkpoint(name), model)
        few, many = (peers.hooked(prompts, None, NEW_TOKENS, batch) for batch in (4, rows))
        changed = sum(a != b for a, b in zip(few, many, strict=True))
        print(
            f"bf16, generate at batch 4 and {rows}, penalty {PENALTY}: {changed} of {rows} changed"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of WMT24++ files")
    parser.add_argument("--bf16-model", default=MODEL)
    parser.add_argument("--bf16-rows", type=int, default=16)
    options = parser.parse_args()
    growth(options.data)
    repeatability(options.bf16_model, options.bf16_rows)
