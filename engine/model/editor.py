"""Applies each arm's edits to the states that its rows share with others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.features.edits import AnyEdit, At, Edit, SetFeatures
from causalcheck.engine.model.attention import Indices
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.network import MlpInput
from causalcheck.engine.model.setter import Setter, setters


class Phase(IntEnum):
    """Where a token stands in its row."""

    BOS = 0
    PROMPT = 1
    LAST_PROMPT_TOKEN = 2
    CONTINUATION = 3


EDITED_PHASES: dict[At, tuple[Phase, ...]] = {
    "last_prompt_token": (Phase.LAST_PROMPT_TOKEN,),
    "every_step": (Phase.LAST_PROMPT_TOKEN, Phase.CONTINUATION),
    "all_positions": (Phase.PROMPT, Phase.LAST_PROMPT_TOKEN, Phase.CONTINUATION),
}


@dataclass(frozen=True)
class Tokens:
    """For each token of a step."""

    arm: Indices
    position: Indices
    phase: Indices


Change = tuple[Indices, Indices, Tensor]
"""Some tokens, the place of each among some edited states, and those states."""


class Editor:
    def __init__(self, arms: Sequence[Sequence[AnyEdit]], hardware: Hardware) -> None:
        self._scratch_bytes = hardware.scratch_bytes
        numbered = [(index, edit) for index, arm in enumerate(arms) for edit in arm]
        single = [(index, edit) for index, edit in numbered if isinstance(edit, Edit)]
        on_device = {f: f.to(hardware.device) for f in {edit.feature for _, edit in single}}
        self._edits: dict[int, dict[tuple[int, Phase], list[Edit]]] = {}
        for index, edit in single:
            at_layer = self._edits.setdefault(edit.feature.layer, {})
            moved = replace(edit, feature=on_device[edit.feature])
            for phase in EDITED_PHASES[edit.at]:
                at_layer.setdefault((index, phase), []).append(moved)
        self._setters: dict[int, list[Setter]] = {}
        for setter in setters([(i, edit) for i, edit in numbered if isinstance(edit, SetFeatures)]):
            self._setters.setdefault(setter.transcoder.layer, []).append(setter)

    @property
    def layers(self) -> set[int]:
        return {*self._edits, *self._setters}

    def apply(
        self, layer: int, states: Tensor, unedited: Indices, mlp: MlpInput, step: Tokens
    ) -> tuple[Tensor, Indices]:
        """Edits a layer's output. Token `i` has the state `states[unedited[i]]`.

        Returns the states with the edited ones appended, and the new places.
        """
        place = unedited
        for setter in self._setters.get(layer, ()):
            tokens = setter.edited_tokens(step.arm, step.position)
            if len(tokens):
                alike = step.arm[tokens] * len(states) + place[tokens]
                _, first, which = np.unique(alike, return_index=True, return_inverse=True)
                one = tokens[first]
                where = unedited[one], step.arm[one], step.position[one]
                moves = setter.displacement(mlp, *where, self._scratch_bytes)
                edited = (states[torch.as_tensor(place[one])].float() + moves).to(states.dtype)
                states, place = _with(states, place, [(tokens, which, edited)])
        changes = []
        for (index, edited_phase), edits in self._edits.get(layer, {}).items():
            tokens = np.flatnonzero((step.arm == index) & (step.phase == edited_phase))
            if len(tokens):
                distinct, first, which = np.unique(place[tokens], True, True)
                hidden = states[torch.as_tensor(distinct)]
                changes.append(
                    (tokens, which, _edited(hidden, edits, mlp, unedited[tokens[first]]))
                )
        return _with(states, place, changes) if changes else (states, place)


def _with(states: Tensor, place: Indices, changes: Sequence[Change]) -> tuple[Tensor, Indices]:
    """An edit that changes nothing leaves its token with the others, at no further cost."""
    edited_place, count = place.copy(), len(states)
    for tokens, which, edited in changes:
        edited_place[tokens] = count + which
        count += len(edited)
    states = torch.cat([states, *(edited for _, _, edited in changes)])
    tokens = np.flatnonzero(edited_place != place)
    before, after = (states[torch.as_tensor(at[tokens])] for at in (place, edited_place))
    same = tokens[(before == after).all(-1).cpu().numpy()]
    edited_place[same] = place[same]
    return states, edited_place


def _edited(hidden: Tensor, edits: Sequence[Edit], mlp: MlpInput, places: Indices) -> Tensor:
    """Edits at one layer all read the unedited state, as features of one SAE do."""
    total = hidden.float()
    for edit in edits:
        site = edit.feature.site
        read = hidden if site == "output" else mlp.at(site, places)
        total = total + edit.feature.displacement(read, edit.change(edit.feature.activation(read)))
    return total.to(hidden.dtype)
