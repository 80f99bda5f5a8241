"""The uses of the shared forward pass, on tokens: decoding, scoring, comparing and reading."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.batch import Job, Output
from causalcheck.engine.model.gumbel import draw
from causalcheck.engine.model.moves import distinct
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.passes import Fed, running, single_pass
from causalcheck.engine.model.sampling import Sampling
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.padding import row_sums
from causalcheck.engine.progress import progress_bar

Stop = Literal["end_token", "length", "non_finite"]
NON_FINITE = -1
SCRATCH_COPIES = 2
"""Of its logits, which a draw holds. A few rows at a time then stay in a CPU's cache."""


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
    job: Job, new_tokens: int, penalty: float, sampling: Sampling, label: str | None
) -> Iterator[tuple[int, list[Decoded]]]:
    """Yields, for each step, how many rows ran and those that finished."""
    network, last = job.network, job.network.depth - 1
    unstarted, key_of = {row.prompt for row in job.rows}, cache(sampling.noise_key)
    keys = np.array([key_of(r.prompt, r.sample) if sampling.temperature else 0 for r in job.rows])
    with progress_bar(label, sum(map(len, unstarted)) + len(job.rows) * new_tokens) as bar:
        for batch in running(job, {last: ()}, new_tokens):
            rows = batch.rows
            started = unstarted & {job.rows[i].prompt for i in rows["index"][rows["fed"] == 0]}
            unstarted -= started
            newest = (rows["length"] - rows["fed"]).cumsum() - 1
            output = batch.step(predicting=bool((rows["fed"] == 0).any()))[last]
            states, place = output.states, output.place[newest]
            tokens = _next_tokens(job, states, place, rows, penalty, sampling, keys)
            holds = batch.settle()
            batch.append(tokens, holds)

            left = rows["prompt_length"] + new_tokens - rows["length"]
            stop = np.select(
                [tokens == NON_FINITE, np.isin(tokens, network.end_tokens), left == 0],
                ["non_finite", "end_token", "length"],
                default="",
            )
            finished = (stop != "") & holds
            batch.retire(finished)
            bar.update(sum(map(len, started)) + int(holds.sum() + left[finished].sum()))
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
    results: dict[int, Scored] = {}
    for fed, output, predicting in _predictions(job, label):
        answers = [job.rows[index].continuation for index in fed.indices]
        each = _answer_scores(job, output, predicting, answers)
        ends = output.place[[tokens[0] for tokens in predicting]]
        scored = map(Scored, each, take(output.states, ends).cpu(), fed.fired, strict=True)
        results.update(zip(fed.indices, scored, strict=True))
    return [results[index] for index in range(len(job.rows))]


@torch.inference_mode()
def totals(job: Job, rivals: Mapping[int, int], label: str | None) -> list[tuple[float, int]]:
    """For each row, its continuation's log-probability, and `fired`.

    For a row of one token with a rival, that less the rival's, which takes only their two logits.
    """
    network = job.network
    results: dict[int, tuple[float, int]] = {}
    for fed, output, predicting in _predictions(job, label):
        answers = [() if i in rivals else job.rows[i].continuation for i in fed.indices]
        scores = _answer_scores(job, output, predicting, answers)
        values = np.array([float(each.double().sum()) if len(each) else 0.0 for each in scores])
        paired = np.flatnonzero([index in rivals for index in fed.indices])
        for chunk in _chunks(job, paired):
            states = take(output.states, output.place[[predicting[row][0] for row in chunk]])
            indices = [fed.indices[row] for row in chunk]
            pairs = np.array([(job.rows[i].continuation[0], rivals[i]) for i in indices])
            logits, finite = network.chosen_logits(states, upload(pairs, states.device))
            values[chunk] = (logits[:, 0] - logits[:, 1]).where(finite, torch.nan).cpu().numpy()
        results.update(zip(fed.indices, zip(values.tolist(), fed.fired, strict=True), strict=True))
    return [results[index] for index in range(len(job.rows))]


@torch.inference_mode()
def divergences(job: Job, label: str | None) -> list[tuple[float, int]]:
    """For each row, the mean of KL(unedited || edited) over its predictions, and `fired`."""
    network = job.network
    results: dict[int, tuple[float, int]] = {}
    for fed, output, predicting in _predictions(replace(job, with_clean=True), label):
        twins = [span[-len(own) :] for span, own in zip(fed.clean_spans, predicting, strict=True)]
        clean, edited = (output.place[np.concatenate(tokens)] for tokens in (twins, predicting))
        first, which = distinct(clean, edited)
        values = np.zeros(len(first))
        for chunk in _chunks(job, np.arange(len(first))):
            places = clean[first[chunk]], edited[first[chunk]]
            values[chunk] = _divergence(network, output.states, *places).cpu().numpy()
        by_row = np.split(values[which], np.cumsum(list(map(len, predicting)))[:-1])
        means = [float(each.mean()) for each in by_row]
        results.update(zip(fed.indices, zip(means, fed.fired, strict=True), strict=True))
    return [results[index] for index in range(len(job.rows))]


@torch.inference_mode()
def divergences_between(job: Job, label: str | None) -> list[tuple[float, int]]:
    """As `divergences`, where each row of the first half is set against its like in the second."""
    states: dict[int, tuple[Tensor, int]] = {}
    for fed, output, predicting in _predictions(job, label):
        each = (take(output.states, output.place[tokens]) for tokens in predicting)
        states.update(zip(fed.indices, zip(each, fed.fired, strict=True), strict=True))
    results, half = [], len(job.rows) // 2
    for (edited, fired), (clean, _) in ((states[i], states[half + i]) for i in range(half)):
        both, places = torch.cat([clean, edited]), np.arange(len(clean))
        values = [_divergence(job.network, both, p, p + len(clean)) for p in _chunks(job, places)]
        results.append((float(torch.cat(values).mean()), fired))
    return results


@torch.enable_grad()
def gradients(job: Job, layers: Sequence[int]) -> dict[int, Tensor]:
    """For a job of one row: its continuation's log-probability, by each layer's output."""
    [row], last = job.rows, job.network.depth - 1
    fed = next(single_pass(_without_last_token(job), dict.fromkeys([*layers, last], ()), None))
    [span], outputs = fed.spans, fed.outputs
    predicting, targets = span[len(row.prompt) - 1 :], np.array(row.continuation)
    total = _log_probabilities(job, outputs[last], predicting, targets).sum()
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
    for fed in single_pass(job, dict.fromkeys(layers, sites), label):
        indices = fed.indices
        wanted = [span[list(positions[i])] for i, span in zip(indices, fed.spans, strict=True)]
        for layer, output in fed.outputs.items():
            states = torch.cat([output.at(site, np.concatenate(wanted)) for site in sites], -1)
            by_row = states.cpu().split(list(map(len, wanted)))
            results.update(zip(((layer, index) for index in indices), by_row, strict=True))
    return {layer: [results[layer, index] for index in range(len(job.rows))] for layer in layers}


def _without_last_token(job: Job) -> Job:
    """The last token of a continuation is predicted, and predicts nothing."""
    return replace(job, rows=[replace(row, continuation=row.continuation[:-1]) for row in job.rows])


def _predictions(job: Job, label: str | None) -> Iterator[tuple[Fed, Output, list[Indices]]]:
    """Each step, its last output, and each row's tokens that predict its continuation.

    Where a row has none, that is the last prompt token.
    """
    last = job.network.depth - 1
    for fed in single_pass(_without_last_token(job), {last: ()}, label, predicting=True):
        starts = [len(job.rows[index].prompt) - 1 for index in fed.indices]
        yield fed, fed.outputs[last], [s[at:] for s, at in zip(fed.spans, starts, strict=True)]


def _answer_scores(
    job: Job, output: Output, predicting: list[Indices], answers: list[tuple[int, ...]]
) -> Sequence[Tensor]:
    tokens = [each[: len(answer)] for each, answer in zip(predicting, answers, strict=True)]
    targets = np.array([token for answer in answers for token in answer], int)
    values = _log_probabilities(job, output, np.concatenate(tokens), targets)
    return list(values.split(list(map(len, answers))))


def _divergence(network: Network, states: Tensor, clean: Indices, edited: Indices) -> Tensor:
    """KL(clean || edited) for each pair of places; NaN on overflow."""
    places, which = np.unique([clean, edited], return_inverse=True)
    logs, finite = network.logits(take(states, places))
    logs.sub_(log_normalizer(logs).where(finite, torch.nan)[:, None])
    before, after = (take(logs, each) for each in which.reshape(2, -1))
    return row_sums(after.neg_().add_(before).mul_(before.exp_())).clamp(min=0)


def log_normalizer(logits: Tensor) -> Tensor:
    """`logsumexp`, with a sum that does not depend on the batch."""
    top = logits.detach().amax(-1)
    return row_sums((logits - top[:, None]).exp_()).log() + top


def _log_probabilities(job: Job, output: Output, tokens: Indices, targets: Indices) -> Tensor:
    """Of each target, as the token beside it predicts it; NaN on overflow."""
    places, which = np.unique(output.place[tokens], return_inverse=True)
    values = torch.empty(len(targets), device=output.states.device)
    for chunk, logits, finite in _logits(job, output.states, places):
        here = np.flatnonzero(np.isin(which, chunk))
        normalizer = log_normalizer(logits).where(finite, torch.nan)
        places = np.stack((here, which[here] - chunk[0], targets[here]))
        own, token, target = upload(places, logits.device)
        values[own] = logits[token, target] - normalizer[token]
    return values.cpu()


def _next_tokens(
    job: Job,
    states: Tensor,
    place: Indices,
    rows: NDArray[Any],
    penalty: float,
    sampling: Sampling,
    keys: Indices,
) -> Indices:
    """For each of a batch's rows. Rows that share a state also share their history.

    `keys` has the noise key of each row of the job.
    """
    places, first, state = np.unique(place, return_index=True, return_inverse=True)
    keys, longest = keys[rows["index"]], rows["length"].max()
    # Samples of one prompt share a state's logits, and each draws from them with its own noise.
    # In the order of keys, rows that are drawn together share most of theirs.
    drawing, which = distinct(np.unique(keys, return_inverse=True)[1], state)
    tokens = torch.empty(len(drawing), dtype=torch.long, device=states.device)
    for chunk, logits, finite in _logits(job, states, places):
        if penalty != 1:
            seen = upload(rows["tokens"][first[chunk], :longest], logits.device).long()
            values = logits.gather(1, seen)
            logits.scatter_(1, seen, torch.where(values < 0, values * penalty, values / penalty))
        here = np.flatnonzero(np.isin(state[drawing], chunk))
        row = drawing[here]
        own = state[row] - chunk[0]
        if sampling.temperature:
            fitting = job.network.hardware.scratch_bytes // (SCRATCH_COPIES * logits[0].nbytes)
            size = max(1, min(fitting, job.logit_rows // 4))
            parts = (slice(start, start + size) for start in range(0, len(row), size))
            key, position = keys[row], rows["length"][row]
            chosen = torch.cat(
                [draw(take(logits, own[p]), key[p], position[p], sampling) for p in parts]
            )
        else:
            chosen = take(logits.argmax(-1), own)
        tokens[upload(here, tokens.device)] = chosen.where(take(finite, own), NON_FINITE)
    fetched: Indices = tokens.cpu().numpy()
    return fetched[which]


def _logits(job: Job, states: Tensor, places: Indices) -> Iterator[tuple[Indices, Tensor, Tensor]]:
    for chunk in _chunks(job, np.arange(len(places))):
        yield chunk, *job.network.logits(take(states, places[chunk]))


def _chunks(job: Job, rows: Indices) -> list[Indices]:
    """Of nearly one size, since a vocabulary's worth of logits for every row may not fit."""
    size = math.ceil(len(rows) / math.ceil(len(rows) / job.logit_rows)) if len(rows) else 1
    size = min(job.logit_rows, size + -size % job.network.hardware.row_block)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
