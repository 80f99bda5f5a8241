"""One study, ready to be measured. Nothing heavy happens until it is needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from causalcheck.engine.data.copies import gist
from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.lab.discovery_split import DiscoverySplit
from causalcheck.engine.lab.observer import Observer
from causalcheck.engine.lab.scoring import Scorer
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.probability import Probability
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import Arm
from causalcheck.engine.sections import Measure
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.store import Store
from causalcheck.engine.study.examples import (
    Example,
    Prompt,
    Sample,
    examples,
    task_examples,
    templates_of,
    unseen_rows,
)
from causalcheck.engine.study.own_task import own_examples
from causalcheck.engine.study.published import PublishedEffects
from causalcheck.engine.study.schema import Study
from causalcheck.engine.study.sources import read_corpus, read_items

if TYPE_CHECKING:
    from causalcheck.engine.data.corpus import Corpus
    from causalcheck.engine.discovery.result import Discovery
    from causalcheck.engine.discovery.search import Discoverer
    from causalcheck.engine.entities.lab import EntityLab
    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.lab.choice import Choice
    from causalcheck.engine.lab.dictionaries import Dictionaries
    from causalcheck.engine.lab.feature import FeatureSource
    from causalcheck.engine.lab.groups import Groups
    from causalcheck.engine.lab.runner import Runner
    from causalcheck.engine.model.model import Generation


class Lab:
    def __init__(
        self,
        study: Study,
        cache: str | Path | None = None,
        *,
        show_progress: bool = False,
        download: bool = True,
    ) -> None:
        self.study = study
        self.store = Store(None if cache is None else Path(cache).expanduser())
        self.scorer = Scorer(study, self.store, show_progress)
        self.observer = Observer(self)
        self._show_progress, self._download = show_progress, download
        self._examples: dict[Sample, list[Example]] = {}

    @cached_property
    def corpus(self) -> Corpus:
        return read_corpus(self.study)

    @cached_property
    def discovery_split(self) -> DiscoverySplit:
        data, rule = self.study.data, self.study.selection
        corpus = read_parallel(rule.corpus) if rule and rule.corpus else self.corpus
        count = (rule and rule.discovery_rows) or data.discovery_rows
        return DiscoverySplit(corpus, split(corpus, count, data.seed)[0])

    @cached_property
    def published(self) -> PublishedEffects:
        return PublishedEffects(self.study.published.effects if self.study.published else None)

    # The modules of the next six import torch, which takes over a second.

    @cached_property
    def runner(self) -> Runner:
        from causalcheck.engine.lab.runner import Runner

        folder = find_checkpoint(self.study.model.name, self.study.model.revision, self._download)
        return Runner(self.study, self.store, folder, self._show_progress)

    @cached_property
    def dictionaries(self) -> Dictionaries:
        from causalcheck.engine.lab.dictionaries import Dictionaries

        return Dictionaries(self)

    @cached_property
    def feature_source(self) -> FeatureSource:
        from causalcheck.engine.lab.feature import FeatureSource

        return FeatureSource(self)

    @cached_property
    def discoverer(self) -> Discoverer:
        from causalcheck.engine.discovery.search import Discoverer

        return Discoverer(self.runner, self.dictionaries, self.discovery_split)

    @cached_property
    def groups(self) -> Groups:
        from causalcheck.engine.lab.groups import Groups

        return Groups(self)

    @cached_property
    def entities(self) -> EntityLab:
        from causalcheck.engine.entities.lab import EntityLab

        return EntityLab(self.runner)

    @cached_property
    def chosen(self) -> tuple[Direction, Choice]:
        return self.feature_source.get()

    @property
    def feature(self) -> Direction:
        """The feature that the study names, or that its rule picks."""
        return self.chosen[0]

    @cached_property
    def discovery(self) -> Discovery:
        return self.discoverer.get()

    def examples(self, sample: str | Sample) -> list[Example]:
        """The evaluation split's, or those of another task."""
        sample = Sample.of(sample)
        if sample not in self._examples:
            self._examples[sample] = self._read_examples(sample)
        return list(self._examples[sample])

    def prompts(self, sample: str | Sample) -> list[str]:
        return [example.prompt for example in self.examples(sample)]

    def inputs(self, sample: Sample) -> Sequence[Prompt]:
        """What the model is run on: the prompts or, for a probability, each with each answer."""
        self._check_unseen(sample)
        if self.study.generates(sample.setting):
            return self.prompts(sample)
        chat = self.study.prompts.chat
        return [(e.prompt, answer) for e in self.examples(sample) for answer in e.answers(chat)]

    def discovery_examples(self, setting: str) -> list[Example]:
        if setting not in self.study.tasks.own:
            split = self.discovery_split
            return examples(self.study, split.corpus, split.rows, setting)
        if not (found := own_examples(self.study, setting)[0]):
            raise CausalcheckError(
                "Features are matched on discovery rows, and the task has none. "
                f"Set tasks.{setting}.discovery_rows."
            )
        return found

    def typical_examples(self, setting: str) -> list[Example]:
        """Its discovery rows or, if it has none, its own prompts without their references."""
        if setting in self.study.tasks.own:
            found = own_examples(self.study, setting)[0]
        elif setting in self.study.settings:
            found = examples(self.study, self.corpus, self._split[0], setting)
        else:
            found = []
        return found or [replace(example, reference="") for example in self.examples(setting)]

    def outputs(self, sample: str | Sample, arm: Arm) -> list[Generation]:
        self._check_unseen(Sample.of(sample))
        return self.runner.outputs((Sample.of(sample).setting, arm, self.prompts(sample)))

    def metric(self, measure: Measure, setting: str) -> Metric | Probability:
        return self.scorer.metric(measure, setting)

    def statistics(
        self, sample: str | Sample, outputs: Sequence[Generation], metric: Metric
    ) -> Array:
        """[rows, sufficient statistics]."""
        texts, setting = [output.text for output in outputs], Sample.of(sample).setting
        return self.scorer.statistics(metric, texts, self.examples(sample), setting)

    def check_held_out(self, sample: str | Sample) -> None:
        if Sample.of(sample).setting not in self.study.settings:
            return
        seen = self.discovery_split.seen
        if leaked := [e.id for e in self.examples(sample) if (e.id, e.source) in seen]:
            raise CausalcheckError(
                f"Row {leaked[0]} would both pick the feature and evaluate it. "
                "Raise data.discovery_rows to selection.discovery_rows."
            )

    def _check_unseen(self, sample: Sample) -> None:
        """By whatever made the study's feature."""
        named = self.study.feature
        if named is None:
            self.check_held_out(sample)
        for file, texts in self.feature_source.contrast.items() if named and named.positive else ():
            wrapped = (((named and named.prompt) or "{text}").format(text=text) for text in texts)
            seen = set(map(gist, [*texts, *wrapped]))
            if leaked := [
                example
                for example in self.examples(sample)
                if not seen.isdisjoint(map(gist, [example.prompt, example.source, *example.cells]))
            ]:
                raise CausalcheckError(
                    f"Row {leaked[0].id} of {sample.setting} would evaluate the feature, and is in "
                    f"{file} too, which makes it. Remove it from one of them."
                )

    def _read_examples(self, sample: Sample) -> list[Example]:
        study, setting = self.study, sample.setting
        if setting in study.tasks.own:
            return own_examples(study, setting)[1][: sample.limit]
        if setting in study.task_settings:
            return task_examples(study, read_items(study, setting), setting)[: sample.limit]
        if setting not in study.settings:
            remedy = suggest(setting, [*study.claimed, *study.other_tasks])
            raise CausalcheckError(f"The study has no setting '{setting}'. {remedy}")
        templates = templates_of(study, setting)
        if sample.template is not None:
            templates = [templates[sample.template]]
        rows = unseen_rows(study, self.corpus, *self._split, setting)
        rows = rows[: study.data.limit][: sample.limit]
        return examples(study, self.corpus, rows, setting, templates)

    @cached_property
    def _split(self) -> tuple[list[int], list[int]]:
        return split(self.corpus, self.study.data.discovery_rows, self.study.data.seed)
