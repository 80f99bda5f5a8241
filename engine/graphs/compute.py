"""A prompt's attribution graph, within the memory that is free."""

from numbers import Integral

import numpy as np
import psutil
import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.graphs import nodes
from causalcheck.engine.graphs.edges import Tracer
from causalcheck.engine.graphs.frozen import FrozenRun, freeze, unembedding
from causalcheck.engine.graphs.whole import WholeGraph
from causalcheck.engine.model.hardware import GIB
from causalcheck.engine.model.model import OVERFLOW, Model
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.tokenizer import Tokens

FLOAT = 4
COPIES = 6
"""Of a batch's gradients, while they pass back through a layer's attention."""
STATES_ON_A_CPU, STATES_ON_A_GPU = 2**11, 2**15
"""A state is a node's gradient at one token. More in a batch are no faster."""
REMEDY = "Use a shorter prompt, or transcoders that are sparser or cover fewer layers."


@torch.inference_mode()
def attribution_graph(
    model: Model,
    transcoders: Transcoders,
    prompt: str | Tokens,
    *,
    max_logits: int = 10,
    logit_mass: float = 0.95,
    memory_gb: float | None = None,
) -> WholeGraph:
    """The direct effects among embeddings, active features, error terms and the top logits.

    Those are the fewest logits whose probabilities reach `logit_mass`, and at most `max_logits`.
    `memory_gb` bounds what the graph takes beside the model; by default, to what is free.
    """
    if not (isinstance(max_logits, Integral) and max_logits >= 1 and 0 < logit_mass <= 1):
        raise CausalcheckError(
            f"max_logits is {max_logits} and logit_mass is {logit_mass}. Give a whole number of "
            "at least 1, and a probability above 0."
        )
    if memory_gb is not None and not 0 < memory_gb < float("inf"):
        raise CausalcheckError(f"memory_gb is {memory_gb}. Give a number above 0, or None.")
    model.check_fit(transcoders)
    network, tokens = model.network, model.tokenizer.tokens_of(prompt, False)
    if not all(0 <= token < network.vocabulary for token in tokens):
        raise CausalcheckError(f"The model's tokens run from 0 to {network.vocabulary - 1}.")
    budget = GraphBudget(network, transcoders, len(tokens), max_logits, memory_gb)
    budget.states_a_batch(FeatureSet.of([]))  # a prompt that is far too long is never run
    network.return_memory()
    try:
        run = freeze(network, tokens, transcoders.site)
        logits, probabilities = _top_logits(model, run, max_logits, logit_mass)
        features = _active(run, transcoders)
        states = budget.states_a_batch(features)
        tracer = Tracer(run, transcoders, features, unembedding(network, logits))
        weights, bias = tracer.trace(states)
    except torch.OutOfMemoryError:
        raise CausalcheckError(
            f"The device ran out of memory for a graph. Free it, or lower memory_gb. {REMEDY}"
        ) from None
    if not np.isfinite(weights.sum()):
        raise CausalcheckError(OVERFLOW)

    def text(*some: int) -> str:
        return model.tokenizer.decode(some, special=True)

    depth, last = network.depth, len(tokens) - 1
    listed = [
        *(nodes.feature_node(*feature) for feature in features),
        *(nodes.error_node(layer, at) for layer in range(depth) for at in range(len(tokens))),
        *(nodes.embedding_node(token, at) for at, token in enumerate(tokens)),
        *(
            nodes.logit_node(token, text(token), probabilities[rank], depth, last, rank == 0)
            for rank, token in enumerate(logits.tolist())
        ),
    ]
    made_for = next(iter(transcoders.values())).made_for or "unknown"
    metadata = nodes.Metadata(
        prompt=text(*tokens), prompt_tokens=list(map(text, tokens)), scan=made_for.split("/")[-1]
    )
    return WholeGraph(metadata, listed, weights, bias=bias)


class GraphBudget:
    """The device holds the frozen run and one batch. The host holds the matrix of weights."""

    def __init__(
        self,
        network: Network,
        transcoders: Transcoders,
        tokens: int,
        logits: int,
        memory_gb: float | None,
    ) -> None:
        self._network, self._transcoders = network, transcoders
        self._tokens, self._logits = tokens, min(logits, network.vocabulary)
        self._host = self._device = psutil.virtual_memory().available
        if network.hardware.is_gpu:
            self._device = network.hardware.cache_bytes(network.weight_bytes)
        if memory_gb is not None:
            self._device = min(self._device, int(memory_gb * GIB))

    def states_a_batch(self, features: FeatureSet) -> int:
        """Refuses a graph for which not even one node's backward pass fits."""
        network, tokens, is_gpu = self._network, self._tokens, self._network.hardware.is_gpu
        count = len(features) + (network.depth + 1) * tokens + self._logits
        matrix = FLOAT * count**2
        held = self._held(features) + (0 if is_gpu else matrix)
        # At position 1, each state is a node of its own, with a row of edges.
        state = FLOAT * (COPIES * max(network.width, network.widths["head"]) + count)
        for where, needed, free in [
            ("host", matrix, self._host),
            ("device" if is_gpu else "host", held + tokens * state, self._device),
        ]:
            if needed > free:
                active = f" with {len(features):,} active features" if len(features) else ""
                raise CausalcheckError(
                    f"The graph of {tokens:,} tokens{active} needs at least {needed / GIB:.3g} GiB "
                    f"of {where} memory, and {free / GIB:.3g} GiB are free for it. {REMEDY}"
                )
        fitting = (self._device - held) // state
        return min(fitting // 2, STATES_ON_A_GPU if is_gpu else STATES_ON_A_CPU)

    def _held(self, features: FeatureSet) -> int:
        """The bytes beside the batch."""
        network, tokens, each = self._network, self._tokens, self._transcoders.values()
        width, depth = network.width, network.depth
        at_a_token = np.bincount(features.layer * tokens + features.position, minlength=1)
        most = np.pad(at_a_token, (0, depth * tokens - len(at_a_token))).reshape(depth, -1).max(1)
        run = depth * tokens * (12 * width + 2 * network.shape.heads * tokens)
        vectors = (2 * len(features) + tokens * int((most + 1).sum())) * width
        forward = tokens * (tokens + 1) * (COPIES * width + 2 * tokens * int(most.max()))
        skips = width**2 * sum(one.W_skip is not None for one in each)
        return FLOAT * (run + vectors + forward + skips + 2 * width**2)


def _top_logits(model: Model, run: FrozenRun, most: int, mass: float) -> tuple[Tensor, list[float]]:
    [log_p] = model.next_token(run.last_state)
    top, tokens = log_p.exp().topk(min(most, len(log_p)))
    probabilities = top.tolist()
    count = int(np.searchsorted(np.cumsum(probabilities), mass)) + 1
    return tokens[:count], probabilities[:count]


def _active(run: FrozenRun, transcoders: Transcoders) -> FeatureSet:
    """On the host: a few tokens are sooner moved there than every encoder to the device."""
    columns, reads = [], torch.stack([layer.read for layer in run.layers]).cpu()
    for layer, transcoder in transcoders.items():
        activations = transcoder.encode(reads[layer]).numpy()
        activations[0] = 0
        position, index = activations.nonzero()
        columns.append((np.full_like(index, layer), position, index, activations[position, index]))
    return FeatureSet.from_columns(*map(np.concatenate, zip(*columns, strict=True)))
