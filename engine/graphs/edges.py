"""The direct effects among a frozen run's nodes, from backward passes that skip what is zero."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.feature_set import FeatureSet, Indices
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.graphs.frozen import FrozenLayer, FrozenRun, product
from causalcheck.engine.model.transfer import take, upload


@dataclass(frozen=True)
class Writers:
    """A layer's features and error terms, side by side at each position after the first."""

    vectors: Tensor  # [positions, most at one position, width]
    columns: Tensor  # [positions, most]: each one's node. Padding has a spare one, past the last.


class Tracer:
    """Nodes are numbered as in circuit-tracer: features, errors, embeddings, logits.

    Token 0 has neither features nor error terms, so the backward passes leave it out. The few
    embeddings, and the biases, reach every node by one forward pass.
    """

    def __init__(
        self, run: FrozenRun, transcoders: Transcoders, features: FeatureSet, logits: Tensor
    ) -> None:
        """`logits` are the directions that the logit nodes read: [logits, width]."""
        self._run, self._transcoders, self._features = run, transcoders, features
        self._device, self._tokens, depth = logits.device, len(run.embeddings), len(run.layers)
        self._embeddings = len(features) + depth * self._tokens
        self._sources = self._embeddings + self._tokens
        self._layer = np.append(features.layer, [depth] * len(logits))
        self._position = np.append(features.position, [self._tokens - 1] * len(logits))
        self._node = np.append(np.arange(len(features)), self._sources + np.arange(len(logits)))
        self._starts = np.searchsorted(self._layer, np.arange(depth + 2))
        self._norms = [*(layer.norm for layer in run.layers), run.final_norm]
        self._reads = torch.cat([*(self._rows(layer, "W_enc") for layer in transcoders), logits])
        self._skips = {
            layer: each.W_skip.to(self._device)
            for layer, each in transcoders.items()
            if each.W_skip is not None
        }
        self._writers = [self._writers_of(layer) for layer in range(depth)]

    def trace(self, states_a_batch: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The weights as [target, source], and each node's bias. A state is a node at a token."""
        size = self._node[-1] + 1
        weights, bias = np.zeros((size, size), np.float32), np.zeros(size, np.float32)
        forward = self._forward().cpu().numpy()
        weights[self._node, self._embeddings : self._sources] = forward[:, :-1]
        bias[self._node] = forward[:, -1]
        for layer, each in self._transcoders.items():
            bias[self._of(layer)] += each.b_enc.numpy()[self._features.index[self._of(layer)]]
        for targets in self._batches(states_a_batch):
            found = self._backward(targets).cpu().numpy()
            weights[self._node[targets], : self._embeddings] = found[:, :-1]
        return weights, bias

    def _batches(self, states: int) -> Iterator[Indices]:
        """Targets at one position, from the highest layer down."""
        for position in range(1, self._tokens):
            targets = np.flatnonzero((self._position == position) & (self._layer > 0))[::-1]
            if len(targets):
                yield from np.array_split(targets, -(-len(targets) // max(1, states // position)))

    def _backward(self, targets: Indices) -> Tensor:
        """Their edges from features and error terms. Each joins as the pass reaches its layer."""
        position, layers = int(self._position[targets[0]]), self._layer[targets]
        reached, own = slice(1, position + 1), slice(position, position + 1)
        reads = take(self._reads, targets)
        gradients = reads.new_zeros(len(targets), position, reads.shape[1])
        edges = reads.new_zeros(len(targets), self._embeddings + 1)
        for number in range(layers[0], -1, -1):
            above, joined = int((layers > number).sum()), int((layers >= number).sum())
            if above:
                writers = self._writers[number]
                effects = gradients[:above].transpose(0, 1) @ writers.vectors[:position].mT
                columns = writers.columns[:position].flatten()
                edges[:above, columns] = effects.transpose(0, 1).flatten(1)
            if number == 0:
                break
            joining = self._norms[number].backward(reads[above:joined], own)
            gradients[above:joined, -1] = joining
            if number < len(self._run.layers):
                self._step_back(number, gradients[:joined], above, reached)
        return edges

    def _step_back(self, number: int, gradients: Tensor, above: int, reached: slice) -> None:
        """To the layer's input, in place. The rows past `above` start where its MLP reads."""
        layer, skipped = self._run.layers[number], None
        if above and number in self._skips:
            skipped = layer.norm.backward(product(gradients[:above], self._skips[number]), reached)
        attending = gradients[:above] if layer.is_parallel else gradients
        if skipped is not None and not layer.is_parallel:
            gradients[:above] += skipped
        if len(attending):
            attending += layer.attention.backward(attending, reached)
        if skipped is not None and layer.is_parallel:
            gradients[:above] += skipped

    def _forward(self) -> Tensor:
        """For each target, its edges from the embeddings, and then what all the constants add."""
        run = self._run
        alone = torch.eye(self._tokens, device=self._device)[:, :, None] * run.embeddings
        states, found = torch.cat([alone, run.positions[None]]), []
        for number, layer in enumerate(run.layers):
            attended = states + layer.attention.forward(states)
            attended[-1] += layer.attention.constant()
            read = self._normed(number, states if layer.is_parallel else attended)
            found.append(self._read_by(number, read))
            states = attended
            if number in self._skips:
                states = states + read @ self._skips[number].T
            states[-1] += self._constant(number, layer)
        found.append(self._read_by(len(run.layers), self._normed(len(run.layers), states)))
        return torch.cat(found)

    def _normed(self, number: int, states: Tensor) -> Tensor:
        normed = self._norms[number].forward(states)
        return torch.cat([normed[:-1], normed[-1:] + self._norms[number].bias])

    def _read_by(self, number: int, states: Tensor) -> Tensor:
        """[that layer's targets, rows of `states`]."""
        here, positions = self._of(number), self._position[self._of(number)]
        at_each = self._reads[here] @ states.flatten(0, 1).T
        by_token = at_each.unflatten(1, states.shape[:2]).transpose(1, 2).flatten(0, 1)
        return take(by_token, np.arange(len(positions)) * self._tokens + positions)

    def _constant(self, number: int, layer: FrozenLayer) -> Tensor:
        """The decoder's bias, and at token 0 all that the skip connection leaves of the MLP."""
        constant = torch.zeros_like(layer.mlp_output)
        if number in self._transcoders and (bias := self._transcoders[number].b_dec) is not None:
            constant += upload(bias.numpy(), self._device)
        constant[0] = self._unskipped(number, layer)[0]
        return constant

    def _unskipped(self, number: int, layer: FrozenLayer) -> Tensor:
        skip = self._skips.get(number)
        return layer.mlp_output if skip is None else layer.mlp_output - layer.read @ skip.T

    def _writers_of(self, number: int) -> Writers:
        layer, here = self._run.layers[number], self._of(number)
        positions, tokens = self._position[here], np.arange(self._tokens)
        place = np.arange(len(positions)) - np.searchsorted(positions, positions)
        columns = np.full((self._tokens, place.max(initial=-1) + 2), self._embeddings)
        columns[positions, place] = self._node[here]
        columns[:, -1] = len(self._features) + number * self._tokens + tokens
        vectors = layer.mlp_output.new_zeros(*columns.shape, layer.mlp_output.shape[1])
        if len(positions):
            values = upload(self._features.values[here, None], self._device)
            at = upload(positions * columns.shape[1] + place, self._device)
            vectors.flatten(0, 1).index_copy_(0, at, self._rows(number, "W_dec") * values)
        errors = self._unskipped(number, layer) - self._constant(number, layer) - vectors.sum(1)
        vectors[:, -1] = errors
        return Writers(vectors[1:], upload(columns[1:], self._device))

    def _rows(self, number: int, name: str) -> Tensor:
        """Of that layer's active features."""
        weights = getattr(self._transcoders[number], name).numpy()
        return upload(weights[self._features.index[self._of(number)]], self._device)

    def _of(self, number: int) -> slice:
        return slice(int(self._starts[number]), int(self._starts[number + 1]))
