"""Times a sweep on the engine and on batched `generate` with a hook, side by side.

python benchmarks/sweep.py DIR_OF_WMT24PP_FILES
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from causalcheck.engine import Direction, Model, Sae, Scale, load_study, read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.features.training import train_sae
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.study.examples import Example, examples
from causalcheck.engine.study.fields import Training

T = TypeVar("T")
Tokens = tuple[int, ...]

SETTING, PENALTY = "en2fr_en", 1.1


class Peer:
    """What a careful user of Transformers writes: sorted by length, batched, a rank-one hook."""

    def __init__(self, folder: Path, like: Model, new_tokens: int) -> None:
        hardware = like.network.hardware
        self.model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=hardware.dtype)
        self.model.to(hardware.device)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.end_tokens, self.new_tokens = like.network.end_tokens, new_tokens

    def generate(self, prompts: Sequence[str], arm: Scale | None, batch: int) -> list[Tokens]:
        ordered = sorted(prompts, key=lambda prompt: len(self.tokenizer.encode(prompt)))
        done: dict[str, Tokens] = {}
        with self._hook(arm) if arm else nullcontext():
            for start in range(0, len(ordered), batch):
                chunk = ordered[start : start + batch]
                inputs = self.tokenizer(chunk, padding=True, return_tensors="pt")
                output = self.model.generate(
                    **inputs.to(self.model.device),
                    do_sample=False,
                    max_new_tokens=self.new_tokens,
                    repetition_penalty=PENALTY,
                )
                rows = output[:, inputs.input_ids.shape[1] :].tolist()
                done.update(zip(chunk, map(self._until_end, rows), strict=True))
        return [done[prompt] for prompt in prompts]

    def _hook(self, arm: Scale) -> Any:
        feature = arm.feature.to(self.model.device)

        def edit(module: Any, inputs: Any, output: torch.Tensor) -> None:
            last = output[:, -1]
            last += (arm.value - 1) * feature.activation(last)[:, None] * feature.write

        return self.model.get_decoder().layers[feature.layer].register_forward_hook(edit)

    def _until_end(self, tokens: list[int]) -> Tokens:
        ends = [place + 1 for place, token in enumerate(tokens) if token in self.end_tokens]
        return tuple(tokens[: min(ends, default=len(tokens))])


def split_examples(data: Path, count: int) -> tuple[list[Example], list[Example]]:
    """The discovery rows, and the first `count` evaluation rows."""
    study, corpus = load_study("smol"), read_parallel(data)
    discovery, evaluation = split(corpus, study.data.discovery_rows, study.data.seed)
    return examples(study, corpus, discovery, SETTING), examples(
        study, corpus, evaluation[:count], SETTING
    )


def recurrent_features(model: Model, prompts: list[str], layers: list[int]) -> list[Direction]:
    """At each layer, the SAE feature that is most active at the prompts' last token."""
    features: list[Direction] = []
    for layer, states in model.activations(prompts, layers, "all").items():
        with tempfile.TemporaryDirectory() as folder:
            hidden = torch.cat([tokens[1:] for tokens in states])
            train_sae(hidden, layer, Training(), Path(folder), label=None)
            sae = Sae.load(folder)
        activity = sae.encode(torch.stack([tokens[-1] for tokens in states])).mean(0)
        features.append(sae.feature(int(activity.argmax())))
    return features


def dense_features(model: Model, prompts: list[str], layers: list[int]) -> list[Direction]:
    """The mean last-token state, which fires on every token: the least that can be shared."""
    means = {k: torch.cat(v).mean(0) for k, v in model.activations(prompts, layers).items()}
    return [Direction(layer, h / h.norm(), h / h.norm()) for layer, h in means.items()]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of WMT24++ files")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=48)
    parser.add_argument("--layers", type=int, nargs="+", default=[8, 12, 16, 20])
    parser.add_argument("--features", choices=["sae", "dense"], default="sae")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[16, 32, 64])
    options = parser.parse_args()

    both = split_examples(options.data, options.prompts)
    discovery, prompts = ([example.prompt for example in each] for each in both)
    folder = find_checkpoint(options.model)
    model = Model.load(folder, options.dtype)
    peer = Peer(folder, model, options.new_tokens)
    choose = recurrent_features if options.features == "sae" else dense_features
    features = choose(model, discovery, options.layers)
    arms = [None, *(Scale(feature, dose) for feature in features for dose in (0.0, 2.0))]

    hardware = model.network.hardware
    print(f"{hardware.kind}, {torch.get_num_threads()} threads, {hardware.dtype_name}")
    print(f"{len(prompts)} prompts, {len(arms)} arms, {options.new_tokens} new tokens", flush=True)
    decoding = {"max_new_tokens": options.new_tokens, "repetition_penalty": PENALTY}
    seconds, out = timed(lambda: model.generate(prompts, arms, **decoding))
    ours = [generation.tokens for row in out for generation in row]
    edited = [pair for row in out[1:] for pair in zip(out[0], row, strict=True)]
    print(f"engine: {seconds:.1f} s, {sum(map(len, ours)) / seconds:.0f} tokens/s")
    unchanged = sum(a.tokens == b.tokens for a, b in edited) / len(edited)
    fired = sum(b.fired for _, b in edited) / sum(len(b.tokens) for _, b in edited)
    print(f"edits fired at {fired:.0%} of steps, and left {unchanged:.0%} of outputs unchanged")

    # The peer gets its best batch size, found on the baseline arm; the search is not charged.
    trials = {
        size: timed(partial(peer.generate, prompts, None, size)) for size in options.peer_batches
    }
    batch = min(trials, key=lambda size: trials[size][0])
    print(
        "peer's baseline arm:",
        ", ".join(f"{t:.1f} s at batch {n}" for n, (t, _) in trials.items()),
        flush=True,
    )
    runs = [
        trials[batch],
        *(timed(partial(peer.generate, prompts, arm, batch)) for arm in arms[1:]),
    ]
    peer_seconds = sum(arm_seconds for arm_seconds, _ in runs)
    theirs = [tokens for _, row in runs for tokens in row]
    print(f"peer: {peer_seconds:.1f} s at batch {batch}")
    print(f"same tokens: {sum(a == b for a, b in zip(ours, theirs, strict=True))} of {len(ours)}")
    print(f"the engine is {peer_seconds / seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
