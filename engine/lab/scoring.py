"""A study's metrics behind the result store: each distinct text is scored once, ever."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from itertools import starmap
from pathlib import Path

import numpy as np

from causalcheck.engine.digest import digest, row_key, source_digest, texts_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import Download
from causalcheck.engine.metrics.best_of import best_statistics
from causalcheck.engine.metrics.comet.checkpoint import comet_downloads, comet_files
from causalcheck.engine.metrics.comet.external import External
from causalcheck.engine.metrics.comet.metric import Comet
from causalcheck.engine.metrics.described import WITHOUT_A_MODEL, described
from causalcheck.engine.metrics.fasttext import FastTextDownload, FastTextNonTranslation
from causalcheck.engine.metrics.function import Function
from causalcheck.engine.metrics.metric import Inputs, Metric
from causalcheck.engine.metrics.non_translation import NonTranslation
from causalcheck.engine.metrics.probability import Probability
from causalcheck.engine.sections import Measure, Setting
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.store import Store
from causalcheck.engine.study.examples import Example
from causalcheck.engine.study.schema import Study

ROWS_A_SAVE = 20_000


class Scorer:
    def __init__(self, study: Study, store: Store, show_progress: bool) -> None:
        self._study, self._store, self._show_progress = study, store, show_progress
        self._code = source_digest("metrics/**/*.py")
        self._shelves: dict[str, Store] = {}
        self._function = cache(Function)

    def metric(self, measure: Measure, setting: str) -> Metric | Probability:
        """Loads the metric's model, if it has one, and so finds out if it cannot be used."""
        metrics, task = self._study.metrics, self._study.tasks.own.get(setting)
        name = described(self._study, measure, setting).name
        if task and task.names_a_function:
            return self._function(task)
        match name:
            case "probability" | "log_probability":
                return Probability(name)
            case "non_translation" if metrics.language_id == "fasttext":
                return self._fasttext
            case "non_translation":
                return NonTranslation([*metrics.languages, *Setting.parse(setting)])
            case "comet":
                return self._comet
        return WITHOUT_A_MODEL[name]

    def statistics(
        self, metric: Metric, outputs: Sequence[str], examples: Sequence[Example], setting: str
    ) -> Array:
        """[rows, sufficient statistics]. One process at a time scores a setting."""
        inputs = starmap(metric.inputs, zip(outputs, examples, strict=True))
        if isinstance(metric, Function):  # what it imports could change unseen, so nothing is kept
            return np.array(best_statistics(metric, list(inputs)))
        common = digest("score", metric.name, metric.signature, self._code)
        if common not in self._shelves:
            label = f"scores by {metric.name}: {metric.signature}"
            self._shelves[common] = self._store.shelf(common, label)
        # The whole table is kept as well, since finding it row by row is most of a stored run.
        store, key = (
            self._shelves[common],
            digest(common, texts_digest(outputs), _digest_of(tuple(examples))),
        )
        if not (stored := store.get([key])):
            rows = _by_row(store, metric, list(inputs), common, lock=digest(common, setting))
            store.put(stored := {key: np.array(rows, "<f8").tobytes()})
        return np.frombuffer(stored[key], "<f8").reshape(len(outputs), -1)

    @cached_property
    def _fasttext(self) -> Metric:
        metrics = self._study.metrics
        file = metrics.fasttext or _fasttext_download(self._store.folder).fetch()
        if not file.is_file():
            raise CausalcheckError(
                f"{file} is not a file. Give lid.176.bin as metrics.fasttext, or leave the key "
                "out to have it downloaded."
            )
        return FastTextNonTranslation(file, self._store.file_digest(file), metrics.confidence)

    @cached_property
    def _comet(self) -> Comet:
        from causalcheck.engine.metrics.comet.regression import Regression
        from causalcheck.engine.model.hardware import Hardware

        metrics, hardware = (
            self._study.metrics,
            Hardware.choose(self._study.model.device, "float32"),
        )
        files = comet_files(metrics.comet)
        content = digest([self._store.file_digest(file) for file in files])
        signature = f"{Path(metrics.comet).name} {content[:12]}, {hardware.kind}"
        if metrics.comet_environment:
            external = External(metrics.comet_environment, files[1], hardware.device_name)
            return Comet(external.predict, f"{signature}, {external.versions}")
        model = Regression(files, hardware, "Scoring with COMET" if self._show_progress else None)
        versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
        return Comet(model.predict, f"{signature}, in process, {versions}")


def metric_downloads(study: Study, measure: Measure, cache: Path) -> Sequence[Download]:
    metrics = study.metrics
    if measure == "non_translation" and metrics.language_id == "fasttext" and not metrics.fasttext:
        return [_fasttext_download(cache)]
    return comet_downloads(metrics.comet) if getattr(metrics, measure, None) == "comet" else []


def _by_row(
    store: Store, metric: Metric, inputs: Sequence[Inputs], common: str, lock: str
) -> list[list[float]]:
    def score(missing: dict[str, Inputs]) -> Iterator[dict[str, bytes]]:
        rows = list(missing.items())
        for start in range(0, len(rows), ROWS_A_SAVE):
            part = dict(rows[start : start + ROWS_A_SAVE])
            scored = zip(part, best_statistics(metric, list(part.values())), strict=True)
            yield {key: json.dumps(row).encode() for key, row in scored}

    keys = [row_key(common, texts_digest(row)) for row in inputs]
    stored = store.fill(dict(zip(keys, inputs, strict=True)), score, lock)
    return [json.loads(stored[key]) for key in keys]


@lru_cache(maxsize=16)
def _digest_of(examples: tuple[Example, ...]) -> str:
    return texts_digest([text for example in examples for text in example.content])


def _fasttext_download(cache: Path) -> FastTextDownload:
    return FastTextDownload(cache / "downloads")
