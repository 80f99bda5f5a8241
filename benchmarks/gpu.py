"""Checks and times the engine on a GPU, on random weights. Nothing is downloaded.

python benchmarks/gpu.py

First fp32 parity with the oracle, then bf16 speed and repeatability on Gemma's shapes. It needs
torch, Transformers, psutil and this package alone: pip install --no-deps .
"""

import argparse
import random
import sys
import tempfile
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import torch
from peers import PENALTY, Peers
from timing import timed
from transformers import AutoConfig, AutoModelForCausalLM

from causalcheck.engine import Add, Direction, Model, Scale, Set

sys.path.append(str(Path(__file__).parents[1] / "tests"))
tiny, Oracle = import_module("tiny"), import_module("oracle").Oracle

SHAPES: dict[str, dict[str, Any]] = {
    "gemma2-2b": {"model_type": "gemma2"},  # Transformers' defaults are that model's
    "gemma3-4b": {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "sliding_window": 1024,
    },
    "tiny": {
        "model_type": "gemma2",
        "vocab_size": 300,
        "hidden_size": 32,
        "intermediate_size": 32,
        "head_dim": 8,
        "num_hidden_layers": 3,
    },
}
PROMPT_TOKENS = [11, 17, 21, 27, 31, 39, 50, 66, 85, 108, 240]
"""The deciles of WMT24++'s English sources in a template, by SmolLM2's tokenizer."""
ARMS = 9


def parity(folder: Path) -> None:
    prompts = [
        "Hi",
        "A prompt that is longer than the sliding window, and than a tile of keys. " * 2,
    ]
    feature = tiny.direction(1, strength=4, bias=3)
    arms = [
        None,
        Scale(feature, 0.0),
        Set(feature, 9.0, "all_positions"),
        Add(feature, 9.0, "last_prompt_token"),
    ]
    for architecture in tiny.ARCHITECTURES:
        saved = tiny.save_model(folder / architecture, architecture)
        out, oracle = (
            Model.load(saved, "float32").generate(prompts, arms, max_new_tokens=8),
            Oracle(saved),
        )
        if [[each.tokens for each in row] for row in out] != [
            [oracle.generate(p, arm, 8) for p in prompts] for arm in arms
        ]:
            sys.exit(f"{architecture}: the tokens are not the oracle's")
        print(f"{architecture}: the oracle's tokens in fp32", flush=True)


def waits_a_step(model: Model, prompts: list[str], arms: list[Any]) -> int:
    counts = []
    for new_tokens in (2, 3):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            model.generate(prompts, arms, max_new_tokens=new_tokens, repetition_penalty=PENALTY)
            torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("called a synchronizing" in str(each.message) for each in caught))
    return counts[1] - counts[0]


def save_model(folder: Path, shape: dict[str, Any]) -> Path:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        torch.manual_seed(0)
        config = AutoConfig.for_model(**shape, tie_word_embeddings=False)  # tied, it only repeats
        made = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    made.generation_config.eos_token_id = None
    made.save_pretrained(folder)
    tiny.save_tokenizer(folder)  # a token a letter
    return folder


def speed(folder: Path, count: int, new_tokens: int, batches: list[int]) -> None:
    model, chance = Model.load(folder, "bfloat16"), random.Random(0)
    lengths = np.interp(np.linspace(0, 10, count), range(11), PROMPT_TOKENS).astype(int)
    prompts = ["".join(chance.choices(ascii_lowercase, k=length)) for length in lengths]
    layer, width = model.network.depth * 2 // 5, model.network.width
    size = float(torch.cat(model.activations(prompts[:2], [layer])[layer]).norm(dim=-1).mean())
    writes = torch.nn.functional.normalize(torch.randn(ARMS - 1, width))
    firing = [Scale(Direction(layer, torch.zeros(width), write, size), 2.0) for write in writes]
    silent = [Scale(Direction(layer, torch.zeros(width), write), 2.0) for write in writes]
    generate = partial(model.generate, max_new_tokens=new_tokens, repetition_penalty=PENALTY)
    generate(prompts[:2], firing)

    timings = {}
    for label, arms in (
        ("all edits fire", firing),
        ("half never fire", firing[::2] + silent[1::2]),
    ):
        seconds, out = timings[label] = timed(partial(generate, prompts, [None, *arms]))
        rate = ARMS * count * new_tokens / seconds
        shared = np.mean(
            [a.tokens == b.tokens for row in out[1:] for a, b in zip(out[0], row, strict=True)]
        )
        print(
            f"  {label}: {rate:,.0f} tokens/s, {shared:.0%} of outputs shared",
            flush=True,
        )
    seconds, out = timings["all edits fire"]
    if model.network.hardware.is_gpu:
        print(f"  waits for the device in a step: {waits_a_step(model, prompts[:32], firing)}")
    [alone] = generate(prompts[::8], firing[:1])
    changed = sum(a.tokens != b.tokens for a, b in zip(alone, out[1][::8], strict=True))
    print(f"  a smaller batch changed {changed} of {len(alone)} outputs", flush=True)

    peers = Peers(folder, model)
    peers.hooked(prompts[:2], firing[0], 2, 2)
    runs = {n: timed(partial(peers.hooked, prompts, firing[0], new_tokens, n)) for n in batches}
    best = min(runs, key=lambda n: runs[n][0])
    changed = sum(a != b for a, b in zip(runs[batches[0]][1], runs[batches[-1]][1], strict=True))
    print(f"  generate at batch {best}, scaled: {ARMS * runs[best][0] / seconds:.1f} times as long")
    print(f"  its batch size changed {changed} of {count} outputs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES)[:2])
    parser.add_argument("--prompts", type=int, default=862)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[216, 431, 862])
    options = parser.parse_args()
    if not torch.cuda.is_available() and options.shapes != ["tiny"]:
        parser.error("there is no GPU. To try this script without one, use --shapes tiny")
    with tempfile.TemporaryDirectory() as scratch:
        parity(Path(scratch))
        for name in options.shapes:
            print(name, flush=True)
            folder = save_model(Path(scratch, "shapes", name), SHAPES[name])
            speed(folder, options.prompts, options.new_tokens, options.peer_batches)


if __name__ == "__main__":
    main()
