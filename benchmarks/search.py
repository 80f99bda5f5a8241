"""Times a search for a steering vector's layer and strength, and a sampled sweep, beside hooks.

python benchmarks/search.py [--workloads search sweep] [--peer-arms 1 9]
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from timing import timed
from torch import Tensor

from causalcheck.engine import Model
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import Steer
from causalcheck.engine.model.gumbel import gumbel_noise
from causalcheck.engine.model.sampling import Sampling

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RIGHT, WRONG = " good", " bad"
LAYERS, STRENGTHS = (12, 15, 18, 21, 24), (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)
SWEPT_LAYER, SWEPT_STRENGTHS = 18, (0.0, -2.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0)
NEW_TOKENS, TEMPERATURE = 32, 0.7
TOLERANCE = 2e-3
FEWEST_SAME = 0.9
"""Of the checked samples. Rounding can turn a close draw, and every token after it."""


def starter_prompts() -> tuple[list[str], list[str], list[str]]:
    """Those that the vector is made from, positive and negative, and those that it steers."""
    folder = Path(__file__).parents[1] / "reports/starters/steering"
    positive, negative, reviews = (
        (folder / name).read_text(encoding="utf-8").splitlines()
        for name in ("positive.txt", "negative.txt", "reviews.csv")
    )
    reviews = [row["review"] for row in csv.DictReader(reviews)]
    prompt = "Review: {}\nOverall, it was".format
    return list(map(prompt, positive)), list(map(prompt, negative)), list(map(prompt, reviews))


@dataclass(frozen=True)
class Workload:
    prompts: list[str]
    vectors: dict[int, Tensor]
    """By layer, the difference of the two sets' mean states."""


def workload(folder: Path) -> Workload:
    model, (*sets, prompts) = Model.load(folder, "float32"), starter_prompts()
    positive, negative = (model.activations(each, LAYERS) for each in sets)
    vectors = {n: torch.cat(positive[n]).mean(0) - torch.cat(negative[n]).mean(0) for n in LAYERS}
    return Workload(prompts, vectors)


def engine_search(model: Model, work: Workload) -> Tensor:
    """[cells, prompts] of logit differences."""
    cells, count = product(LAYERS, STRENGTHS), len(work.prompts)
    arms = [Steer(work.vectors[n], n, strength, "last_prompt_token") for n, strength in cells]
    return torch.tensor(
        model.logit_difference(work.prompts, [RIGHT] * count, [WRONG] * count, arms)
    )


def engine_sweep(model: Model, work: Workload) -> list[list[tuple[int, ...]]]:
    arms = [Steer(work.vectors[SWEPT_LAYER], SWEPT_LAYER, each) for each in SWEPT_STRENGTHS]
    outputs = model.generate(work.prompts, arms, max_new_tokens=NEW_TOKENS, temperature=TEMPERATURE)
    return [[each.tokens for each in arm] for arm in outputs]


class Hooks:
    """Transformers, on all prompts at once. Padding goes first, so the last token is everyone's."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self._model, self._device = loaded.to(device).eval(), device

    @torch.inference_mode()
    def search(self, work: Workload) -> Tensor:
        """One forward pass a cell, and the two answers' logits alone."""
        inputs = self._encode(work.prompts)
        positions = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
        right, wrong = self._model.lm_head.weight[self._encode([RIGHT, WRONG]).input_ids[:, 0]]
        differences = []
        for layer, strength in product(LAYERS, STRENGTHS):
            with self._steered(layer, strength * work.vectors[layer]):
                output = self._model.model(**inputs, position_ids=positions, use_cache=False)
            differences.append(output.last_hidden_state[:, -1] @ (right - wrong))
        return torch.stack(differences).cpu()

    def sweep(self, work: Workload, arms_a_batch: int) -> None:
        how = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "top_p": 1.0}
        for start in range(0, len(SWEPT_STRENGTHS), arms_a_batch):
            self._generate(work, SWEPT_STRENGTHS[start : start + arms_a_batch], **how)

    def with_engines_noise(self, work: Workload, strength: float) -> list[list[int]]:
        """One arm's samples, drawn as the engine draws them, for the check that the two agree."""
        prompts = [tuple(self._tokenizer.encode(each)) for each in work.prompts]
        keys = np.array([Sampling().noise_key(prompt, 0) for prompt in prompts])
        lengths = np.array(list(map(len, prompts)))

        def noisy(tokens: Tensor, logits: Tensor) -> Tensor:
            positions = lengths + tokens.shape[1] - lengths.max()
            noise = gumbel_noise(keys, positions, logits.shape[1], logits.device)
            return logits / TEMPERATURE + noise

        return self._generate(work, [strength], do_sample=False, logits_processor=[noisy])

    def _generate(self, work: Workload, strengths: Sequence[float], **how: Any) -> list[list[int]]:
        inputs = self._encode(work.prompts * len(strengths))
        by_row = torch.tensor(strengths).repeat_interleave(len(work.prompts))[:, None]
        with self._steered(SWEPT_LAYER, by_row * work.vectors[SWEPT_LAYER]), torch.inference_mode():
            output = self._model.generate(**inputs, max_new_tokens=NEW_TOKENS, **how)
        return list(output[:, inputs.input_ids.shape[1] :].tolist())

    @contextmanager
    def _steered(self, layer: int, shift: Tensor) -> Iterator[None]:
        shift = shift.to(self._device)

        def hook(_: object, __: object, output: Tensor) -> None:
            output[:, -1] += shift

        with self._model.model.layers[layer].register_forward_hook(hook):
            yield

    def _encode(self, texts: list[str]) -> Any:
        encoded = self._tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        return encoded.to(self._device)


def compare_search(model: Model, peer: Hooks, work: Workload) -> bool:
    seconds, ours = timed(partial(engine_search, model, work))
    print(f"search, {len(ours)} cells, {len(work.prompts)} prompts\n  engine: {seconds:.2f} s")
    peer_seconds, theirs = timed(partial(peer.search, work))
    gap = float((ours - theirs).abs().max())
    print(
        f"  hooks: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long; "
        f"logit differences differ by at most {gap:.1e}",
        flush=True,
    )
    return gap <= TOLERANCE


def compare_sweep(model: Model, peer: Hooks, work: Workload, peer_arms: Sequence[int]) -> bool:
    seconds, ours = timed(partial(engine_sweep, model, work))
    tokens = sum(len(each) for arm in ours for each in arm)
    print(f"sweep, {len(ours)} arms, {len(work.prompts)} prompts, {tokens:,} tokens")
    print(f"  engine: {seconds:.1f} s", flush=True)
    for arms in peer_arms:
        torch.manual_seed(0)
        peer_seconds, _ = timed(partial(peer.sweep, work, arms))
        print(
            f"  generate, {arms * len(work.prompts)} rows a batch: {peer_seconds:.1f} s, "
            f"{peer_seconds / seconds:.1f} times as long",
            flush=True,
        )
    theirs = peer.with_engines_noise(work, SWEPT_STRENGTHS[-1])
    same = sum(own == tuple(other[: len(own)]) for own, other in zip(ours[-1], theirs, strict=True))
    print(f"  given the engine's noise, generate repeats {same} of an arm's {len(theirs)} samples")
    return same >= FEWEST_SAME * len(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["search", "sweep"]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--peer-arms", nargs="+", type=int, default=[1, 9], help="in one batch of generate's"
    )
    options = parser.parse_args()

    folder = find_checkpoint(MODEL)
    work = workload(folder)
    comparisons = {
        "search": partial(compare_search, work=work),
        "sweep": partial(compare_sweep, work=work, peer_arms=options.peer_arms),
    }
    for name in options.workloads:
        # Fresh models, so that their first calls are the ones timed. Loading is timed on no side.
        model = Model.load(folder, "float32")
        if not comparisons[name](model, Hooks(folder, model.network.hardware.device)):
            raise SystemExit("The hooks and the engine disagree, so their times mean nothing.")


if __name__ == "__main__":
    main()
