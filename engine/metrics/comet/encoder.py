"""COMET's sentence embeddings, on Transformers' XLM-RoBERTa layers.

Texts are packed without padding, and each attends over its own length. So nothing is computed
for padding, and an embedding does not depend on the texts beside it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.padding import pad_rows

ATTENTION = "causalcheck_packed"
FILES = ("config.json", "tokenizer.json")


class Encoder:
    def __init__(
        self, files: Sequence[Path], weights: Mapping[str, Tensor], mix: Tensor, hardware: Hardware
    ) -> None:
        """`mix` weighs the hidden states, the embedding layer's first."""
        from transformers import AttentionInterface, XLMRobertaConfig, XLMRobertaModel

        AttentionInterface.register(ATTENTION, _packed_attention)
        config: Any = XLMRobertaConfig.from_json_file(files[0])
        # Layers above the last one in the mix cannot change a score.
        self._mix = mix[: int(mix.nonzero().max()) + 1].tolist()
        config.num_hidden_layers = len(self._mix) - 1
        self._model: Any = XLMRobertaModel.from_pretrained(
            None, config=config, state_dict=_used(weights, config), add_pooling_layer=False
        )
        self._model.eval().to(hardware.device, torch.float32).set_attn_implementation(ATTENTION)
        self._hardware = hardware
        self._padding: int = config.pad_token_id
        self._tokenizer = Tokenizer.from_file(str(files[1]))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(config.max_position_embeddings - 4)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Iterator[dict[str, Tensor]]:
        """Yields the embeddings of a batch at a time."""
        encoded = self._tokenizer.encode_batch_fast(list(texts))
        tokens = {text: encoding.ids for text, encoding in zip(texts, encoded, strict=True)}
        waiting = sorted(tokens, key=lambda text: len(tokens[text]))
        while waiting:
            batch, size = [], 0
            while waiting and size < self._hardware.step_tokens:
                batch.append(waiting.pop())
                size += len(tokens[batch[-1]])
            yield dict(zip(batch, self._pooled([tokens[text] for text in batch]), strict=True))

    def _pooled(self, texts: Sequence[Sequence[int]]) -> Tensor:
        runs = [(len(list(alike)), length) for length, alike in groupby(map(len, texts))]
        ids = torch.tensor([token for text in texts for token in text])
        real = ids != self._padding  # a text can spell out the padding token
        counted = torch.cat([block.cumsum(1).flatten() for block in _blocks(real, runs)])
        ids, positions = (
            pad_rows(column[:, None]).T.to(self._hardware.device)
            for column in (ids, counted * real + self._padding)
        )
        hidden = self._model.embeddings(ids, torch.zeros_like(ids), positions)
        mixed = self._mix[0] * hidden
        for weight, layer in zip(self._mix[1:], self._model.encoder.layer, strict=True):
            hidden = layer(hidden, runs=runs)
            mixed.add_(hidden, alpha=weight)
        mixed = mixed[0] * (ids[0] != self._padding)[:, None]
        return torch.cat([block.mean(1) for block in _blocks(mixed, runs)]).cpu()


def _used(weights: Mapping[str, Tensor], config: Any) -> dict[str, Tensor]:
    """Exactly the weights that the model has, so that none can be left random."""
    from transformers import XLMRobertaModel

    with torch.device("meta"):
        names = XLMRobertaModel(config, add_pooling_layer=False).state_dict()
    return {name: weights[name] for name in names}


def _blocks(packed: Tensor, runs: Sequence[tuple[int, int]]) -> Iterator[Tensor]:
    """[tokens, ...] as one view of [texts, length, ...] for each run of texts of equal length."""
    start = 0
    for texts, length in runs:
        yield packed[start : start + texts * length].unflatten(0, (texts, length))
        start += texts * length


def _packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    runs: Sequence[tuple[int, int]],
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Transformers' attention interface, for tensors of [1, heads, tokens, head width]."""
    packed = [tensor[0].transpose(0, 1) for tensor in (query, key, value)]
    output = torch.zeros_like(packed[0])
    for *inputs, result in zip(*(_blocks(t, runs) for t in (*packed, output)), strict=True):
        q, k, v = (block.transpose(1, 2) for block in inputs)
        result.copy_(
            functional.scaled_dot_product_attention(q, k, v, scale=scaling).transpose(1, 2)
        )
    return output[None], None
