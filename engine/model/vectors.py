"""The vectors that an edit adds or projects out, and the layers that they are for."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from causalcheck.engine.errors import CausalcheckError


@dataclass(frozen=True)
class Vector:
    """Equal if its numbers are, so that the many arms of a search hold it once."""

    sha256: str
    values: NDArray[np.float32] = field(compare=False, repr=False)

    @cached_property
    def unit(self) -> NDArray[np.float32]:
        exact = self.values.astype(np.float64)
        unit: NDArray[np.float32] = (exact / np.linalg.norm(exact)).astype(np.float32)
        return unit


def vectors_by_layer(given: Any, layers: object, name: str) -> dict[int | None, Vector]:
    """In the order of layers. None stands for every layer."""
    if not isinstance(given, Mapping):
        listed = [None] if layers is None else _layers(layers, name)
        return dict.fromkeys(listed, _vector(given, name))
    known = _layers(list(given), name)
    wanted = known if layers is None else _layers(layers, name)
    if lacking := [layer for layer in wanted if layer not in known]:
        raise CausalcheckError(
            f"'{name}' has no vector for layer {lacking[0]}. "
            f"Choose from: {', '.join(map(str, known))}."
        )
    return {layer: _vector(given[layer], name) for layer in wanted}


def _layers(given: object, name: str) -> list[int]:
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(each, Integral) and int(each) >= 0 for each in listed):
        raise CausalcheckError(
            f"The layers of '{name}' are {given!r:.60}. Give one layer or a list, counted from 0."
        )
    return sorted(set(map(int, listed)))


def _vector(given: Any, name: str) -> Vector:
    """From a tensor, an array or a Direction, which are told apart without importing torch."""
    if getattr(given, "written_to", None) in ("head", "neuron"):
        raise CausalcheckError(
            f"'{given.name}' is a feature of a layer's {given.written_to}s, and no direction of "
            "its output. Edit it with Add, Set or Scale."
        )
    given = getattr(given, "write", given)
    if hasattr(given, "detach"):
        given = given.detach().cpu().float().numpy()
    try:
        values = np.array(given, np.float32)
    except TypeError, ValueError:
        raise CausalcheckError(
            f"'{name}' is {given!r:.60}. Give a tensor, an array or a Direction."
        ) from None
    if values.ndim != 1 or not len(values):
        raise CausalcheckError(
            f"'{name}' has the shape {values.shape}. Give one vector of the model's width, or a "
            "mapping from layer to vector."
        )
    if not np.isfinite(values).all():
        raise CausalcheckError(f"'{name}' holds NaN or infinity. Give a finite vector.")
    return Vector(hashlib.sha256(values.tobytes()).hexdigest(), values)
