"""The groups of features that claims set beside the study's own: two controls, and the papers'."""

import json
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.choice import label_of
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.random import along, like_states
from causalcheck.engine.run.matching import edited_states, matched_features
from causalcheck.engine.run.paper import Group
from causalcheck.engine.run.plan import MATCHED, RANDOM, RANDOM_SETS

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

COVARIANCE_PROMPTS = 128


class Groups:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._study = experiment, experiment.study
        draws = self._study.controls.draws
        self._table = {
            name: Group(find, partial(self._is_stored, name), lambda _: draws)
            for name, find in ((RANDOM, self._random), (MATCHED, self._matched))
        }
        self._table[RANDOM_SETS] = Group(lambda *_: {}, lambda _: True, lambda _: draws)
        self._table |= {
            name: group for paper in experiment.papers for name, group in paper.groups().items()
        }
        self._found: dict[tuple[str, str, int], dict[str, Direction]] = {}
        self._origins: dict[Direction, tuple[str, str]] = {}

    def __getitem__(self, name: str) -> Group:
        if name not in self._table:
            raise CausalcheckError(f"Unknown group '{name}'. {suggest(name, self._table)}")
        return self._table[name]

    @property
    def own_label(self) -> str:
        feature = self._experiment.feature
        return f"the study's {label_of(feature.id) if feature.id else feature.name}"

    def features(self, group: str, setting: str, draws: int | None = None) -> dict[str, Direction]:
        """By label. A control has the study's draws, or else `draws`, which start with those."""
        key = group, setting, draws or self._study.controls.draws
        if key not in self._found:
            self._found[key] = self[group].find(*key[1:])
            for label, feature in self._found[key].items():
                self._origins.setdefault(feature, (group, label))
        return self._found[key]

    def origin(self, feature: Direction) -> tuple[str | None, str | None]:
        """The group and the label under which `features` first handed it out, if it has."""
        return self._origins.get(feature, (None, None))

    def _random(self, setting: str, draws: int) -> dict[str, Direction]:
        experiment, feature = self._experiment, self._experiment.feature

        def draw() -> bytes:
            examples = experiment.tasks[setting].typical()[:COVARIANCE_PROMPTS]
            states = edited_states(
                experiment.executor, self._study, examples, feature, "all_positions"
            )
            units = like_states(states, draws, self._study.controls.seed)
            return units.numpy().astype("<f4").tobytes()

        stored = experiment.executor.store.once(self._key(RANDOM, setting, draws), draw)
        writes = torch.tensor(np.frombuffer(stored, "<f4").reshape(draws, -1))
        return {each.name: each for each in along(feature, writes)}

    def _matched(self, setting: str, count: int) -> dict[str, Direction]:
        store, key = self._experiment.executor.store, self._key(MATCHED, setting, count)

        def match() -> bytes:
            found = enumerate(self._match(setting, count))
            draws = {digest(key, number): draw.to_bytes() for number, draw in found}
            store.put(draws)
            return json.dumps(list(draws)).encode()

        keys = json.loads(store.once(key, match))
        if len(stored := store.get(keys)) < len(keys):  # pruned as damaged
            match()
            stored = store.get(keys)
        draws = [Direction.from_bytes(stored[each]) for each in keys]
        return {label_of(draw.id): draw for draw in draws if draw.id}

    def _match(self, setting: str, draws: int) -> list[Direction]:
        experiment, study, feature = self._experiment, self._study, self._experiment.feature
        source, saes = study.feature and study.feature.source, experiment.dictionaries
        sae = saes.read(source, feature.layer) if source else saes.load(feature.layer)
        examples = experiment.tasks[setting].discovery()
        states = edited_states(experiment.executor, study, examples, feature, study.edits.at)
        return matched_features(feature, sae, states, draws)

    def _is_stored(self, group: str, setting: str) -> bool:
        key = self._key(group, setting, self._study.controls.draws)
        return not self._experiment.store.lacking([key])

    def _key(self, group: str, setting: str, draws: int) -> str:
        experiment, study, feature = self._experiment, self._study, self._experiment.feature
        task, saes = experiment.tasks[setting], experiment.dictionaries
        if group == RANDOM:
            examples, origin = task.typical(), digest(feature.layer, study.controls.seed)
        else:
            source = study.feature and study.feature.source
            sae = saes.content_of(source) if source else saes.key(feature.layer)
            examples, origin = task.discovery(), digest(sae, feature.sha256, study.edits.at)
        return digest(
            [group, draws, origin, experiment.executor.identity],
            [(example.prompt, example.answer(study.prompts.form)) for example in examples],
            [study.prompts.form, study.decoding.max_new_tokens],
            source_digest("run/matching.py", "run/groups.py", "features/random.py"),
        )
