"""Running discovery once: every layer from one pass, then one SAE at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import cached_property

import torch
from pydantic import TypeAdapter
from torch import Tensor

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import FeatureId
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.model.edits import Arm, Scale
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.translation.discovery import Discovery, Screened
from causalcheck.engine.papers.translation.sections import DiscoveryRule
from causalcheck.engine.papers.translation.slots import slots
from causalcheck.engine.papers.translation.stages import first_component, often_active
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.run.dictionaries import Dictionaries
from causalcheck.engine.run.executor import Executor
from causalcheck.engine.tasks.parallel import ParallelData, ParallelTask

CANDIDATES = TypeAdapter(dict[str, list[Screened]])
LAST_PROMPT_TOKEN = "last prompt token"
ARMS_A_PASS = 128

Spot = tuple[str, str]
"""A setting and a position."""


class Discoverer:
    def __init__(
        self,
        executor: Executor,
        dictionaries: Dictionaries,
        rule: DiscoveryRule,
        data: ParallelData,
    ) -> None:
        self._executor, self._dictionaries, self._rule = executor, dictionaries, rule
        self._chat = chat = data.defaults.prompts.form
        self._slots = {name: slots(ParallelTask(name, data), rule, chat) for name in rule.settings}

    def is_stored(self) -> bool:
        return not self._executor.store.lacking([self._key])

    def get(self) -> Discovery:
        stored = self._executor.store.once(self._key, lambda: CANDIDATES.dump_json(self._search()))
        return Discovery(self._rule, CANDIDATES.validate_json(stored))

    @cached_property
    def _key(self) -> str:
        return digest(
            "discovery",
            [self._executor.identity, self._chat],
            [self._dictionaries.key(layer) for layer in self._rule.layers],
            [[name, list(map(astuple, each))] for name, each in self._slots.items()],
            self._rule.model_dump(exclude={"consistency", "stage_two"}),
            source_digest(
                *(f"papers/translation/{name}.py" for name in ("search", "slots", "stages"))
            ),
        )

    @cached_property
    def _prompts(self) -> dict[str, list[Tokens]]:
        encode, chat = self._executor.model.tokenizer.encode, self._chat
        return {name: encode([s.prompt for s in each], chat) for name, each in self._slots.items()}

    def _search(self) -> dict[str, list[Screened]]:
        states, spots = self._read()
        kept: dict[Spot, dict[FeatureId, float]] = defaultdict(dict)
        firing: dict[str, dict[FeatureId, Tensor]] = defaultdict(dict)
        features: dict[FeatureId, Direction] = {}
        with progress_bar(self._executor.label("Discovery, stage 1"), len(states)) as bar:
            for layer in self._rule.layers:
                sae, hidden = self._dictionaries.load(layer), states.pop(layer)
                if sae.site != "output":
                    raise CausalcheckError(
                        f"Discovery reads the residual stream, and {sae.name} is an SAE of a "
                        f"layer's {sae.site}. Give [dictionaries] of the residual stream."
                    )
                for (setting, position), places in spots.items():
                    if position == LAST_PROMPT_TOKEN:
                        continue
                    found = often_active(sae.encode(hidden[places]), self._rule)
                    kept[setting, position] |= {(layer, i): mean for i, mean in found.items()}
                ids = {id_ for each in kept.values() for id_ in each if id_[0] == layer}
                features |= {id_: sae.feature(id_[1]) for id_ in ids}
                for setting in self._slots:
                    active = sae.encode(hidden[spots[setting, LAST_PROMPT_TOKEN]]) > 0
                    firing[setting] |= {id_: active[:, id_[1]].clone() for id_ in ids}
                del sae  # before the next one is loaded
                bar.update()
        return {
            setting: self._stage_two(setting, self._union(kept, setting), firing[setting], features)
            for setting in self._slots
        }

    def _read(self) -> tuple[dict[int, Tensor], dict[Spot, list[int]]]:
        """Each layer's output as [places, width], and the places of each spot."""
        model, chat = self._executor.model, self._chat
        rows, chosen, named = [], [], []
        for setting, each in self._slots.items():
            for slot, prompt in zip(each, self._prompts[setting], strict=True):
                tokens, positions = slot.positions(model.tokenizer, chat)
                rows += [Row(tokens, 0), Row(prompt, 0)]
                chosen += [list(positions.values()), [-1]]
                named += [(setting, position) for position in (*positions, LAST_PROMPT_TOKEN)]
        spots: dict[Spot, list[int]] = defaultdict(list)
        for place, spot in enumerate(named):
            spots[spot].append(place)
        label = self._executor.label("Discovery, reading the prompts")
        states = model.read(rows, chosen, self._rule.layers, progress=label)
        return {layer: torch.cat(states.pop(layer)) for layer in list(states)}, spots

    def _union(
        self, kept: Mapping[Spot, Mapping[FeatureId, float]], setting: str
    ) -> dict[FeatureId, float]:
        """A setting's candidates from all positions, each with its largest mean activation."""
        most = self._rule.top if self._rule.top_per == "model" else None
        union: dict[FeatureId, float] = {}
        for means in (means for spot, means in kept.items() if spot[0] == setting):
            for id_ in sorted(means, key=means.__getitem__, reverse=True)[:most]:
                union[id_] = max(union.get(id_, 0.0), means[id_])
        return union

    def _stage_two(
        self,
        setting: str,
        means: Mapping[FeatureId, float],
        firing: Mapping[FeatureId, Tensor],
        features: Mapping[FeatureId, Direction],
    ) -> list[Screened]:
        shares = {id_: float(firing[id_].double().mean()) for id_ in sorted(means)}
        tested = [id_ for id_, share in shares.items() if share > self._rule.active_share]
        components: dict[FeatureId, float] = {}
        for start in range(0, len(tested), ARMS_A_PASS):
            ids = tested[start : start + ARMS_A_PASS]
            deltas = self._final_deltas(setting, [features[id_] for id_ in ids])
            components.update(zip(ids, map(first_component, deltas), strict=True))
        return [Screened(id_, means[id_], shares[id_], components.get(id_)) for id_ in shares]

    def _final_deltas(self, setting: str, features: Sequence[Direction]) -> Tensor:
        """What ablating each at the last prompt token does there: [features, slots, width]."""
        model, prompts = self._executor.model, self._prompts[setting]
        arms: list[Arm] = [None, *(Scale(f, 0.0, "last_prompt_token") for f in features)]
        rows = [Row(prompt, arm) for arm in range(len(arms)) for prompt in prompts]
        last, label = (
            model.network.depth - 1,
            self._executor.label(f"Discovery, stage 2, {setting}"),
        )
        read = model.read(rows, [[-1]] * len(rows), [last], arms, label)[last]
        states: Tensor = torch.cat(read).unflatten(0, (len(arms), -1))
        return states[1:] - states[0]
