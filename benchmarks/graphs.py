"""Times a whole attribution graph, and measures its memory.

python benchmarks/graphs.py beside ENVIRONMENT_WITH_CIRCUIT_TRACER
python benchmarks/graphs.py gemma --device cuda --dtype bfloat16

Models and transcoders are random. `beside` has Gemma 2 2B's depth and a quarter of its width, and
gives each tool a process of its own. `gemma` has its whole shape, and downloads nothing.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from peak_memory import measured
from steering import DEPTH, TESTS, save_model

from causalcheck.engine import Model, Transcoders, attribution_graph
from causalcheck.engine.features.transcoder import Transcoder

FEATURES, GIB = 16384, 2**30


def prompt_of(tokens: int) -> tuple[int, ...]:
    return (1, *range(1000, 999 + tokens))


def ours(folder: Path, tokens: int) -> list[float]:
    model = Model.load(folder / "model", "float32", "cpu")
    transcoders = Transcoders.load(folder / "transcoders")
    seconds, memory, graph = measured(
        lambda: attribution_graph(model, transcoders, prompt_of(tokens))
    )
    pruning, _, _ = measured(graph.prune)
    print(f"{tokens} tokens, {len(graph.features):,} features, {graph.edges:,} edges")
    np.save(folder / "ours.npy", graph.weights)
    return [seconds, pruning, *memory]


def beside(options: argparse.Namespace, folder: Path) -> None:
    def show(name: str, seconds: float, pruning: float, *memory: float) -> None:
        before, peak, own = memory
        print(
            f"{name}: {seconds:.1f} s, and {pruning:.1f} s to prune; at most {peak:.2f} GiB, of "
            f"which {peak - before:.2f} came after loading and {own:.2f} are not mapped files",
            flush=True,
        )

    save_model(folder, options.width, FEATURES)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        own = process.submit(ours, folder, options.tokens).result()
    show("engine", *own)
    oracle = [options.environment / "bin/python", "-I", TESTS / "circuit_tracer_oracle.py"]
    for batch in options.batches:
        asked = {"tokens": prompt_of(options.tokens), "batch": batch}
        (folder / "asked.json").write_text(json.dumps(asked))
        subprocess.check_call([*oracle, "time_graph", folder])
        peer = json.loads((folder / "answer.json").read_bytes())
        show(f"circuit-tracer, batches of {batch}", *peer)
        print(f"  {peer[0] / own[0]:.1f} times as long, in {peer[3] / own[3]:.2f} times the memory")
    weights, theirs = (np.load(folder / f"{name}.npy") for name in ("ours", "theirs"))
    difference = np.abs(weights - theirs).max()
    print(f"weights of up to {np.abs(theirs).max():.1f} differ by at most {difference:.1e}")


def save_gemma(folder: Path, device: str) -> None:
    config = transformers.Gemma2Config()  # whose defaults are the 2B model's
    with torch.device(device):
        model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0}, "<unk>"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def random_transcoders(width: int, active_a_token: float) -> Transcoders:
    """The layers share their weights, which spares the host 7.6 GB and the device nothing."""
    W_enc, W_dec = torch.randn(2, FEATURES, width) / width**0.5
    threshold = torch.special.ndtri(torch.tensor(1 - active_a_token / FEATURES))
    weights = W_enc, torch.zeros(FEATURES), threshold, W_dec
    return Transcoders(Transcoder(layer, "mlp_normalized", *weights) for layer in range(DEPTH))


def gemma(options: argparse.Namespace, folder: Path) -> None:
    torch.manual_seed(0)
    save_gemma(folder, options.device)
    for dtype in options.dtype:
        trace_gemma(Model.load(folder, dtype, options.device), options)


def trace_gemma(model: Model, options: argparse.Namespace) -> None:
    hardware, prompt = model.network.hardware, prompt_of(options.tokens)
    active_a_token = options.active / DEPTH / (options.tokens - 1)
    transcoders = random_transcoders(model.network.width, active_a_token)
    attribution_graph(model, transcoders, prompt[:2])  # so that the kernels are loaded
    if hardware.is_gpu:
        torch.cuda.reset_peak_memory_stats()
    seconds, (before, peak, _), graph = measured(
        lambda: attribution_graph(model, transcoders, prompt)
    )
    pruning, _, pruned = measured(graph.prune)
    sums, values = graph.weights.sum(1) + graph.bias, graph.features.values
    print(
        f"{hardware.kind}, {hardware.dtype_name}: {len(values):,} features and {graph.edges:,} "
        f"edges in {seconds:.1f} s, pruned to {pruned.edges:,} in {pruning:.1f} s\n"
        f"  edges and bias miss an activation by at most "
        f"{np.abs(sums[: len(values)] / values - 1).max():.1e} of it\n"
        f"  host: {peak - before:.2f} GiB more than after loading"
    )
    if hardware.is_gpu:
        print(
            f"  device: at most {torch.cuda.max_memory_allocated() / GIB:.2f} GiB, model included"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("beside")
    mode.add_argument("environment", type=Path, help="one that has circuit-tracer")
    mode.add_argument("--width", type=int, default=576)
    mode.add_argument("--tokens", type=int, default=7)
    mode.add_argument("--batches", type=int, nargs="+", default=[512, 64], help="circuit-tracer's")
    mode.set_defaults(run=beside)
    mode = modes.add_parser("gemma")
    mode.add_argument("--device", default="cuda")
    mode.add_argument("--dtype", nargs="+", default=["bfloat16", "float32"])
    mode.add_argument("--tokens", type=int, default=13)
    mode.add_argument("--active", type=int, default=15000)
    mode.set_defaults(run=gemma)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.run(options, Path(scratch))


if __name__ == "__main__":
    main()
