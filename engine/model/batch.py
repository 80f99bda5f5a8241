"""The shared forward pass: rows of any prompt and arm, packed without padding."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.bank import Phase
from causalcheck.engine.model.editor import Editor, TokenPlaces
from causalcheck.engine.model.edits import AnyEdit, is_frozen
from causalcheck.engine.model.network import MlpInput, Network
from causalcheck.engine.model.queue import Queue, Row
from causalcheck.engine.model.stage import Stage
from causalcheck.engine.model.transfer import take, upload

TWIN = -1
"""The index of a clean row that is run only for frozen rows to borrow its attention."""


@dataclass(frozen=True)
class Job:
    """Rows to run, and what with."""

    network: Network
    rows: Sequence[Row]
    arms: Sequence[Sequence[AnyEdit]]
    bos: int | None
    cache_bytes: int


@dataclass(frozen=True)
class Output:
    """A layer's output for a step's tokens: token `i` has the state `states[place[i]]`."""

    states: Tensor
    place: Indices
    mlp: MlpInput
    unedited: Indices
    """Each token's place before this layer's edits."""

    def at(self, site: ReadPoint, tokens: Indices) -> Tensor:
        """[tokens, width], in fp32."""
        if site not in ("output", "mlp_output"):
            return self.mlp.at(site, self.unedited[tokens])
        states = take(self.states, self.place[tokens]).float()
        return states if site == "output" else states - self.at("mlp_residual", tokens)


class Batch:
    """The running rows. Callers repeat `refill`, `step` and `retire` until none is left."""

    def __init__(self, job: Job, read: Collection[int], new_tokens: int = 0) -> None:
        """Runs as far as the highest layer in `read`, and returns the output of each."""
        network, depth = job.network, max(read) + 1
        self._job, self._read, self._new_tokens = job, read, new_tokens
        budget = job.cache_bytes // (network.slot_bytes * depth)
        self._queue = Queue(job.rows, job.arms, new_tokens, budget)
        self._editor = Editor(job.arms, network.hardware)
        self._frozen = [is_frozen(arm) for arm in job.arms]
        given = max((len(row.prompt + row.continuation) for row in job.rows), default=0)
        ends = sorted({-1, *read, *(layer for layer in self._editor.layers if layer < depth)})
        self._stages = [
            Stage(network, range(below + 1, last + 1), self._queue.capacity, given + new_tokens)
            for below, last in pairwise(ends)
        ]
        self.rows = np.zeros(
            0,
            dtype=[
                ("index", int),  # in the job
                ("arm", int),
                ("prompt_length", int),
                ("length", int),
                ("fed", int),  # tokens that have been through the network
                ("fired", int),  # positions at which an edit changed the state
                ("clean", int),  # how many rows on lies the one whose attention it uses
                ("tokens", int, (given + new_tokens,)),
            ],
        )

    def refill(self) -> bool:
        """Starts as many waiting rows as fit, and says whether any row is running."""
        if self._queue:
            free = min(stage.reclaim() for stage in self._stages)
            promised = (self.rows["prompt_length"] + self._new_tokens - self.rows["fed"]).sum()
            self._start(self._queue.take(free - promised, self._job.network.hardware.step_tokens))
        return len(self.rows) > 0

    def step(self) -> dict[int, Output]:
        """Feeds every row's unfed tokens. Outputs list them row by row."""
        rows, network = self.rows, self._job.network
        counts = rows["length"] - rows["fed"]
        row = np.repeat(np.arange(len(rows)), counts)
        position = np.arange(len(row)) + (rows["length"] - counts.cumsum())[row]
        tokens, generated = rows["tokens"][row, position], rows["fed"][row] > 0
        phase = np.sign(position - rows["prompt_length"][row] + 1) + Phase.LAST_PROMPT_TOKEN
        phase[(position == 0) & (tokens == self._job.bos)] = Phase.BOS

        starts = counts.cumsum() - counts
        clean = (starts[np.arange(len(rows)) + rows["clean"]] - starts)[row] + np.arange(len(row))

        distinct, place = np.unique(tokens, return_inverse=True)
        states = network.embed(upload(distinct, network.hardware.device))
        states.requires_grad_(torch.is_grad_enabled())
        fired, outputs = np.zeros(len(row), bool), {}
        for stage in self._stages:
            computed, shared = stage.share(row, position, place)
            inputs = take(states, place[computed])
            borrowed = shared[clean[computed]] if rows["clean"].any() else None
            states, mlp = stage.run(
                inputs,
                row[computed],
                position[computed],
                phase[computed],
                generated[computed],
                borrowed,
            )
            layer = stage.layers[-1]
            states, place = self._editor.apply(
                layer, states, shared, mlp, TokenPlaces(rows["arm"][row], position, phase)
            )
            fired |= place != shared
            if layer in self._read:
                outputs[layer] = Output(states, place, mlp, shared)
        rows["fired"] += np.bincount(row[fired], minlength=len(rows))
        rows["fed"] = rows["length"]
        return outputs

    def append(self, tokens: Indices) -> None:
        """Gives each row its next token."""
        self.rows["tokens"][np.arange(len(tokens)), self.rows["length"]] = tokens
        self.rows["length"] += 1

    def retire(self, finished: NDArray[np.bool_]) -> None:
        if finished.any():
            self.rows = self.rows[~finished]
            for stage in self._stages:
                stage.keep_rows(~finished)

    def _start(self, indices: list[int]) -> None:
        rows = [self._job.rows[index] for index in indices]
        twins: dict[Row, int] = {}
        clean = {
            place: twins.setdefault(replace(row, arm=len(self._frozen)), len(rows) + len(twins))
            for place, row in enumerate(rows)
            if self._frozen[row.arm]
        }
        started = np.zeros(len(rows) + len(twins), self.rows.dtype)
        for place, row in enumerate([*rows, *twins]):
            index = indices[place] if place < len(rows) else TWIN
            tokens, ahead = row.prompt + row.continuation, clean.get(place, place) - place
            # Padding repeats the first token, which the repetition penalty covers anyway.
            started[place] = index, row.arm, len(row.prompt), len(tokens), 0, 0, ahead, tokens[0]
            started["tokens"][place, : len(tokens)] = tokens
        self.rows = np.concatenate((self.rows, started))
        for stage in self._stages:
            stage.add_rows(len(started))
