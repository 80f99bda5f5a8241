"""The groups of features that claims set beside the study's own."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import astuple
from functools import cached_property
from typing import TYPE_CHECKING

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.discovery.result import label_of
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.lab.dictionaries import content_of
from causalcheck.engine.lab.downloads import feature_sae
from causalcheck.engine.lab.matching import edited_states, matched_features, random_directions
from causalcheck.engine.lab.plan import Group
from causalcheck.engine.study.published import FeatureId

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab

Features = dict[str, Direction]
"""By label."""


class Groups:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._found: dict[tuple[Group, str], Features] = {}

    @property
    def own_label(self) -> str:
        feature = self._lab.feature
        return f"the study's {label_of(feature.id) if feature.id else feature.name}"

    def features(self, group: Group, setting: str) -> Features:
        if group not in ("matched_features", "non_core_features"):
            setting = ""  # the others are the same in every setting
        if (group, setting) not in self._found:
            self._found[group, setting] = self._find(group, setting)
        return self._found[group, setting]

    def is_stored(self, group: Group, setting: str) -> bool:
        """Whether the group is known without running the model, given the study's feature."""
        if group == "matched_features":
            return not self._lab.store.lacking([self._matched_key(setting)])
        return group == "random_directions" or self._lab.discoverer.is_stored()

    def _find(self, group: Group, setting: str) -> Features:
        lab, study = self._lab, self._lab.study
        match group:
            case "random_directions":
                draws = random_directions(lab.feature, study.controls.draws, study.controls.seed)
                return {draw.name: draw for draw in draws}
            case "matched_features":
                return self._matched(setting)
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

    def _matched(self, setting: str) -> Features:
        store, key = self._lab.runner.store, self._matched_key(setting)

        def match() -> bytes:
            draws = {digest(key, n): draw.to_bytes() for n, draw in enumerate(self._match(setting))}
            store.put(draws)
            return json.dumps(list(draws)).encode()

        keys = json.loads(store.once(key, match))
        if len(stored := store.get(keys)) < len(keys):  # pruned as damaged
            match()
            stored = store.get(keys)
        draws = [Direction.from_bytes(stored[each]) for each in keys]
        return {label_of(draw.id): draw for draw in draws if draw.id}

    def _match(self, setting: str) -> list[Direction]:
        lab, study, feature = self._lab, self._lab.study, self._lab.feature
        source, examples = feature_sae(study), lab.discovery_examples(setting)
        sae = Sae.read(source, feature.layer) if source else lab.dictionaries.load(feature.layer)
        states = edited_states(lab.runner, examples, feature.layer, study.edits.at)
        return matched_features(feature, sae, states, study.controls.draws)

    def _matched_key(self, setting: str) -> str:
        lab, study = self._lab, self._lab.study
        source = feature_sae(study)
        return digest(
            "matched",
            [lab.runner.identity, lab.feature.sha256],
            content_of(source, lab.store) if source else lab.dictionaries.key(lab.feature.layer),
            list(map(astuple, lab.discovery_examples(setting))),
            [study.prompts.chat, study.decoding.max_new_tokens, study.edits.at],
            study.controls.draws,
            source_digest("lab/matching.py"),
        )
