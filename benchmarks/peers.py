"""What people run instead: the published method, batched `generate`, and nnsight."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from causalcheck.engine import Model, Scale

Tokens = tuple[int, ...]
PENALTY = 1.1
PUBLISHED_FEATURES = 16384


class Peers:
    """One Transformers model, with its default attention, used in each of the three ways."""

    def __init__(self, folder: Path, like: Model) -> None:
        hardware, self._end_tokens = like.network.hardware, like.network.end_tokens
        self._model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=hardware.dtype)
        self._model.to(hardware.device).requires_grad_(False)
        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
        self._traced: Any = None
        self._sae = torch.randn(2, PUBLISHED_FEATURES, like.network.width, device=hardware.device)

    def hooked(
        self, prompts: Sequence[str], arm: Scale | None, new_tokens: int, batch: int
    ) -> list[Tokens]:
        """What a careful user writes: sorted by length, batched, with a rank-one hook."""
        return self._with_hook(prompts, arm, new_tokens, batch, self._rank_one)

    def published(self, prompt: str, arm: Scale, new_tokens: int) -> Tokens:
        """Batch 1, a whole SAE's pass in the hook, and the baseline again for every arm."""
        self._with_hook([prompt], None, new_tokens, 1, self._whole_sae)
        return self._with_hook([prompt], arm, new_tokens, 1, self._whole_sae)[0]

    def nnsight(
        self, prompts: Sequence[str], arm: Scale, new_tokens: int, batch: int
    ) -> list[Tokens]:
        from nnsight import TransformersModel

        warnings.filterwarnings("ignore", ".*was never reached")  # how an open loop ends
        # Wrapping adds hooks to every module, so it gets a shell of its own around the weights.
        if self._traced is None:
            shell = AutoModelForCausalLM.from_pretrained(
                self._model.name_or_path, dtype=self._model.dtype
            )
            shell.load_state_dict(self._model.state_dict(), assign=True)
            self._traced = TransformersModel(
                shell.eval(), tokenizer=self._tokenizer, task="text-generation"
            )
        traced, edit = self._traced, self._rank_one(arm)

        def generate(inputs: Any, **options: Any) -> Tensor:
            with torch.no_grad(), traced.generate(**options) as tracer:
                with tracer.invoke(**inputs):
                    for _ in tracer.iter[:]:
                        edit(traced.model.layers[arm.feature.layer].output[:, -1])
                with tracer.invoke():
                    output: Tensor = tracer.result.save()
            return output

        return self._in_batches(prompts, new_tokens, batch, generate)

    def _with_hook(
        self,
        prompts: Sequence[str],
        arm: Scale | None,
        new_tokens: int,
        batch: int,
        editor: Callable[[Scale], Callable[[Tensor], None]],
    ) -> list[Tokens]:
        hook: Any = nullcontext()
        if arm:
            edit, layer = editor(arm), self._model.get_decoder().layers[arm.feature.layer]
            hook = layer.register_forward_hook(lambda _, __, output: edit(output[:, -1]))
        with hook:
            return self._in_batches(
                prompts, new_tokens, batch, lambda inputs, **o: self._model.generate(**inputs, **o)
            )

    def _in_batches(
        self, prompts: Sequence[str], new_tokens: int, batch: int, generate: Callable[..., Tensor]
    ) -> list[Tokens]:
        ordered = sorted(prompts, key=lambda prompt: len(self._tokenizer.encode(prompt)))
        done: dict[str, Tokens] = {}
        for start in range(0, len(ordered), batch):
            chunk = ordered[start : start + batch]
            inputs = self._tokenizer(chunk, padding=True, return_tensors="pt").to(
                self._model.device
            )
            output = generate(
                inputs, do_sample=False, max_new_tokens=new_tokens, repetition_penalty=PENALTY
            )
            rows = output[:, inputs.input_ids.shape[1] :].tolist()
            done.update(zip(chunk, map(self._until_end, rows), strict=True))
        return [done[prompt] for prompt in prompts]

    def _rank_one(self, arm: Scale) -> Callable[[Tensor], None]:
        feature = arm.feature.to(self._model.device)

        def edit(last: Tensor) -> None:
            last += arm.change(feature.activation(last))[:, None] * feature.write

        return edit

    def _whole_sae(self, arm: Scale) -> Callable[[Tensor], None]:
        """Pays for an encoding and a decoding of Gemma Scope's size, and makes the same edit."""
        rank_one, (W_enc, W_dec) = self._rank_one(arm), self._sae

        def edit(last: Tensor) -> None:
            _ = (last.float() @ W_enc.T).relu() @ W_dec
            rank_one(last)

        return edit

    def _until_end(self, tokens: list[int]) -> Tokens:
        ends = [place + 1 for place, token in enumerate(tokens) if token in self._end_tokens]
        return tuple(tokens[: min(ends, default=len(tokens))])
