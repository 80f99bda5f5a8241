"""Getting a study's feature once, and keeping its vectors in the store."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.lab.choice import Choice
from causalcheck.engine.lab.runner import Runner
from causalcheck.engine.lab.selection import Selector
from causalcheck.engine.store import Store
from causalcheck.engine.study.schema import Feature

CHOICE = TypeAdapter(Choice)


class FeatureSource:
    def __init__(self, runner: Runner) -> None:
        self._store = runner.store
        self._make: Callable[[], tuple[Direction, Choice]]
        self.seen: set[tuple[str, str]] = set()
        """The id and text of the sentences on which the feature is picked."""
        if named := runner.study.feature:
            self._make, key = lambda: _load(named), _content(named, runner.store)
        else:
            selector = Selector(runner)
            self._make, key, self.seen = selector.select, selector.key, selector.seen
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


def _content(named: Feature, store: Store) -> str:
    paths = (
        [named.vectors] if named.vectors else Path(named.sae or "", named.sae_id or "").glob("*")
    )
    return digest(
        named.model_dump(mode="json"),
        {path.name: store.file_digest(path) for path in paths if path.is_file()},
        named.sae and version("sae-lens"),
        source_digest("features/*.py", "lab/feature.py"),
    )


def _load(named: Feature) -> tuple[Direction, Choice]:
    if named.sae is not None and named.index is not None:
        feature: Direction = Sae.load(named.sae, named.sae_id, named.layer).feature(named.index)
    else:
        assert named.vectors is not None
        assert named.layer is not None
        feature = _read_vectors(named.vectors, named.layer)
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
