"""The uses of the shared forward pass, on tokens: decoding, scoring and reading."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.batch import TWIN, Batch, Job, Output
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.progress import progress_bar

Stop = Literal["end_token", "length", "non_finite"]
NON_FINITE = -1


@dataclass(frozen=True)
class Decoded:
    index: int
    tokens: tuple[int, ...]
    fired: int
    stop: Stop


@dataclass(frozen=True)
class Scored:
    log_probabilities: Tensor
    state: Tensor
    """The last layer's output at the last prompt token, from which the next token follows."""
    fired: int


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
def score(job: Job, label: str | None) -> list[Scored]:
    """Each row's continuation, given its prompt."""
    network, last = job.network, job.network.depth - 1
    results: dict[int, Scored] = {}
    for indices, spans, outputs, fired in _single_pass(_without_last_token(job), [last], label):
        rows, output = [job.rows[index] for index in indices], outputs[last]
        pairs = list(zip(spans, rows, strict=True))
        predicting = [span[len(row.prompt) - 1 :][: len(row.continuation)] for span, row in pairs]
        targets = np.array([token for row in rows for token in row.continuation], int)
        values = _log_probabilities(network, output, np.concatenate(predicting), targets)
        ends = output.place[[span[len(row.prompt) - 1] for span, row in pairs]]
        each = values.split(list(map(len, predicting)))
        scored = map(Scored, each, take(output.states, ends).cpu(), fired)
        results.update(zip(indices, scored, strict=True))
    return [results[index] for index in range(len(job.rows))]


@torch.enable_grad()
def gradients(job: Job, layers: Sequence[int]) -> dict[int, Tensor]:
    """For a job of one row: its continuation's log-probability, by each layer's output."""
    [row], last = job.rows, job.network.depth - 1
    [(_, [span], outputs, _)] = _single_pass(_without_last_token(job), {*layers, last}, None)
    predicting, targets = span[len(row.prompt) - 1 :], np.array(row.continuation)
    total = _log_probabilities(job.network, outputs[last], predicting, targets).sum()
    found = torch.autograd.grad(total, [outputs[layer].states for layer in layers])
    return {
        layer: take(gradient, outputs[layer].place[span]).float().cpu()
        for layer, gradient in zip(layers, found, strict=True)
    }


@torch.inference_mode()
def residuals(
    job: Job,
    layers: Sequence[int],
    positions: Sequence[Sequence[int]],
    sites: Sequence[ReadPoint],
    label: str | None,
) -> dict[int, list[Tensor]]:
    """For each layer and row, the fp32 states at that row's `positions`, the sites side by side."""
    results: dict[tuple[int, int], Tensor] = {}
    for indices, spans, outputs, _ in _single_pass(job, layers, label):
        wanted = [span[list(positions[i])] for i, span in zip(indices, spans, strict=True)]
        for layer, output in outputs.items():
            states = torch.cat([output.at(site, np.concatenate(wanted)) for site in sites], -1)
            by_row = states.cpu().split(list(map(len, wanted)))
            results.update(zip(((layer, index) for index in indices), by_row, strict=True))
    return {layer: [results[layer, index] for index in range(len(job.rows))] for layer in layers}


def _without_last_token(job: Job) -> Job:
    """The last token of a continuation is predicted, and predicts nothing."""
    return replace(job, rows=[replace(row, continuation=row.continuation[:-1]) for row in job.rows])


def _log_probabilities(
    network: Network, output: Output, tokens: Indices, targets: Indices
) -> Tensor:
    """Of each target, as the token beside it predicts it; NaN on overflow."""
    distinct, which = np.unique(output.place[tokens], return_inverse=True)
    values = torch.empty(len(targets))
    for chunk, logits, finite in _logits(network, output.states, distinct) if len(tokens) else ():
        here = np.flatnonzero(np.isin(which, chunk))
        normalizer = logits.logsumexp(-1).where(finite, torch.nan)
        token = torch.as_tensor(which[here] - chunk[0])
        values[here] = (logits[token, torch.as_tensor(targets[here])] - normalizer[token]).cpu()
    return values


def _single_pass(
    job: Job, layers: Collection[int], label: str | None
) -> Iterator[tuple[list[int], list[Indices], dict[int, Output], list[int]]]:
    """Feeds each row once. Yields a step's rows, their tokens' places, the outputs and `fired`."""
    batch = Batch(job, layers)
    with progress_bar(label, len(job.rows)) as bar:
        while batch.refill():
            ends = batch.rows["length"].cumsum()
            indices = [index for index in batch.rows["index"].tolist() if index != TWIN]
            spans = np.split(np.arange(ends[-1]), ends[:-1])[: len(indices)]
            yield indices, spans, batch.step(), batch.rows["fired"].tolist()
            bar.update(len(indices))
            batch.retire(np.ones(len(ends), bool))


def _greedy(
    network: Network, states: Tensor, place: Indices, history: Indices, penalty: float
) -> Indices:
    """Each row's next token. Rows that share a state also share their history."""
    distinct, first, which = np.unique(place, return_index=True, return_inverse=True)
    tokens = []
    for chunk, logits, finite in _logits(network, states, distinct):
        if penalty != 1:
            seen = upload(history[first[chunk]], logits.device)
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
        yield chunk, *network.logits(take(states, places[chunk]))
