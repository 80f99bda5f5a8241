"""Edits of features, sites and vectors. An arm is no edit, one edit, or several made together."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.model.references import References, references
from causalcheck.engine.model.sites import Site, site_set
from causalcheck.engine.model.vectors import Vector, vectors_by_layer
from causalcheck.engine.stats.series import UNEDITED

if TYPE_CHECKING:
    from torch import Tensor

    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.features.transcoder import Transcoders
    from causalcheck.engine.model.tokenizer import Text, Tokens

    type OneVector = Tensor | ArrayLike | Direction

At = Literal["last_prompt_token", "every_step", "all_positions"]
NAMED_POSITIONS = get_args(At)


@dataclass(frozen=True)
class Edit(ABC):
    """Moves the residual stream along the feature alone, so an SAE's error term is kept."""

    feature: Direction
    value: float
    at: At = "every_step"
    """`every_step` is the last prompt token and each generated one; `all_positions` spares BOS."""

    def __post_init__(self) -> None:
        _check_name(self.at)
        if not math.isfinite(self.value):
            raise CausalcheckError(f"An edit needs a finite value, not {self.value}.")

    @abstractmethod
    def change(self, activation: Tensor) -> Tensor:
        """The new activation less the old."""


class Scale(Edit):
    """Multiplies the activation by `value`: 0 ablates, 2 amplifies."""

    def change(self, activation: Tensor) -> Tensor:
        return (self.value - 1) * activation


class Set(Edit):
    """Replaces the activation with `value`."""

    def change(self, activation: Tensor) -> Tensor:
        return self.value - activation


class Add(Edit):
    """Adds `value` to the activation, whether or not the feature is active."""

    def change(self, activation: Tensor) -> Tensor:
        return activation.new_zeros(activation.shape) + self.value


class SetFeatures:
    """Sets transcoder features at positions of the prompt, as circuit-tracer's intervention does.

    The real MLP runs, and (value - current activation) * W_dec is added to its output. With
    `frozen`, the whole arm attends by the patterns of a clean run; values and norms stay live.
    """

    at: At = "all_positions"

    def __init__(
        self,
        transcoders: Transcoders,
        features: FeatureSet | Iterable[tuple[int, int, int, float]],
        frozen: bool = True,
    ) -> None:
        self.transcoders, self.frozen = transcoders, frozen
        self.features = features if isinstance(features, FeatureSet) else FeatureSet.of(features)
        if not np.isfinite(self.features.values).all():
            raise CausalcheckError("An edit needs finite values, and these hold NaN or infinity.")
        layers, indices = self.features.layer, self.features.index
        starts = np.flatnonzero(np.diff(layers, prepend=-1))
        largest = np.maximum.reduceat(indices, starts)
        for layer, index in zip(layers[starts].tolist(), largest.tolist(), strict=True):
            if layer not in transcoders:
                raise CausalcheckError(
                    f"There is no transcoder for layer {layer}. "
                    f"Choose from: {', '.join(map(str, transcoders))}."
                )
            transcoders[layer].check_index(index)


class SiteEdit:
    """Moves sites to a target: their mean over other prompts, or zero if there are none.

    `at` is a named position, or indices into the prompt. With `along`, only a site's component
    along that vector moves. With `direct`, every head that the arm does not edit keeps its clean
    output, while MLPs and norms stay live.
    """

    def __init__(
        self,
        sites: Site | Iterable[Site],
        prompts: References | None,
        at: At | Iterable[int],
        along: Tensor | ArrayLike | None,
        direct: bool,
    ) -> None:
        self.site_set, self.references, self.direct = site_set(sites), prompts, bool(direct)
        self.at: At | tuple[int, ...] = _positions(at)
        self.along = None if along is None else _unit(along)

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.site_set.sites

    def __repr__(self) -> str:
        count = len(self.references.prompts) if self.references else 0
        target = f"to the mean of {count} prompts" if count else "to zero"
        parts = [
            self.site_set.name + ("" if isinstance(self, Patch) else f" {target}"),
            self.at if isinstance(self.at, str) else f"at {list(self.at)}",
            *(["along one direction"] if self.along is not None else []),
            *(["direct"] if self.direct else []),
        ]
        return f"{type(self).__name__}({', '.join(parts)})"


class Patch(SiteEdit):
    """Gives sites the values that they have on a source prompt: one for each prompt, or for all."""

    def __init__(
        self,
        sites: Site | Iterable[Site],
        source: Sequence[Text | Tokens],
        at: At | Iterable[int] = "last_prompt_token",
        along: Tensor | ArrayLike | None = None,
        direct: bool = False,
    ) -> None:
        super().__init__(sites, references(source, "source"), at, along, direct)


class Ablate(SiteEdit):
    """Sets sites to zero, or to their mean over reference prompts at the same position."""

    def __init__(
        self,
        sites: Site | Iterable[Site],
        mean_of: Sequence[Text | Tokens] | None = None,
        at: At | Iterable[int] = "all_positions",
        along: Tensor | ArrayLike | None = None,
        direct: bool = False,
    ) -> None:
        prompts = None if mean_of is None else references(mean_of, "mean_of")
        super().__init__(sites, prompts, at, along, direct)


class VectorEdit:
    """Moves layers' outputs along a vector. `at` is a named position, or indices into the prompt.

    A Direction gives its `write`. A mapping from layer to vector gives each layer its own.
    """

    def __init__(
        self,
        vector: OneVector | Mapping[int, OneVector],
        layers: int | Iterable[int] | None,
        at: At | Iterable[int],
        name: str,
    ) -> None:
        self.vectors, self.name = vectors_by_layer(vector, layers, name), name
        self.layers = tuple(layer for layer in self.vectors if layer is not None) or None
        """None is every layer."""
        self.at: At | tuple[int, ...] = _positions(at)

    @property
    def is_idle(self) -> bool:
        """Whether it changes nothing, whatever the state."""
        return False

    def vector_at(self, layer: int) -> Vector:
        return self.vectors[layer if self.layers else None]

    def __repr__(self) -> str:
        layers = self.layers or ()
        if len(layers) < 2:
            where = f"layer {layers[0]}" if layers else "every layer"
        elif len(layers) == layers[-1] - layers[0] + 1 > 2:
            where = f"layers {layers[0]} to {layers[-1]}"
        else:
            where = f"layers {list(layers)}"
        parts = [
            f"{self.name} at {where}",
            *([f"{self.strength:zg}"] if isinstance(self, Steer) else []),
            self.at if isinstance(self.at, str) else f"at {list(self.at)}",
        ]
        return f"{type(self).__name__}({', '.join(parts)})"


class Steer(VectorEdit):
    """Adds `strength * vector`, at the vector's own length. A mapping needs no `layer`."""

    def __init__(
        self,
        vector: OneVector | Mapping[int, OneVector],
        layer: int | Iterable[int] | None = None,
        strength: float = 1.0,
        at: At | Iterable[int] = "every_step",
        name: str = "vector",
    ) -> None:
        super().__init__(vector, layer, at, name)
        if self.layers is None:
            raise CausalcheckError(
                f"Steer has no layer for '{name}'. Give one layer or a list, as in layer=12."
            )
        if not (isinstance(strength, Real) and math.isfinite(strength)):
            raise CausalcheckError(f"Steer needs a finite strength, not {strength!r:.60}.")
        self.strength: float = float(strength)

    @property
    def is_idle(self) -> bool:
        return self.strength == 0


class Project(VectorEdit):
    """Removes the component along `vector`, of either sign. `layers=None` is every layer."""

    def __init__(
        self,
        vector: OneVector | Mapping[int, OneVector],
        layers: int | Iterable[int] | None = None,
        at: At | Iterable[int] = "all_positions",
        name: str = "vector",
    ) -> None:
        super().__init__(vector, layers, at, name)
        if not all(each.values.any() for each in set(self.vectors.values())):
            raise CausalcheckError(
                f"'{name}' is zero, so it has no direction to project out. Give another vector."
            )


AnyEdit = Edit | SetFeatures | SiteEdit | VectorEdit
type Arm = AnyEdit | Sequence[AnyEdit] | None


def edits_of(arm: Arm) -> tuple[AnyEdit, ...]:
    if arm is None:
        return ()
    return (arm,) if isinstance(arm, AnyEdit) else tuple(arm)


def is_frozen(edits: Sequence[AnyEdit]) -> bool:
    return any(isinstance(edit, SetFeatures) and edit.frozen for edit in edits)


def is_direct(edits: Sequence[AnyEdit]) -> bool:
    return any(isinstance(edit, SiteEdit) and edit.direct for edit in edits)


def name_of(arm: Arm) -> str:
    return name_of_edits(map(_name, edits_of(arm)))


def name_of_edit(kind: str, feature: str, layer: int, value: float, at: At) -> str:
    return f"{kind}({feature} at layer {layer}, {value:g}, {at})"


def name_of_edits(names: Iterable[str]) -> str:
    return " + ".join(names) or UNEDITED


def describe(arm: Arm) -> list[tuple[object, ...]]:
    """An arm's content, for keys: equal for arms that do the same thing."""
    return [_content(e) for e in edits_of(arm) if not (isinstance(e, VectorEdit) and e.is_idle)]


def _name(edit: AnyEdit) -> str:
    if isinstance(edit, Edit):
        kind, feature = type(edit).__name__, edit.feature
        return name_of_edit(kind, feature.name, feature.layer, edit.value, edit.at)
    if isinstance(edit, SetFeatures):
        return f"SetFeatures({len(edit.features)} features)"
    return repr(edit)


def _content(edit: AnyEdit) -> tuple[object, ...]:
    if isinstance(edit, Edit):
        return type(edit).__name__, edit.feature.sha256, float(edit.value), edit.at
    if isinstance(edit, SetFeatures):
        features = hashlib.sha256(edit.features.to_bytes()).hexdigest()
        return edit.transcoders.sha256, features, edit.frozen
    if isinstance(edit, VectorEdit):
        vectors = tuple((layer, each.sha256) for layer, each in edit.vectors.items())
        strength = edit.strength if isinstance(edit, Steer) else None
        return type(edit).__name__, vectors, strength, edit.at
    prompts = edit.references.sha256 if edit.references else None
    along = None if edit.along is None else hashlib.sha256(edit.along.tobytes()).hexdigest()
    return type(edit).__name__, edit.site_set.sha256, prompts, edit.at, along, edit.direct


def _check_name(at: object) -> None:
    if at not in NAMED_POSITIONS:
        raise CausalcheckError(f"Unknown position '{at}'. {suggest(str(at), NAMED_POSITIONS)}")


def _positions(at: At | Iterable[int]) -> At | tuple[int, ...]:
    if isinstance(at, str):
        _check_name(at)
        return at
    indices = list(at) if isinstance(at, Iterable) else []
    if not indices or not all(isinstance(index, int | Integral) for index in indices):
        raise CausalcheckError(
            f"at is {at!r:.60}. Give a list of token indices such as [-1], or one of: "
            f"{', '.join(NAMED_POSITIONS)}."
        )
    return tuple(sorted(set(map(int, indices))))


def _unit(along: Any) -> NDArray[np.float32]:
    try:
        vector = np.array(along.tolist() if hasattr(along, "tolist") else along, np.float64)
    except TypeError, ValueError:
        vector = np.zeros(0)
    if vector.ndim != 1 or not 0 < (norm := np.linalg.norm(vector)) < math.inf:
        raise CausalcheckError("along has no direction. Give one finite vector that is not zero.")
    return (vector / norm).astype(np.float32)
