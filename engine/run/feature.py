"""Getting a study's feature once, and keeping its vectors in the store."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import TypeAdapter
from torch import Tensor

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import Choice
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.features.training import train_sae
from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.features.vectors import read_direction
from causalcheck.engine.model.checkpoint import depth_of
from causalcheck.engine.run.contrast_set import ContrastSet
from causalcheck.engine.study.sections import Feature
from causalcheck.engine.tasks.task import Task

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment
    from causalcheck.engine.run.paper import Picker

CHOICE = TypeAdapter(Choice)


class StudyFeature:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._named = experiment, experiment.study.feature

    def is_stored(self) -> bool:
        """Or shipped: either way, getting it runs no model."""
        is_shipped = not self._named and self._picker.is_shipped
        return is_shipped or not self._experiment.store.lacking(self._recipe[0])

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
        elif self.contrast:
            self.contrast.check_unseen(task, examples)

    @cached_property
    def _recipe(self) -> tuple[list[str], Callable[[], tuple[Direction, Choice]]]:
        """The keys of its vectors and of its record, and how to get the two."""
        if named := self._named:
            content, load = self._source(named)
            code = source_digest("features/*.py", "run/feature.py")
            key, pick = (
                digest(named.model_dump(mode="json"), content, code),
                lambda: self._chosen(load()),
            )
        else:
            key, pick = self._picker.key, self._picker.pick
        return [digest(part, key) for part in ("feature", "choice")], pick

    @cached_property
    def _picker(self) -> Picker:
        for picker in filter(None, (paper.picker() for paper in self._experiment.papers)):
            return picker
        raise CausalcheckError("A selected claim edits the study's feature. Add [feature].")

    @cached_property
    def contrast(self) -> ContrastSet | None:
        named = self._named
        return (
            ContrastSet(self._experiment, named)
            if named and (named.positive or named.pairs)
            else None
        )

    def _source(self, named: Feature) -> tuple[object, Callable[[], Direction]]:
        """All that the feature depends on, and how to load it."""
        experiment, layer, index = self._experiment, named.layer, named.index_in_sae
        saes = experiment.dictionaries
        if source := named.source:
            return saes.content_of(source), lambda: saes.read(source, layer).feature(index)
        if layer is None:
            raise CausalcheckError(
                "A selected claim edits the feature at one layer. Set feature.layer."
            )
        if file := named.vectors:
            content = experiment.store.file_digest(file) if file.is_file() else ""
            depth = depth_of(experiment.executor.folder)
            return [content, depth], lambda: read_direction(file, layer, depth)
        if contrast := self.contrast:
            rows = [[(row.prompt, list(read)) for row, read in side] for side in contrast.rows]
            made_of = experiment.executor.identity, rows, source_digest("run/contrast_set.py")
            return made_of, lambda: self.of_the_contrast([layer])[layer][0]
        return saes.key(layer), lambda: saes.load(layer).feature(index)

    def of_the_contrast(self, layers: Sequence[int]) -> dict[int, tuple[Direction, Tensor, Tensor]]:
        """By layer: the feature, its vector from one side to the other, and the states."""
        assert self.contrast is not None
        rule, found = self._named and self._named.train_sae, {}
        for layer, (positive, negative) in self.contrast.states(layers).items():
            feature, vector = (
                Direction.between(layer, positive, negative),
                positive.mean(0) - negative.mean(0),
            )
            if rule:
                sae = self._trained_sae(layer, rule)
                preference = sae.encode(positive).mean(0) - sae.encode(negative).mean(0)
                feature = sae.feature(int(preference.argmax()))
                vector = feature.write * preference.max()
            found[layer] = feature, vector, torch.cat([positive, negative])
        return found

    def _trained_sae(self, layer: int, rule: Training) -> Sae:
        """On the states of the contrast texts' tokens, but each one's first, an attention sink."""
        assert self.contrast is not None
        executor, rows = (
            self._experiment.executor,
            [row for side in self.contrast.rows for row, _ in side],
        )

        def train(folder: Path) -> None:
            states = executor.model.read(rows, [range(1, len(row.prompt)) for row in rows], [layer])
            label = executor.label(f"Training an SAE for layer {layer}")
            train_sae(torch.cat(states[layer]), layer, rule, folder, label)

        code = version("sae-lens"), source_digest("features/*.py", "run/feature.py")
        key = digest(executor.identity, [row.prompt for row in rows], rule.model_dump(), code)
        sae = Sae.load(executor.store.dictionary(key, f"layer_{layer}", train))
        sae.name = "trained SAE"
        return sae

    @property
    def description(self) -> str:
        if not (self.contrast and self._named):
            return "Named by the study"
        if self._named.train_sae:
            return (
                "Of a small SAE trained on the positive and the negative texts, the feature whose "
                "last-token activation most prefers the positive"
            )
        return self.contrast.description

    def _chosen(self, feature: Direction) -> tuple[Direction, Choice]:
        return feature, Choice(feature.name, feature.layer, feature.sha256, f"{self.description}.")
