"""A study's metrics behind the result store: each distinct text is scored once, ever."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest, row_key, source_digest, texts_digest
from causalcheck.engine.metrics.metric import Inputs, Metric, Resources
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.store import Store

SCORES_A_SAVE = 20_000


class Scores:
    def __init__(self, resources: Resources) -> None:
        self._code = source_digest("metrics/**/*.py")
        self._shelf, self._load = cache(resources.store.shelf), cache(lambda load: load(resources))

    def loaded(self, metric: Metric) -> Metric:
        """With its model, if it has one. So this finds out if it cannot be used."""
        if metric.load is None:
            return metric
        scorer = self._load(metric.load)
        return replace(metric, signature=scorer.signature, statistics=scorer.statistics)

    def statistics(
        self, metric: Metric, outputs: Sequence[str], examples: Sequence[Example], setting: str
    ) -> Array:
        """[rows, sufficient statistics]. One process at a time scores a setting."""
        inputs = map(metric.inputs, outputs, examples, strict=True)
        if not metric.is_stored:
            return np.array(metric.best_statistics(list(inputs)))
        common = digest("score", metric.name, metric.signature, self._code)
        store = self._shelf(common, f"scores by {metric.name}: {metric.signature}")
        # The whole table is kept as well, since finding it row by row is most of a stored run.
        key = digest(common, texts_digest(outputs), _digest_of(tuple(examples)))
        if not (stored := store.get([key])):
            rows = _by_row(store, metric, list(inputs), common, lock=digest(common, setting))
            store.put(stored := {key: np.array(rows, "<f8").tobytes()})
        return np.frombuffer(stored[key], "<f8").reshape(len(outputs), -1)


def _by_row(
    store: Store, metric: Metric, inputs: Sequence[Inputs], common: str, lock: str
) -> list[list[float]]:
    def score(missing: dict[str, Inputs]) -> Iterator[dict[str, bytes]]:
        rows = list(missing.items())
        for start in range(0, len(rows), SCORES_A_SAVE):
            part = dict(rows[start : start + SCORES_A_SAVE])
            scored = zip(part, metric.best_statistics(list(part.values())), strict=True)
            yield {key: json.dumps(row).encode() for key, row in scored}

    keys = [row_key(common, texts_digest(row)) for row in inputs]
    stored = store.fill(dict(zip(keys, inputs, strict=True)), score, lock)
    return [json.loads(stored[key]) for key in keys]


@lru_cache(maxsize=16)
def _digest_of(examples: tuple[Example, ...]) -> str:
    return texts_digest([text for example in examples for text in example.content])
