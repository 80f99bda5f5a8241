"""Which transcoder features are active on a prompt, and what each does to its answer."""

from collections.abc import Sequence

import numpy as np
import torch

from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model.edits import SetFeatures
from causalcheck.engine.model.model import Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens

PROMPTS_A_PASS = 256


def active_features(
    model: Model,
    transcoders: Transcoders,
    prompts: Sequence[str] | Sequence[Tokens],
    progress: str | None = None,
) -> list[FeatureSet]:
    """For each prompt, every feature that is not zero. As in circuit-tracer, none is at token 0."""
    model.check_fit(transcoders)
    encoded, found = [_tokens(model, prompt) for prompt in prompts], []
    for start in range(0, len(encoded), PROMPTS_A_PASS):
        found += _active(model, transcoders, encoded[start : start + PROMPTS_A_PASS], progress)
    return found


def attribute(
    model: Model,
    transcoders: Transcoders,
    features: FeatureSet,
    prompt: str | Tokens,
    answer: str | Tokens,
    frozen: bool = True,
) -> FeatureSet:
    """The features, each valued at what it adds to the answer's log-probability, to first order.

    That is its activation times the gradient along its decoder row, through all later layers.
    """
    if isinstance(prompt, str) and isinstance(answer, str):
        [(prompt, answer)] = model.tokenizer.encode_continued([prompt], [answer], False, None)
    row = Row(_tokens(model, prompt), 0, tuple(map(int, answer)))
    arm = SetFeatures(transcoders, FeatureSet.of([]), frozen)
    effects = np.zeros(len(features), np.float32)
    for layer, gradient in model.gradients(row, list(transcoders), arm).items():
        here = features.layer == layer
        writes = transcoders[layer].W_dec[torch.as_tensor(features.index[here])]
        effects[here] = (
            (writes * gradient[torch.as_tensor(features.position[here])]).sum(-1).numpy()
        )
    return FeatureSet(features.keys, effects * features.values)


def _tokens(model: Model, prompt: str | Tokens) -> Tokens:
    return model.tokenizer.encode([prompt], False)[0] if isinstance(prompt, str) else prompt


def _active(
    model: Model, transcoders: Transcoders, prompts: Sequence[Tokens], progress: str | None
) -> list[FeatureSet]:
    positions = [range(1, len(tokens)) for tokens in prompts]
    rows, sites = [Row(tokens, 0) for tokens in prompts], [transcoders.site]
    inputs = model.read(rows, positions, list(transcoders), progress=progress, sites=sites)
    columns = []
    for layer, transcoder in transcoders.items():
        activations = transcoder.encode(
            torch.cat(inputs.pop(layer)).to(model.network.hardware.device)
        )
        token, index = activations.nonzero(as_tuple=True)
        found = torch.full_like(token, layer), token, index, activations[token, index]
        columns.append([column.cpu().numpy() for column in found])
    layers, tokens, indices, values = (np.concatenate(each) for each in zip(*columns, strict=True))
    owner = np.repeat(np.arange(len(prompts)), list(map(len, positions)))[tokens]
    position = np.concatenate(positions)[tokens]
    return [
        FeatureSet.from_columns(layers[own], position[own], indices[own], values[own])
        for own in (owner == prompt for prompt in range(len(prompts)))
    ]
