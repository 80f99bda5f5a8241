"""The shared forward pass: rows of any prompt and arm, packed without padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.alignment import Alignment
from causalcheck.engine.model.bank import Phase
from causalcheck.engine.model.editor import Editor, LayerEdit
from causalcheck.engine.model.edits import AnyEdit, is_direct, is_frozen
from causalcheck.engine.model.layer import Interior
from causalcheck.engine.model.memory import Reads, logit_rows, room_in
from causalcheck.engine.model.moves import Firing, TokenPlaces, distinct
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.patcher import Patcher
from causalcheck.engine.model.queue import Queue, Row
from causalcheck.engine.model.stage import Stage
from causalcheck.engine.model.tiles import Queries
from causalcheck.engine.model.transfer import take, upload

TWIN = -1
"""The index of a clean row that is run only for others to borrow from, or to be compared with."""


@dataclass(frozen=True)
class Job:
    """Rows to run, and what with."""

    network: Network
    rows: Sequence[Row]
    arms: Sequence[Sequence[AnyEdit]]
    bos: int | None
    cache_bytes: int
    """For keys and values, a step's working tensors and logits."""
    alignment: Alignment | None = None
    """Of the patches and ablations, if there are any."""
    with_clean: bool = False
    """Whether every row has a clean run beside it."""

    @property
    def logit_rows(self) -> int:
        return logit_rows(self.network, self.cache_bytes)


@dataclass(frozen=True)
class Output:
    """A layer's output for a step's tokens: token `i` has the state `states[place[i]]`."""

    states: Tensor
    place: Indices
    interior: Interior
    unedited: Indices
    """Each token's place before the edits of this layer's output."""

    def at(self, site: ReadPoint, tokens: Indices) -> Tensor:
        """[tokens, width], in fp32."""
        if site not in ("output", "mlp_output"):
            return self.interior.at(site, self.unedited[tokens])
        states = take(self.states, self.place[tokens]).float()
        if site == "output":
            return states
        return states - self.interior.without_mlp(self.unedited[tokens])


class Batch:
    """The running rows. Callers repeat `refill`, `step`, `settle` and `retire`."""

    def __init__(
        self,
        job: Job,
        indices: Sequence[int],
        patcher: Patcher | None,
        read: Reads,
        new_tokens: int,
    ) -> None:
        """Runs those rows as far as the highest layer in `read`, and returns the output of each."""
        network, depth = job.network, max(read) + 1
        self._job, self._read, self._new_tokens = job, read, new_tokens
        # The last arm is that of the clean rows.
        self._frozen = np.array([*map(is_frozen, job.arms), False])
        self._direct = np.array([*map(is_direct, job.arms), False])
        self._twinned = (self._frozen | self._direct | job.with_clean).tolist()
        rows = {index: job.rows[index] for index in indices}
        room = room_in(job.cache_bytes, network, read, is_decoding=new_tokens > 0)
        step_tokens = network.hardware.step_tokens
        self._queue = Queue(rows, job.arms, self._twinned, new_tokens, room, step_tokens)
        self._firing, self._row_of = Firing(0), np.zeros(0, int)
        self._editor = Editor(job.arms, patcher, network)
        given = max((len(row.prompt + row.continuation) for row in rows.values()), default=0)
        edited = {layer for layer in self._editor.layers if layer < depth}
        if self._direct.any():  # each later layer's heads are replaced with clean ones
            edited = set(range(min(edited, default=depth), depth))
        ends = sorted({-1, *read, *edited})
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
                ("parted", bool),  # whether one ever did, if only in a token that was not kept
                ("clean", int),  # offset of the clean row that runs beside it
                ("tokens", np.int32, (given + new_tokens,)),
            ],
        )

    def refill(self) -> bool:
        """Starts as many waiting rows as fit, and says whether any row is running."""
        rows = self.rows
        # A row's last token is never fed, which leaves it a slot for running one token twice.
        promised = (rows["prompt_length"] + self._new_tokens - rows["fed"]).sum()
        if self._queue.would_start(min(stage.most_free for stage in self._stages) - promised):
            free = min(stage.reclaim() for stage in self._stages) - promised
            if self._queue.would_start(free) and (taken := self._queue.take(free, len(rows))):
                self._start(taken)
        return len(self.rows) > 0

    def step(self, predicting: bool = False) -> dict[int, Output]:
        """Feeds every row's unfed tokens. Outputs list them row by row.

        With `predicting`, the highest layer's output is only for the last prompt token and after.
        """
        rows, network = self.rows, self._job.network
        counts = rows["length"] - rows["fed"]
        row = np.repeat(np.arange(len(rows)), counts)
        position = np.arange(len(row)) + (rows["length"] - counts.cumsum())[row]
        tokens, generated = rows["tokens"][row, position], rows["fed"][row] > 0
        phase = np.sign(position - rows["prompt_length"][row] + 1) + Phase.LAST_PROMPT_TOKEN
        phase[(position == 0) & (tokens == self._job.bos)] = Phase.BOS

        starts, arm, own = counts.cumsum() - counts, rows["arm"][row], np.arange(len(row))
        clean = (starts[np.arange(len(rows)) + rows["clean"]] - starts)[row] + own
        frozen, direct = self._frozen[arm], self._direct[arm]
        keys_from, heads_from = np.where(frozen, clean, own), np.where(direct, clean, own)
        predicts = position >= rows["prompt_length"][row] - 1 if predicting else None

        device = network.hardware.device
        first, place = distinct(tokens, position)
        states = network.embed(upload(tokens[first], device), upload(position[first], device))
        states.requires_grad_(torch.is_grad_enabled())
        places = TokenPlaces(rows["index"][row], arm, position, phase, rows["prompt_length"][row])
        moves = self._editor.moves(places)
        is_guessing = network.hardware.guesses_firing and generated.all()
        self._firing = Firing(len(row), rows["parted"][row] if is_guessing else None)
        self._row_of, outputs = row, {}
        for stage in self._stages:
            # A direct arm's token attends as its clean twin, and so costs no attention at all.
            source = place[heads_from]
            computed, shared = stage.share(row, position, source)
            borrowed = shared[keys_from[computed]] if frozen.any() else None
            queries = Queries(
                row[computed], position[computed], phase[computed], generated[computed]
            )
            plan = stage.plan(queries, borrowed)
            hidden, positions = take(states, source[computed]), upload(position[computed], device)

            layer = stage.layers[-1]
            edit, kept = LayerEdit(moves.get(layer, {}), self._firing), self._read.get(layer, ())
            wanted = predicts if stage is self._stages[-1] else None
            if edit.is_inside or wanted is not None or (source != place).any():
                entering, heads = network.run_to_heads(stage.layers, hidden, positions, plan)
                inputs = (states, place) if len(stage.layers) == 1 else (entering, shared)
                (states, place), interior = edit.finish(
                    network.layers[layer], inputs, (heads, shared), wanted, kept
                )
            else:
                states, interior = network.run(stage.layers, hidden, positions, plan, kept)
                place = shared
            unedited = Output(states, place, interior, place)
            states, place = edit.apply("output", (states, place), unedited.at)
            if layer in self._read:
                outputs[layer] = replace(unedited, states=states, place=place)
        return outputs

    def settle(self) -> NDArray[np.bool_]:
        """Ends a step, and says which rows' outputs hold.

        A step may guess that an edit which has never fired in a row will not now. Where it did,
        the row feeds the same token again in the next step. That happens to a row at most once.
        """
        rows, is_guess = self.rows, self._firing.expected is not None
        fired = np.bincount(self._row_of[self._firing.fired()], minlength=len(rows))
        holds: NDArray[np.bool_] = rows["parted"] | (fired == 0) | (not is_guess)
        rows["parted"] |= fired > 0
        rows["fired"] += fired * holds
        rows["fed"][holds] = rows["length"][holds]
        return holds

    def append(self, tokens: Indices, chosen: NDArray[np.bool_]) -> None:
        """Gives each chosen row its next token."""
        self.rows["tokens"][chosen, self.rows["length"][chosen]] = tokens[chosen]
        self.rows["length"] += chosen

    def retire(self, finished: NDArray[np.bool_]) -> None:
        if finished.any():
            self.rows = self.rows[~finished]
            for stage in self._stages:
                stage.keep_rows(~finished)

    def release(self) -> None:
        """Frees the cache and the edits' targets, before another batch needs the memory."""
        del self._stages, self._editor, self._firing

    def _start(self, indices: list[int]) -> None:
        self._job.network.return_memory()
        rows = [self._job.rows[index] for index in indices]
        twins: dict[Row, int] = {}
        clean = {
            place: twins.setdefault(replace(row, arm=len(self._job.arms)), len(rows) + len(twins))
            for place, row in enumerate(rows)
            if self._twinned[row.arm]
        }
        started = np.zeros(len(rows) + len(twins), self.rows.dtype)
        for place, row in enumerate([*rows, *twins]):
            index = indices[place] if place < len(rows) else TWIN
            tokens, ahead = row.prompt + row.continuation, clean.get(place, place) - place
            # Padding repeats the first token, which the repetition penalty covers anyway.
            sizes = len(row.prompt), len(tokens)
            started[place] = index, row.arm, *sizes, 0, 0, False, ahead, tokens[0]
            started["tokens"][place, : len(tokens)] = tokens
        self.rows = np.concatenate((self.rows, started))
        for stage in self._stages:
            stage.add_rows(len(started))
