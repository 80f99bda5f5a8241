"""Checks and times the engine on a GPU, on random weights. Nothing is downloaded.

python benchmarks/gpu.py

First fp32 parity with the oracle, then speed and repeatability on Gemma's shapes.
"""

import argparse
import random
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import cycle
from operator import ne
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from unittest import mock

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
WORKLOADS = {
    "firing": "all edits fire, at one layer",
    "silent": "half never fire",
    "spread": "all fire, at eight layers",
}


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


def speed(folder: Path, options: argparse.Namespace) -> None:
    model, chance = Model.load(folder, options.dtype), random.Random(0)
    count, new_tokens = options.prompts, options.new_tokens
    lengths = np.interp(np.linspace(0, 10, count), range(11), PROMPT_TOKENS).astype(int)
    prompts = ["".join(chance.choices(ascii_lowercase, k=length)) for length in lengths]
    layer, width = model.network.depth * 2 // 5, model.network.width
    size = float(torch.cat(model.activations(prompts[:2], [layer])[layer]).norm(dim=-1).mean())
    writes = torch.nn.functional.normalize(torch.randn(ARMS - 1, width))

    def edits(layers: Sequence[int], bias: float) -> list[Scale]:
        pairs = zip(cycle(layers), writes)
        return [Scale(Direction(at, torch.zeros(width), write, bias), 2.0) for at, write in pairs]

    firing, spread = edits([layer], size), range(1, model.network.depth, 3)
    generate = partial(model.generate, max_new_tokens=new_tokens, repetition_penalty=PENALTY)
    model.generate(prompts, firing[:1], max_new_tokens=2)  # compiles the kernels
    model.generate(prompts[:2], firing, max_new_tokens=2)

    workloads = {
        "firing": firing,
        "silent": firing[::2] + edits([layer], 0)[1::2],
        "spread": edits(spread, size),
    }
    for name in options.workloads:
        with counted_rows(model) as rows:
            seconds, out = timed(partial(generate, prompts, [None, *workloads[name]]))
        pairs = [pair for row in out[1:] for pair in zip(out[0], row, strict=True)]
        shared = np.mean([a.tokens == b.tokens for a, b in pairs])
        print(
            f"  {WORKLOADS[name]}: {ARMS * count * new_tokens / seconds:,.0f} tokens/s, "
            f"{shared:.0%} of outputs shared, up to {model.largest_batch} rows at once",
            flush=True,
        )
        if rows["real"]:
            print(f"    padding: {1 - rows['real'] / rows['padded']:.1%} of the products")
        if name == "firing":
            first_seconds, first = seconds, out[1]
    if model.network.hardware.is_gpu:
        waits = waits_a_step(model, prompts[:32], edits(spread, size)[::2] + edits(spread, 0))
        print(f"  waits for the device in a step: {waits}")
        ran_out = torch.cuda.memory_stats()["num_ooms"]
        print(f"  ran out of memory {ran_out} times", flush=True)
    if "firing" not in options.workloads:
        return
    [alone] = generate(prompts[::8], firing[:1])
    changed = sum(a.tokens != b.tokens for a, b in zip(alone, first[::8], strict=True))
    print(f"  a smaller batch changed {changed} of {len(alone)} outputs", flush=True)
    if batches := options.peer_batches:
        peers = Peers(folder, model)
        peers.hooked(prompts[:2], firing[0], 2, 2)
        hooked = partial(peers.hooked, prompts, firing[0], new_tokens)
        runs = {batch: timed(partial(hooked, batch)) for batch in batches}
        for batch, (seconds, _) in runs.items():
            ratio = ARMS * seconds / first_seconds
            print(f"  generate at batch {batch}, scaled: {ratio:.1f} times as long")
        changed = sum(map(ne, runs[batches[0]][1], runs[batches[-1]][1], strict=True))
        print(f"  its batch size changed {changed} of {count} outputs", flush=True)


@contextmanager
def counted_rows(model: Model) -> Iterator[Counter[str]]:
    """The products' arithmetic, with and without the rows that fill their blocks."""
    rows = Counter[str]()
    if not model.network.hardware.has_kernels:
        yield rows
        return
    from causalcheck.engine.model.kernels import product

    def block_for(inputs: torch.Tensor, weight: torch.Tensor) -> product.Block:
        block, count = choose(inputs, weight), len(inputs)
        rows["real"] += count * weight.numel()
        rows["padded"] += (count + -count % block.rows) * weight.numel()
        return block

    choose = product.block_for
    with mock.patch.object(product, "block_for", block_for):
        yield rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES)[:2])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--prompts", type=int, default=862)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--peer-batches", type=int, nargs="*", default=[216, 431, 862])
    parser.add_argument("--memory-gb", type=float, help="fills the rest of the GPU's memory")
    parser.add_argument("--no-parity", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available() and options.shapes != ["tiny"]:
        parser.error("there is no GPU. To try this script without one, use --shapes tiny")
    filler = []
    if options.memory_gb:
        spare = torch.cuda.mem_get_info()[1] - int(options.memory_gb * 1e9)
        filler.append(torch.empty(spare, dtype=torch.uint8, device="cuda"))
    with tempfile.TemporaryDirectory() as scratch:
        if not options.no_parity:
            parity(Path(scratch))
        for name in options.shapes:
            print(f"{name}, {options.dtype}", flush=True)
            speed(save_model(Path(scratch, "shapes", name), SHAPES[name]), options)


if __name__ == "__main__":
    main()
