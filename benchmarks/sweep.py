"""Times the engine beside the published method, batched `generate` and nnsight.

python benchmarks/sweep.py DIR_OF_WMT24PP_FILES [WORKLOAD ...]

A peer runs each arm on its own, so it is timed on the baseline and on one edited arm, at its best
batch size, and scaled. --every-arm times `generate` on all of them.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch
from peers import PENALTY, Peers
from timing import timed
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from workloads import MODEL, WORKLOADS, Material, Workload

from causalcheck.engine import Model, Scale
from causalcheck.engine.model.checkpoint import find_checkpoint

PUBLISHED_PROMPTS = 4


def ceiling(model: Model) -> float:
    """Operations a second in a large matrix product."""
    hardware, size = model.network.hardware, 2048
    square = torch.randn(size, size, dtype=hardware.dtype, device=hardware.device)
    return 2 * size**3 / min(timed(lambda: float((square @ square)[0, 0]))[0] for _ in range(8))


def operations_of(folder: Path) -> tuple[float, float]:
    """In the products of one token: in a layer, and for its logits."""
    with torch.device("meta"):
        shell = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    layer, head = shell.get_decoder().layers[0], shell.get_output_embeddings()
    return 2 * sum(weight.numel() for weight in layer.parameters()), 2 * head.weight.numel()


def with_vocabulary(folder: Path, size: int, into: Path) -> Path:
    """The new rows are the mean of the old, so their logits are never the largest."""
    wider: Any = AutoModelForCausalLM.from_pretrained(folder)
    rows = wider.get_input_embeddings().weight.detach().clone()
    wider.resize_token_embeddings(size, mean_resizing=False).weight.data[len(rows) :] = rows.mean(0)
    wider.save_pretrained(into)
    AutoTokenizer.from_pretrained(folder).save_pretrained(into)
    return into


def compare(
    folder: Path, model: Model, material: Material, workload: Workload, options: argparse.Namespace
) -> None:
    prompts, arms, new_tokens = (
        material.prompts(workload),
        material.arms(workload),
        workload.new_tokens,
    )
    network, peers, (in_layer, in_head) = model.network, Peers(folder, model), operations_of(folder)
    generate = partial(model.generate, max_new_tokens=new_tokens, repetition_penalty=PENALTY)
    model.generate(prompts[:2], max_new_tokens=2)  # each side starts warm
    peers.hooked(prompts[:2], None, 2, 2)

    done, enter, logits = [0.0], network._up_to_last, network.logits

    def counted_layers(layers: range, hidden: torch.Tensor, *rest: Any) -> Any:
        done[0] += in_layer * len(layers) * len(hidden)
        return enter(layers, hidden, *rest)

    def counted_logits(hidden: torch.Tensor) -> Any:
        done[0] += in_head * len(hidden)
        return logits(hidden)

    with mock.patch.multiple(network, _up_to_last=counted_layers, logits=counted_logits):
        seconds, out = timed(partial(generate, prompts, arms))
    tokens = sum(len(generation.tokens) for row in out for generation in row)
    fed = len(arms) * sum(len(each) - 1 for each in model.tokenizer.encode(prompts, False)) + tokens
    unshared = fed * in_layer * network.depth + tokens * in_head
    edited = [pair for row in out[1:] for pair in zip(out[0], row, strict=True)]
    changed = fmean(a.tokens != b.tokens for a, b in edited)
    share = done[0] / seconds / ceiling(model)
    print(f"  engine: {seconds:.1f} s, {tokens / seconds:.0f} tokens/s, {share:.0%} of the ceiling")
    print(f"  edits changed {changed:.0%} of outputs", flush=True)

    sizes = [size for size in options.batches if size <= len(prompts)]
    trials = {size: timed(partial(peers.hooked, prompts, None, new_tokens, size)) for size in sizes}
    batch = min(trials, key=lambda size: trials[size][0])
    timed_arms = range(1, len(arms)) if options.every_arm else [len(arms) // 2]
    runs = {
        i: timed(partial(peers.hooked, prompts, arms[i], new_tokens, batch)) for i in timed_arms
    }
    sampled = arms[len(arms) // 2]
    assert isinstance(sampled, Scale)
    peers.nnsight(prompts[:2], sampled, 2, 2)
    traced_seconds, traced = timed(partial(peers.nnsight, prompts, sampled, new_tokens, batch))

    pairs = [
        (ours.tokens, theirs)
        for index, (_, row) in [(0, trials[batch]), *runs.items(), (len(arms) // 2, (0, traced))]
        for ours, theirs in zip(out[index], row, strict=True)
    ]
    each = {"generate": fmean(took for took, _ in runs.values()), "nnsight": traced_seconds}
    totals = {name: trials[batch][0] + (len(arms) - 1) * took for name, took in each.items()}
    for name, total in totals.items():
        print(f"  {name} at batch {batch}: {total:.1f} s, {total / seconds:.2f} times as long")
    ratio, sharing = min(totals.values()) / seconds, unshared / done[0]
    print(f"  {ratio:.2f} = {sharing:.2f} for shared work * {ratio / sharing:.2f} for efficiency")
    print(f"  same tokens: {sum(a == b for a, b in pairs)} of {len(pairs)}", flush=True)

    if workload == WORKLOADS["sweep"]:
        by_length, step = sorted(prompts, key=len), len(prompts) // PUBLISHED_PROMPTS
        sample = by_length[step // 2 :: step]
        one = fmean(timed(partial(peers.published, p, sampled, new_tokens))[0] for p in sample)
        total = one * len(prompts) * (len(arms) - 1)
        print(f"  published, scaled: {total:.0f} s, {total / seconds:.0f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of WMT24++ files")
    parser.add_argument("workloads", nargs="*", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--every-arm", action="store_true")
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 32, 64], help="the peers'")
    options = parser.parse_args()

    folder = find_checkpoint(MODEL)
    model = Model.load(folder, options.dtype)
    hardware, material = model.network.hardware, Material(options.data, model)
    print(f"{hardware.kind}, {torch.get_num_threads()} threads, {hardware.dtype_name}")
    print(f"ceiling: {ceiling(model) / 1e9:.0f} GFLOP/s")
    for name in options.workloads or WORKLOADS:
        print(f"{name}: {(workload := WORKLOADS[name])}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            used = folder, model
            if workload.vocabulary:
                wider = with_vocabulary(folder, workload.vocabulary, Path(scratch))
                used = wider, Model.load(wider, options.dtype)
            compare(*used, material, workload, options)


if __name__ == "__main__":
    main()
