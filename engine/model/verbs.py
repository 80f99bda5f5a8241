"""The three uses of the shared forward pass, on tokens: decoding, scoring and reading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.model.attention import Indices
from causalcheck.engine.model.batch import Batch, Job, Output
from causalcheck.engine.model.network import Network
from causalcheck.engine.progress import progress_bar

Stop = Literal["end_token", "length", "non_finite"]
NON_FINITE = -1


@dataclass(frozen=True)
class Decoded:
    index: int
    tokens: tuple[int, ...]
    fired: int
    stop: Stop


@torch.inference_mode()
def decode(
    job: Job, new_tokens: int, penalty: float, label: str | None
) -> Iterator[tuple[int, list[Decoded]]]:
    """Greedy decoding. Yields, for each step, how many rows ran and those that finished."""
    network, last = job.network, job.network.depth - 1
    batch = Batch(job, [last], new_tokens)
    unstarted = {row.prompt for row in job.rows}
    with progress_bar(label, sum(map(len, unstarted)) + len(job.rows) * new_tokens) as bar:
        while batch.refill():
            rows = batch.rows
            started = unstarted & {job.rows[i].prompt for i in rows["index"][rows["fed"] == 0]}
            unstarted -= started
            newest = (rows["length"] - rows["fed"]).cumsum() - 1
            output = batch.step()[last]
            tokens = _greedy(network, output.states, output.place[newest], rows["tokens"], penalty)
            batch.append(tokens)

            left = rows["prompt_length"] + new_tokens - rows["length"]
            stop = np.select(
                [tokens == NON_FINITE, np.isin(tokens, network.end_tokens), left == 0],
                ["non_finite", "end_token", "length"],
                default="",
            )
            finished = stop != ""
            batch.retire(finished)
            bar.update(sum(map(len, started)) + len(rows) + int(left[finished].sum()))
            yield (
                len(rows),
                [
                    Decoded(
                        int(row["index"]),
                        tuple(row["tokens"][row["prompt_length"] : row["length"]].tolist()),
                        int(row["fired"]),
                        reason,
                    )
                    for row, reason in zip(rows[finished], stop[finished].tolist(), strict=True)
                ],
            )


@torch.inference_mode()
def log_probabilities(job: Job, label: str | None) -> list[Tensor]:
    """For each row, the log-probability of each token of its continuation; NaN on overflow."""
    network, last = job.network, job.network.depth - 1
    results: dict[int, Tensor] = {}
    for indices, spans, outputs in _single_pass(job, [last], label):
        rows = [job.rows[index] for index in indices]
        lengths = [len(row.continuation) for row in rows]
        predicting = np.concatenate([s[-n - 1 : -1] for s, n in zip(spans, lengths, strict=True)])
        targets = np.concatenate([row.continuation for row in rows])
        distinct, which = np.unique(outputs[last].place[predicting], return_inverse=True)
        values = torch.empty(len(targets))
        for chunk, logits, finite in _logits(network, outputs[last].states, distinct):
            here = np.flatnonzero(np.isin(which, chunk))
            normalizer = logits.logsumexp(-1).where(finite, torch.nan)
            token = torch.as_tensor(which[here] - chunk[0])
            values[here] = (logits[token, torch.as_tensor(targets[here])] - normalizer[token]).cpu()
        results.update(zip(indices, values.split(lengths), strict=True))
    return [results[index] for index in range(len(job.rows))]


@torch.inference_mode()
def residuals(
    job: Job, layers: Sequence[int], positions: Sequence[Sequence[int]], label: str | None
) -> dict[int, list[Tensor]]:
    """For each layer and row, the fp32 output at that row's `positions`."""
    results: dict[tuple[int, int], Tensor] = {}
    for indices, spans, outputs in _single_pass(job, layers, label):
        for layer, output in outputs.items():
            for index, span in zip(indices, spans, strict=True):
                place = torch.as_tensor(output.place[span[list(positions[index])]])
                results[layer, index] = output.states[place].float().cpu()
    return {layer: [results[layer, index] for index in range(len(job.rows))] for layer in layers}


def _single_pass(
    job: Job, layers: Sequence[int], label: str | None
) -> Iterator[tuple[list[int], list[Indices], dict[int, Output]]]:
    """Feeds each row once. Yields a step's rows, where their tokens lie, and the outputs."""
    batch = Batch(job, layers)
    with progress_bar(label, len(job.rows)) as bar:
        while batch.refill():
            ends = batch.rows["length"].cumsum()
            yield (
                batch.rows["index"].tolist(),
                np.split(np.arange(ends[-1]), ends[:-1]),
                batch.step(),
            )
            bar.update(len(ends))
            batch.retire(np.ones(len(ends), bool))


def _greedy(
    network: Network, states: Tensor, place: Indices, history: Indices, penalty: float
) -> Indices:
    """Each row's next token. Rows that share a state also share their history."""
    distinct, first, which = np.unique(place, return_index=True, return_inverse=True)
    tokens = []
    for chunk, logits, finite in _logits(network, states, distinct):
        if penalty != 1:
            seen = torch.as_tensor(history[first[chunk]], device=logits.device)
            values = logits.gather(1, seen)
            logits.scatter_(1, seen, torch.where(values < 0, values * penalty, values / penalty))
        tokens.append(logits.argmax(-1).where(finite, NON_FINITE))
    return torch.cat(tokens).cpu().numpy()[which]


def _logits(
    network: Network, states: Tensor, places: Indices
) -> Iterator[tuple[Indices, Tensor, Tensor]]:
    """Logits in chunks of equal size, since a vocabulary's worth for every row may not fit."""
    chunks = -(-len(places) // network.hardware.logit_rows)
    for chunk in np.array_split(np.arange(len(places)), chunks):
        yield chunk, *network.logits(states[torch.as_tensor(places[chunk])])
