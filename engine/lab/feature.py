"""Getting a study's feature once, and keeping its vectors in the store."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import TypeAdapter

from causalcheck.engine.data.table import read_prompts
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.vectors import read_direction
from causalcheck.engine.lab.choice import Choice
from causalcheck.engine.lab.downloads import feature_sae
from causalcheck.engine.lab.selection import Selector
from causalcheck.engine.model.checkpoint import depth_of
from causalcheck.engine.study.schema import Feature

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab

CHOICE = TypeAdapter(Choice)
Recipe = tuple[object, Callable[[], Direction]]
"""All that a feature depends on, and how to get it."""


class FeatureSource:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._make: Callable[[], tuple[Direction, Choice]]
        if named := lab.study.feature:
            content, load = self._recipe(named)
            code = source_digest("features/*.py", "lab/feature.py")
            key = digest(named.model_dump(mode="json"), content, code)
            self._make = lambda: _chosen(load(), named)
        else:
            selector = Selector(lab.runner, lab.dictionaries.trained, lab.discovery_split)
            self._make, key = selector.select, selector.key
        self._keys = [digest(part, key) for part in ("feature", "choice")]

    def is_stored(self) -> bool:
        return not self._lab.store.lacking(self._keys)

    def get(self) -> tuple[Direction, Choice]:
        vectors, record = self._keys

        def make(_: object) -> list[dict[str, bytes]]:
            feature, choice = self._make()
            return [{vectors: feature.to_bytes(), record: CHOICE.dump_json(choice)}]

        stored = self._lab.store.fill(dict.fromkeys(self._keys), make, lock=vectors)
        return Direction.from_bytes(stored[vectors]), CHOICE.validate_json(stored[record])

    @cached_property
    def contrast(self) -> dict[Path, list[str]]:
        """For a difference of means, the texts of the positive file and of the negative one."""
        named = self._lab.study.feature
        files = (named.positive, named.negative) if named else ()
        return {file: read_prompts(file) for file in files if file}

    def _recipe(self, named: Feature) -> Recipe:
        lab, layer, index = self._lab, named.layer, named.index_in_sae
        if source := feature_sae(lab.study):
            saes = lab.dictionaries
            return saes.content_of(source), lambda: saes.read(source, layer).feature(index)
        assert layer is not None
        if file := named.vectors:
            content = lab.store.file_digest(file) if file.is_file() else ""
            depth = depth_of(lab.runner.folder)
            return [content, depth], lambda: read_direction(file, layer, depth)
        if named.positive:
            identity = [lab.runner.identity, lab.study.prompts.chat, *self.contrast.values()]
            return identity, lambda: self._difference_of_means(layer, named.prompt or "{text}")
        return lab.dictionaries.key(layer), lambda: lab.dictionaries.load(layer).feature(index)

    def _difference_of_means(self, layer: int, template: str) -> Direction:
        if len(self.contrast) < 2:
            raise CausalcheckError("feature.positive and feature.negative are one file. Give two.")
        model, chat = self._lab.runner.model, self._lab.study.prompts.chat
        sets = ([template.format(text=text) for text in each] for each in self.contrast.values())
        positive, negative = (
            torch.cat(model.activations(each, [layer], chat=chat)[layer]) for each in sets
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
