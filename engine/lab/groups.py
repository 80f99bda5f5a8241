"""The groups of features that claims set beside the study's own."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.discovery.result import label_of
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.random import along, like_states
from causalcheck.engine.lab.downloads import feature_sae
from causalcheck.engine.lab.matching import edited_states, matched_features
from causalcheck.engine.lab.plan import DISCOVERED, Group
from causalcheck.engine.study.published import FeatureId

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab

Features = dict[str, Direction]
"""By label."""
COVARIANCE_PROMPTS = 128


class Groups:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._found: dict[tuple[Group, str, int], Features] = {}

    @property
    def own_label(self) -> str:
        feature = self._lab.feature
        return f"the study's {label_of(feature.id) if feature.id else feature.name}"

    def features(self, group: Group, setting: str, draws: int | None = None) -> Features:
        """A control has the study's number of draws, or else `draws`, which start with those."""
        if group in ("recurrent_features", "other_recurrent_features"):
            setting = ""  # they are the same in every setting
        key = group, setting, draws or self._lab.study.controls.draws
        if key not in self._found:
            self._found[key] = self._find(*key)
        return self._found[key]

    def origin(self, feature: Direction) -> tuple[Group | None, str | None]:
        """The group and the label under which `features` has handed it out, if it has."""
        for (group, _, _), features in self._found.items():
            for label, each in features.items():
                if each is feature and group != "recurrent_features":
                    return group, label
        return None, None

    def is_stored(self, group: Group, setting: str) -> bool:
        """Whether the group is known without running the model, given the study's feature."""
        if group in DISCOVERED:
            return self._lab.discoverer.is_stored()
        draws = self._lab.study.controls.draws
        return not self._lab.store.lacking([self._key(group, setting, draws)])

    def _find(self, group: Group, setting: str, draws: int) -> Features:
        lab, study = self._lab, self._lab.study
        match group:
            case "random_directions":
                key, draw = self._key(group, setting, draws), partial(self._random, setting, draws)
                writes = np.frombuffer(lab.runner.store.once(key, draw), "<f4").reshape(draws, -1)
                return {each.name: each for each in along(lab.feature, torch.tensor(writes))}
            case "matched_features":
                return self._matched(setting, draws)
            case "recurrent_features":
                return {self.own_label: lab.feature} | self.features("other_recurrent_features", "")
            case "other_recurrent_features":
                found = lab.discovery.recurrent()
                return self._others(
                    found, study.recurrence.most_features, lab.published.recurrent()
                )
            case "non_core_features":
                found = lab.discovery.non_core(setting)
                published = lab.published.non_core(setting)
                return self._others(found, study.non_core.most_features, published)

    def _others(
        self, found: list[FeatureId], most: int | None, published: Iterable[FeatureId]
    ) -> Features:
        """The most active that were found and all that were published, less the study's own."""
        lab = self._lab
        published = [id_ for id_ in published if id_[0] in lab.discovery.rule.layers]
        ids = [id_ for id_ in found if id_ != self.own_id][:most] + published
        features = lab.dictionaries.features(id_ for id_ in ids if id_ != self.own_id)
        return {label_of(id_): feature for id_, feature in features.items()}

    @cached_property
    def own_id(self) -> FeatureId | None:
        """The study's feature in the dictionaries that discovery searched, if it is in them."""
        lab = self._lab
        id_ = lab.feature.id
        if id_ is None or id_[0] not in lab.discovery.rule.layers:
            return None
        if feature_sae(lab.study) is None:
            return id_
        searched = lab.dictionaries.load(id_[0])
        same = id_[1] < len(searched) and searched.feature(id_[1]).sha256 == lab.feature.sha256
        return id_ if same else None

    def _matched(self, setting: str, count: int) -> Features:
        store, key = self._lab.runner.store, self._key("matched_features", setting, count)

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
        lab, study, feature = self._lab, self._lab.study, self._lab.feature
        source, saes = feature_sae(study), lab.dictionaries
        sae = saes.read(source, feature.layer) if source else saes.load(feature.layer)
        examples = lab.discovery_examples(setting)
        states = edited_states(lab.runner, examples, feature.layer, study.edits.at)
        return matched_features(feature, sae, states, draws)

    def _random(self, setting: str, draws: int) -> bytes:
        lab, examples = self._lab, self._lab.typical_examples(setting)[:COVARIANCE_PROMPTS]
        states = edited_states(lab.runner, examples, lab.feature.layer, "all_positions")
        return like_states(states, draws, lab.study.controls.seed).numpy().astype("<f4").tobytes()

    def _key(self, group: Group, setting: str, draws: int) -> str:
        lab, study, layer = self._lab, self._lab.study, self._lab.feature.layer
        if group == "random_directions":
            examples, origin = lab.typical_examples(setting), digest(layer, study.controls.seed)
        else:
            source, saes = feature_sae(study), lab.dictionaries
            sae = saes.content_of(source) if source else saes.key(layer)
            examples = lab.discovery_examples(setting)
            origin = digest(sae, lab.feature.sha256, study.edits.at)
        return digest(
            [group, draws, origin, lab.runner.identity],
            [(example.prompt, example.answer(study.prompts.chat)) for example in examples],
            [study.prompts.chat, study.decoding.max_new_tokens],
            source_digest("lab/matching.py", "lab/groups.py", "features/random.py"),
        )
