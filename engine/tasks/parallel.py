"""Translation, from a parallel corpus. A setting names its source, target and prompt languages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from causalcheck.engine.data.copies import gist, merge_copies
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.data.wmt import read_wmt
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.non_translation import non_translation
from causalcheck.engine.metrics.table import METRICS
from causalcheck.engine.tasks.task import Defaults, Measure, Splits, Task

SETTING = re.compile("([a-z]{2,3})2([a-z]{2,3})_([a-z]{2,3})")


class Setting(NamedTuple):
    source: str
    target: str
    prompt: str

    @classmethod
    def parse(cls, name: str) -> Self:
        match = SETTING.fullmatch(name)
        if not match or match[1] == match[2]:
            raise ValueError(
                f"'{name}' is not a setting. Write source2target_prompt with two different "
                "languages, as in zh2ja_en"
            )
        return cls(*match.groups())


class ParallelData:
    """The corpus that a study's translation settings share."""

    def __init__(self, defaults: Defaults, picking: tuple[Path | None, int | None]) -> None:
        """`picking` can give features another corpus and number of rows to be chosen on."""
        self.defaults, self._picking, data = defaults, picking, defaults.data
        self.downloads: list[HubFiles] = []
        if data.hub and not data.path:
            self.downloads += [
                HubFiles("data set", data.hub, tuple(data.files), "data.path", "dataset")
            ]

    @cached_property
    def corpus(self) -> Corpus:
        if path := self.defaults.data.path:
            return read_parallel(path)
        [hub] = self.downloads
        files = hub.fetch()
        return read_parallel(files[0]) if len(files) == 1 else read_wmt(hub.repository, files)

    @cached_property
    def split(self) -> tuple[list[int], list[int]]:
        return split(self.corpus, self.defaults.data.discovery_rows, self.defaults.data.seed)

    @cached_property
    def discovery_split(self) -> tuple[Corpus, list[int]]:
        """The rows on which anything may be chosen."""
        (path, count), data = self._picking, self.defaults.data
        corpus = read_parallel(path) if path else self.corpus
        if not (rows := split(corpus, count or data.discovery_rows, data.seed)[0]):
            raise CausalcheckError(
                "Features are chosen on the discovery split, and the study has none. "
                "Set data.discovery_rows."
            )
        return corpus, rows

    @cached_property
    def seen(self) -> set[tuple[str, str]]:
        """The id and text of each sentence of the discovery split."""
        corpus, rows = self.discovery_split
        return {(corpus.ids[row], texts[row]) for texts in corpus.columns.values() for row in rows}

    @cached_property
    def sha256(self) -> str:
        return digest(self.corpus.ids, self.corpus.documents, self.corpus.columns)


class ParallelTask(Task):
    def __init__(self, name: str, data: ParallelData) -> None:
        self._data, self._languages, defaults = data, Setting.parse(name), data.defaults
        (source, target, prompt), named = self._languages, defaults.metrics
        if prompt not in (templates := defaults.prompts.templates):
            raise CausalcheckError(
                f"the setting '{name}' needs prompts.templates.{prompt}. Add them, or use a prompt "
                f"language that has some: {', '.join(templates)}"
            )
        names = defaults.prompts.names.get(prompt, {})
        if missing := [language for language in (source, target) if language not in names]:
            raise CausalcheckError(
                f"the setting '{name}' needs prompts.names.{prompt}.{missing[0]}. Add it, or use a "
                f"language that has a name: {', '.join(names)}"
            )
        self.templates, self.downloads = templates[prompt], data.downloads
        self.placeholders = {"source": names[source], "target": names[target]}
        metrics: dict[Measure, Metric] = {
            "quality": METRICS[named.quality],
            "second_quality": METRICS[named.second_quality],
            "non_translation": non_translation(named, target, [source, prompt]),
        }
        for measure, metric in metrics.items():
            smallest = getattr(defaults.smallest_effect, measure)
            metrics[measure] = replace(metric, smallest_effect=smallest)
        super().__init__(name, metrics, expect="greater")

    def read(self) -> Splits:
        return self.examples(self._data.corpus, self._data.split[0]), self.evaluation()

    def evaluation(self, limit: int | None = None, template: int | None = None) -> list[Example]:
        templates = None if template is None else [self.templates[template]]
        return self.examples(self._data.corpus, self._unseen_rows[:limit], templates)

    def discovery(
        self, rows: int | None = None, templates: Sequence[str] | None = None
    ) -> list[Example]:
        corpus, held_out = self._data.discovery_split
        return self.examples(corpus, held_out[:rows], templates)

    def check_held_out(self, examples: Sequence[Example]) -> None:
        if leaked := [e.id for e in examples if (e.id, e.source) in self._data.seen]:
            raise CausalcheckError(
                f"Row {leaked[0]} would both pick the feature and evaluate it. "
                "Raise data.discovery_rows to selection.discovery_rows."
            )

    def expected_prompts(self, limit: int | None, template: int | None) -> int | None:
        defaults = self._data.defaults
        rows = min(filter(None, (defaults.data.limit, limit)), default=None)
        has_all = template is None and defaults.prompts.per_row == "all"
        return rows * len(self.templates) if rows and has_all else rows

    def data_hashes(self) -> dict[str, str]:
        return {"corpus": self._data.sha256}

    def examples(
        self, corpus: Corpus, rows: Sequence[int], templates: Sequence[str] | None = None
    ) -> list[Example]:
        """Rows take turns between the templates, or each gets all of them."""
        (source, target, _), templates = self._languages, templates or self.templates
        sources, references = self._texts(corpus, source), self._texts(corpus, target)
        documents = merge_copies((sources[r] for r in rows), (corpus.documents[r] for r in rows))
        return [
            Example(
                corpus.ids[row],
                documents[turn],
                template.format(text=sources[row], **self.placeholders),
                sources[row],
                references[row],
                target,
            )
            for turn, row in enumerate(rows)
            for index, template in enumerate(templates)
            if self._data.defaults.prompts.per_row == "all" or index == turn % len(templates)
        ]

    @cached_property
    def _unseen_rows(self) -> list[int]:
        """The evaluation rows, less those that repeat the source text of a discovery row."""
        corpus, (discovery, evaluation) = self._data.corpus, self._data.split
        sources = self._texts(corpus, self._languages.source)
        seen = {gist(sources[row]) for row in discovery}
        if not (rows := [row for row in evaluation if gist(sources[row]) not in seen]):
            raise CausalcheckError(
                f"Every row of {corpus.name} repeats a discovery row. Lower data.discovery_rows."
            )
        return rows[: self._data.defaults.data.limit]

    def _texts(self, corpus: Corpus, language: str) -> list[str]:
        variant = self._data.defaults.data.variants.get(language, language)
        return corpus.texts(language if language in corpus.columns else variant)
