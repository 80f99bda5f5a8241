"""Times a scan that patches each of GPT-2's 144 heads, beside batched hooks and TransformerLens.

python benchmarks/scan.py [--at last_prompt_token all_positions] [--peers hooks transformer_lens]
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import timed
from torch import Tensor

from causalcheck.engine import Model, load_study
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import At, Patch
from causalcheck.engine.model.sites import Site

MODEL = "openai-community/gpt2"
LAYERS = HEADS = 12
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Example:
    prompt: str
    source: str
    right: str
    wrong: str


def ioi_examples(count: int) -> list[Example]:
    """The discovery rows of `gpt2-ioi` and then its others, each with its ABC prompt."""
    discovery, evaluation = load_study("gpt2-ioi").task_of["ioi"].splits
    return [
        Example(
            each.prompt, each.counterfactuals["counterfactual"].prompt, *each.answers(chat=False)
        )
        for each in [*discovery, *evaluation][:count]
    ]


def engine_scan(model: Model, examples: Sequence[Example], at: At) -> Tensor:
    """[heads, examples] of logit differences."""
    sources = [each.source for each in examples]
    heads = product(range(LAYERS), range(HEADS))
    arms = [Patch([Site("head", layer, head)], sources, at) for layer, head in heads]
    right, wrong = [each.right for each in examples], [each.wrong for each in examples]
    return torch.tensor(model.logit_difference([e.prompt for e in examples], right, wrong, arms))


class Peer:
    """One forward pass a head, over all prompts at once, and the two answers' logits alone."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._tokenizer.pad_token = self._tokenizer.eos_token
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model, self._device = loaded.to(device).eval(), device

    def last_states(self, tokens: Tensor, hooks: dict[int, Callable[[Tensor], Tensor]]) -> Tensor:
        """After the final norm. A layer's hook maps its heads, [prompts, tokens, heads, width]."""

        def before(layer: int, _: object, inputs: tuple[Tensor]) -> Tensor:
            return hooks[layer](inputs[0].unflatten(2, (HEADS, -1))).flatten(2)

        with ExitStack() as stack:
            for layer in hooks:
                projection = self.model.transformer.h[layer].attn.c_proj
                stack.enter_context(projection.register_forward_pre_hook(partial(before, layer)))
            states: Tensor = self.model.transformer(tokens, use_cache=False).last_hidden_state
        return states

    @torch.inference_mode()
    def scan(self, examples: Sequence[Example], at: At) -> Tensor:
        prompts = self._encode([each.prompt for each in examples])
        rows, last = torch.arange(len(examples)), prompts.attention_mask.sum(1) - 1
        where = (rows, last) if at == "last_prompt_token" else (slice(None), slice(None))
        right = self._encode([each.right for each in examples]).input_ids[:, 0]
        wrong = self._encode([each.wrong for each in examples]).input_ids[:, 0]
        between = self.model.lm_head.weight[right] - self.model.lm_head.weight[wrong]

        seen: dict[int, Tensor] = {}
        sources = self._encode([each.source for each in examples]).input_ids
        self.last_states(sources, {n: partial(seen.setdefault, n) for n in range(LAYERS)})

        def patch(layer: int, head: int, heads: Tensor) -> Tensor:
            heads[*where, head] = seen[layer][*where, head]
            return heads

        differences = []
        for layer, head in product(range(LAYERS), range(HEADS)):
            states = self.last_states(prompts.input_ids, {layer: partial(patch, layer, head)})
            differences.append((states[rows, last] * between).sum(-1))
        return torch.stack(differences).cpu()

    def _encode(self, texts: list[str]) -> Any:
        """Padding follows the prompt, where a causal model does not see it."""
        return self._tokenizer(texts, padding=True, return_tensors="pt").to(self._device)


class TransformerLensPeer(Peer):
    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        super().__init__(folder, device)
        self._bridge = TransformerBridge.boot_transformers(
            MODEL, device=device, dtype=torch.float32
        )

    def last_states(self, tokens: Tensor, hooks: dict[int, Callable[[Tensor], Tensor]]) -> Tensor:
        def named(layer: int) -> tuple[str, Callable[..., Tensor]]:
            return f"blocks.{layer}.attn.hook_z", lambda heads, hook: hooks[layer](heads)

        residual = self._bridge.run_with_hooks(
            tokens, fwd_hooks=list(map(named, hooks)), stop_at_layer=LAYERS
        )
        states: Tensor = self.model.transformer.ln_f(residual)
        return states


PEERS = {"hooks": Peer, "transformer_lens": TransformerLensPeer}


def by_length(model: Model, examples: Sequence[Example]) -> Iterator[list[int]]:
    """Batches that need no padding, which the engine does not compute either."""
    lengths = list(map(len, model.tokenizer.encode([each.prompt for each in examples], False)))
    for length in set(lengths):
        yield [number for number, own in enumerate(lengths) if own == length]


def peer_scan(peer: Peer, batches: list[list[int]], examples: Sequence[Example], at: At) -> Tensor:
    differences = torch.empty(LAYERS * HEADS, len(examples))
    for batch in batches:
        differences[:, batch] = peer.scan([examples[number] for number in batch], at)
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    positions = ["last_prompt_token", "all_positions"]
    parser.add_argument("--at", nargs="+", choices=positions, default=positions)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--by-length", action="store_true", help="a peer's batch for each length")
    options = parser.parse_args()

    folder, examples = find_checkpoint(MODEL), ioi_examples(options.prompts)
    for at in options.at:
        # A fresh model, so that its first call is the one timed. Loading is timed on no side.
        model = Model.load(folder, "float32")
        seconds, ours = timed(partial(engine_scan, model, examples, at))
        print(f"{at}, {len(examples)} prompts\n  engine: {seconds:.1f} s", flush=True)
        whole = [list(range(len(examples)))]
        batches = list(by_length(model, examples)) if options.by_length else whole
        for name in options.peers:
            peer = PEERS[name](folder, model.network.hardware.device)
            peer_seconds, theirs = timed(partial(peer_scan, peer, batches, examples, at))
            gap = float((ours - theirs).abs().max())
            print(
                f"  {name}: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long; "
                f"logit differences differ by at most {gap:.1e}",
                flush=True,
            )
            if not gap <= TOLERANCE:
                raise SystemExit(f"{name} and the engine disagree, so their times mean nothing.")


if __name__ == "__main__":
    main()
