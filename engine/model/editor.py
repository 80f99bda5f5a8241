"""Applies each arm's edits to the states that its rows share with others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.bank import NO_EDIT, Bank, Phase, banks
from causalcheck.engine.model.edits import AnyEdit, SetFeatures
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.network import MlpInput
from causalcheck.engine.model.setter import Setter, setters
from causalcheck.engine.model.transfer import take, upload


@dataclass(frozen=True)
class TokenPlaces:
    """For each token of a step."""

    arm: Indices
    position: Indices
    phase: Indices


class Editor:
    def __init__(self, arms: Sequence[Sequence[AnyEdit]], hardware: Hardware) -> None:
        self._scratch_bytes = hardware.scratch_bytes
        self._banks: dict[int, list[Bank]] = {}
        for bank in banks(arms, hardware.device):
            self._banks.setdefault(bank.layer, []).append(bank)
        sets = [(i, e) for i, arm in enumerate(arms) for e in arm if isinstance(e, SetFeatures)]
        self._setters: dict[int, list[Setter]] = {}
        for setter in setters(sets):
            self._setters.setdefault(setter.transcoder.layer, []).append(setter)

    @property
    def layers(self) -> set[int]:
        return {*self._banks, *self._setters}

    def apply(
        self, layer: int, states: Tensor, unedited: Indices, mlp: MlpInput, step: TokenPlaces
    ) -> tuple[Tensor, Indices]:
        """Edits a layer's output. Token `i` has the state `states[unedited[i]]`.

        Returns the states with the edited ones appended, and the new places.
        """
        place = unedited
        for setter in self._setters.get(layer, ()):
            if len(tokens := setter.edited_tokens(step.arm, step.position)):
                one, which = _distinct(tokens, step.arm, place)
                where = unedited[one], step.arm[one], step.position[one]
                moves = setter.displacement(mlp, *where, self._scratch_bytes)
                hidden = take(states, place[one])
                states, place = _with(states, place, tokens, which, hidden, hidden.float() + moves)
        here = self._banks.get(layer, [])
        entries = [bank.entries[step.arm, step.phase] for bank in here]
        if len(tokens := np.flatnonzero(np.not_equal(entries, NO_EDIT).any(0))):
            one, which = _distinct(tokens, step.arm * len(Phase) + step.phase, place)
            # Edits at one layer all read the unedited state, as features of one SAE do.
            hidden = take(states, place[one])
            total = hidden.float()
            for bank, entry in zip(here, entries, strict=True):
                if len(own := np.flatnonzero(entry[one] != NO_EDIT)):
                    inside = bank.site != "output"
                    read = mlp.at(bank.site, unedited[one[own]]) if inside else take(hidden, own)
                    moves = bank.displacement(read, entry[one[own]])
                    total = total.index_add(0, upload(own, total.device), moves)
            states, place = _with(states, place, tokens, which, hidden, total)
        return states, place


def _distinct(tokens: Indices, edit: Indices, place: Indices) -> tuple[Indices, Indices]:
    """One token for each edit of each state, and for every token, which of those it is like."""
    alike = edit[tokens] * (place.max() + 1) + place[tokens]
    _, first, which = np.unique(alike, return_index=True, return_inverse=True)
    return tokens[first], which


def _with(
    states: Tensor, place: Indices, tokens: Indices, which: Indices, before: Tensor, after: Tensor
) -> tuple[Tensor, Indices]:
    """An edit that changes nothing leaves its token with the others, at no further cost."""
    after = after.to(states.dtype)
    changed = (before != after).any(-1).cpu().numpy()[which]  # the one wait for the device
    edited = place.copy()
    edited[tokens[changed]] = len(states) + which[changed]
    return torch.cat([states, after]), edited
