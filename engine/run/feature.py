"""Getting a study's feature once, and keeping its vectors in the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import TypeAdapter

from causalcheck.engine.data.copies import gist
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.table import read_prompts
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import Choice
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.vectors import read_direction
from causalcheck.engine.model.checkpoint import depth_of
from causalcheck.engine.study.sections import Feature
from causalcheck.engine.tasks.task import Task

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

CHOICE = TypeAdapter(Choice)


class StudyFeature:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._named = experiment, experiment.study.feature

    def is_stored(self) -> bool:
        return not self._experiment.store.lacking(self._recipe[0])

    def get(self) -> tuple[Direction, Choice]:
        (vectors, record), pick = self._recipe

        def make(_: object) -> list[dict[str, bytes]]:
            feature, choice = pick()
            return [{vectors: feature.to_bytes(), record: CHOICE.dump_json(choice)}]

        stored = self._experiment.store.fill(dict.fromkeys([vectors, record]), make, lock=vectors)
        return Direction.from_bytes(stored[vectors]), CHOICE.validate_json(stored[record])

    def check_unseen(self, task: Task, examples: Sequence[Example]) -> None:
        """Refuses examples that helped to make the feature."""
        if self._named is None:
            task.check_held_out(examples)
        for file, texts in self._contrast.items():
            seen = set(map(gist, [*texts, *self._wrapped(texts)]))
            for each in examples:
                if not seen.isdisjoint(map(gist, [each.prompt, each.source, *each.cells])):
                    raise CausalcheckError(
                        f"Row {each.id} of {task.name} would evaluate the feature, and is in "
                        f"{file} too, which makes it. Remove it from one of them."
                    )

    @cached_property
    def _recipe(self) -> tuple[list[str], Callable[[], tuple[Direction, Choice]]]:
        """The keys of its vectors and of its record, and how to get the two."""
        if named := self._named:
            content, load = self._source(named)
            code = source_digest("features/*.py", "run/feature.py")
            key, pick = (
                digest(named.model_dump(mode="json"), content, code),
                lambda: _chosen(load(), named),
            )
        else:
            pickers = (paper.picker() for paper in self._experiment.papers)
            if (picker := next(filter(None, pickers), None)) is None:
                raise CausalcheckError("A selected claim edits the study's feature. Add [feature].")
            key, pick = picker.key, picker.pick
        return [digest(part, key) for part in ("feature", "choice")], pick

    @cached_property
    def _contrast(self) -> dict[Path, list[str]]:
        """For a difference of means, the texts of the positive file and of the negative one."""
        files = (self._named.positive, self._named.negative) if self._named else ()
        return {file: read_prompts(file) for file in files if file}

    def _wrapped(self, texts: Sequence[str]) -> list[str]:
        template = (self._named and self._named.prompt) or "{text}"
        return [template.format(text=text) for text in texts]

    def _source(self, named: Feature) -> tuple[object, Callable[[], Direction]]:
        """All that the feature depends on, and how to load it."""
        experiment, layer, index = self._experiment, named.layer, named.index_in_sae
        saes = experiment.dictionaries
        if source := named.source:
            return saes.content_of(source), lambda: saes.read(source, layer).feature(index)
        assert layer is not None
        if file := named.vectors:
            content = experiment.store.file_digest(file) if file.is_file() else ""
            depth = depth_of(experiment.executor.folder)
            return [content, depth], lambda: read_direction(file, layer, depth)
        if named.positive:
            model = experiment.executor.identity, experiment.study.prompts.chat
            return [*model, *self._contrast.values()], lambda: self._difference_of_means(layer)
        return saes.key(layer), lambda: saes.load(layer).feature(index)

    def _difference_of_means(self, layer: int) -> Direction:
        if len(self._contrast) < 2:
            raise CausalcheckError("feature.positive and feature.negative are one file. Give two.")
        model, chat = self._experiment.executor.model, self._experiment.study.prompts.chat
        positive, negative = (
            torch.cat(model.activations(self._wrapped(texts), [layer], chat=chat)[layer])
            for texts in self._contrast.values()
        )
        return Direction.between(layer, positive, negative)


def _chosen(feature: Direction, named: Feature) -> tuple[Direction, Choice]:
    rule = "Named by the study."
    if named.positive and named.negative:
        rule = (
            f"The mean last-token state of the prompts in {named.positive.name}, less that of "
            f"those in {named.negative.name}, where its activation is zero."
        )
    return feature, Choice(feature.name, feature.layer, feature.sha256, rule)
