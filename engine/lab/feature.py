"""Getting a study's feature once, and keeping its vectors in the store."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.lab.choice import Choice
from causalcheck.engine.lab.dictionaries import content_of
from causalcheck.engine.lab.selection import Selector
from causalcheck.engine.study.schema import Feature

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab

CHOICE = TypeAdapter(Choice)


class FeatureSource:
    def __init__(self, lab: Lab) -> None:
        self._store = lab.store
        self._make: Callable[[], tuple[Direction, Choice]]
        if named := lab.study.feature:
            self._make, key = lambda: _load(named, lab), _content(named, lab)
        else:
            selector = Selector(lab.runner, lab.dictionaries.trained, lab.discovery_split)
            self._make, key = selector.select, selector.key
        self._keys = [digest(part, key) for part in ("feature", "choice")]

    def is_stored(self) -> bool:
        return bool(self._store.get(self._keys))

    def get(self) -> tuple[Direction, Choice]:
        vectors, record = self._keys
        with self._store.exclusive([vectors]):
            if not self.is_stored():
                feature, choice = self._make()
                self._store.put({vectors: feature.to_bytes(), record: CHOICE.dump_json(choice)})
        stored = self._store.get(self._keys)
        return Direction.from_bytes(stored[vectors]), CHOICE.validate_json(stored[record])


def _content(named: Feature, lab: Lab) -> str:
    if named.sae:
        files = content_of(SaeSource(named.sae, named.sae_id), lab.store)
    elif named.vectors:
        files = lab.store.file_digest(named.vectors) if named.vectors.is_file() else ""
    else:
        assert named.layer is not None
        files = lab.dictionaries.key(named.layer)
    code = source_digest("features/*.py", "lab/feature.py")
    return digest(named.model_dump(mode="json"), files, code)


def _load(named: Feature, lab: Lab) -> tuple[Direction, Choice]:
    feature: Direction
    if named.sae is not None:
        assert named.index is not None
        feature = Sae.load(named.sae, named.sae_id, named.layer).feature(named.index)
    elif named.vectors is not None:
        assert named.layer is not None
        feature = _read_vectors(named.vectors, named.layer)
    else:
        assert named.layer is not None
        assert named.index is not None
        feature = lab.dictionaries.load(named.layer).feature(named.index)
    return feature, Choice(feature.name, feature.layer, feature.sha256, "Named by the study.")


def _read_vectors(path: Path, layer: int) -> Direction:
    remedy = (
        "Give a safetensors file with the vectors 'read' and 'write' and, optionally, a 'bias'."
    )
    try:
        tensors = safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise CausalcheckError(f"Cannot read {path}: {first_line(error)}. {remedy}") from error
    bias = tensors.pop("bias", None)
    if tensors.keys() != {"read", "write"} or (bias is not None and bias.numel() != 1):
        raise CausalcheckError(f"{path} holds {sorted(tensors)}. {remedy}")
    offset = 0.0 if bias is None else bias.item()
    return Direction(layer, tensors["read"], tensors["write"], offset, name=path.name)
