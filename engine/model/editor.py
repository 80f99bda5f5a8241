"""Applies each arm's edits to the states that its rows share with others."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalcheck.engine.features.edits import At, Edit
from causalcheck.engine.model.attention import Indices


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


class Editor:
    def __init__(self, arms: Sequence[Sequence[Edit]], device: torch.device) -> None:
        features = {edit.feature for arm in arms for edit in arm}
        on_device = {feature: feature.to(device) for feature in features}
        self._edits: dict[int, dict[tuple[int, Phase], list[Edit]]] = {}
        for index, arm in enumerate(arms):
            for edit in arm:
                at_layer = self._edits.setdefault(edit.feature.layer, {})
                moved = replace(edit, feature=on_device[edit.feature])
                for phase in EDITED_PHASES[edit.at]:
                    at_layer.setdefault((index, phase), []).append(moved)

    @property
    def layers(self) -> set[int]:
        return set(self._edits)

    def apply(
        self, layer: int, states: Tensor, place: Indices, arm: Indices, phase: Indices
    ) -> tuple[Tensor, Indices, NDArray[np.bool_]]:
        """Edits a layer's output. Token `i` has the state `states[place[i]]`.

        Returns the states with the edited ones appended, the new places, and which tokens changed.
        """
        edited, edited_place = [states], place.copy()
        for (index, edited_phase), edits in self._edits.get(layer, {}).items():
            tokens = np.flatnonzero((arm == index) & (phase == edited_phase))
            if len(tokens):
                distinct, which = np.unique(place[tokens], return_inverse=True)
                edited_place[tokens] = sum(map(len, edited)) + which
                edited.append(_edited(states[torch.as_tensor(distinct)], edits))
        changed = np.zeros(len(place), bool)
        if len(edited) == 1:
            return states, place, changed
        # An edit that changes nothing leaves its token with the others, at no further cost.
        states = torch.cat(edited)
        tokens = np.flatnonzero(edited_place != place)
        before, after = (states[torch.as_tensor(at[tokens])] for at in (place, edited_place))
        changed[tokens] = (before != after).any(-1).cpu().numpy()
        return states, np.where(changed, edited_place, place), changed


def _edited(hidden: Tensor, edits: Sequence[Edit]) -> Tensor:
    """Edits at one layer all read the unedited state, as features of one SAE do."""
    total = hidden.float()
    for edit in edits:
        change = edit.change(edit.feature.activation(hidden))
        total = total + edit.feature.displacement(hidden, change)
    return total.to(hidden.dtype)
