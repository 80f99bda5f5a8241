"""Runs a job's rows in batches, after the sources and references that their edits need."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.alignment import Alignment, LayerPart
from causalcheck.engine.model.batch import TWIN, Batch, Job, Output
from causalcheck.engine.model.memory import Reads
from causalcheck.engine.model.patcher import Patcher, TargetValues, read_point
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.progress import progress_bar


@dataclass(frozen=True)
class Fed:
    """The rows of one step."""

    indices: list[int]
    spans: list[Indices]
    """Each row's tokens, among those of the step."""
    clean_spans: list[Indices]
    """Those of the clean row that ran beside it; its own if none did."""
    outputs: dict[int, Output]
    fired: list[int]


def running(job: Job, reads: Reads, new_tokens: int = 0) -> Iterator[Batch]:
    """Yields the batch before each step, until no row is left."""
    if job.alignment is not None:  # the other half is for the edits' targets
        job = replace(job, cache_bytes=job.cache_bytes // 2)
    for rows, patcher in _rounds(job, max(reads) + 1):
        batch = Batch(job, rows, patcher, reads, new_tokens)
        while batch.refill():
            yield batch
        batch.release()


def single_pass(
    job: Job, reads: Reads, label: str | None, predicting: bool = False
) -> Iterator[Fed]:
    """Feeds each row once. `predicting` is as in `Batch.step`."""
    with progress_bar(label, len(job.rows)) as bar:
        for batch in running(job, reads):
            ends = batch.rows["length"].cumsum()
            indices = [index for index in batch.rows["index"].tolist() if index != TWIN]
            spans, count = np.split(np.arange(ends[-1]), ends[:-1]), len(indices)
            clean = [spans[row + ahead] for row, ahead in enumerate(batch.rows["clean"][:count])]
            outputs = batch.step(predicting)
            batch.settle()
            yield Fed(indices, spans[:count], clean, outputs, batch.rows["fired"][:count].tolist())
            outputs.clear()  # the caller still holds this step while the next one runs
            bar.update(count)
            batch.retire(np.ones(len(ends), bool))


def _rounds(job: Job, depth: int) -> Iterator[tuple[Sequence[int], Patcher | None]]:
    """One round, unless the edits' targets would take more than the job's memory."""
    if (alignment := job.alignment) is None:
        yield range(len(job.rows)), None
        return
    for rows, needed in alignment.rounds(job.network.widths, depth, job.cache_bytes):
        yield rows, Patcher(alignment, _measure(job, alignment, needed), job.network.shape)


@torch.no_grad()
def _measure(
    job: Job, alignment: Alignment, needed: Mapping[LayerPart, Collection[int]]
) -> dict[LayerPart, TargetValues]:
    """Runs each source and reference once, and keeps only the sums that the edits need."""
    network = job.network
    means = {
        part: _Means(alignment, numbers, network.widths[part[1]], network.hardware.device)
        for part, numbers in needed.items()
    }
    reads: dict[int, list[ReadPoint]] = {}
    for (layer, kind), each in means.items():
        if each.places:
            reads.setdefault(layer, []).append(read_point(kind))
    owners: dict[Row, list[int]] = {}
    for mean in {mean for each in means.values() for mean in each.places}:
        for prompt in alignment.means.values[mean]:
            owners.setdefault(Row(prompt, 0), []).append(mean)
    clean = replace(job, rows=list(owners), arms=[()], alignment=None, with_clean=False)
    for fed in single_pass(clean, reads, None) if owners else ():
        spans: dict[int, list[Indices]] = {}
        for index, span in zip(fed.indices, fed.spans, strict=True):
            for mean in owners[clean.rows[index]]:
                spans.setdefault(mean, []).append(span)
        tokens = np.concatenate(fed.spans)
        for (layer, kind), each in means.items():
            if each.places:
                each.add(fed.outputs[layer].at(read_point(kind), tokens), spans)
    return {part: means.pop(part).result() for part in needed}


class _Means:
    """The targets of one part of a layer, as running sums."""

    def __init__(
        self, alignment: Alignment, numbers: Collection[int], width: int, device: torch.device
    ) -> None:
        self._numbers = np.array(sorted(numbers), int)
        # In double precision, so that the way in which prompts are batched leaves no trace.
        self._sums = torch.zeros(len(numbers), width, dtype=torch.float64, device=device)
        self._counts = np.zeros(len(numbers))
        self.places: dict[int, dict[int | None, int]] = {}
        """By set of prompts and position, the target's row."""
        for place, number in enumerate(self._numbers):
            prompts, position = alignment.targets.values[number]
            if prompts is not None:
                self.places.setdefault(prompts, {})[position] = place

    def add(self, values: torch.Tensor, spans: Mapping[int, list[Indices]]) -> None:
        """Adds a step's values. `spans` has, for each set of prompts, the tokens of each."""
        for mean in spans.keys() & self.places.keys():
            places = self.places[mean]
            if positions := [position for position in places if position is not None]:
                tokens = np.stack([span[positions] for span in spans[mean]])
                self._add([places[position] for position in positions], values, tokens)
            if None in places:
                tokens = np.concatenate([span[len(span) > 1 :] for span in spans[mean]])
                self._add([places[None]], values, tokens[:, None])

    def result(self) -> TargetValues:
        counts = upload(self._counts.clip(min=1), self._sums.device)
        return TargetValues(self._numbers, self._sums.div_(counts[:, None]).float())

    def _add(self, places: list[int], values: torch.Tensor, tokens: Indices) -> None:
        """`tokens` has a column for each place."""
        terms = take(values, tokens.flatten()).unflatten(0, tokens.shape)
        index = upload(np.array(places), values.device)
        self._sums.index_add_(0, index, terms.sum(0, dtype=torch.float64))
        self._counts[places] += len(tokens)
