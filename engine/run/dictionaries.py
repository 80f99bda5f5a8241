"""A study's SAE for each layer: the published ones that it names, or small trained ones."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from importlib.metadata import version
from itertools import groupby
from typing import Any

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import FeatureId
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.origin import check_made_for, short_name
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.run.paper import Paper, SaeTrainer
from causalcheck.engine.store import Store
from causalcheck.engine.study.schema import CoreStudy


class Dictionaries:
    def __init__(self, study: CoreStudy, store: Store, papers: Sequence[Paper[Any]]) -> None:
        self._study, self._store, self._papers = study, store, papers

    @cached_property
    def trained(self) -> SaeTrainer:
        for trainer in filter(None, (paper.trainer() for paper in self._papers)):
            return trainer
        raise CausalcheckError(
            "A selected claim compares the feature with others, and the study has no SAEs to take "
            "them from. Add [dictionaries], or a rule that trains some."
        )

    def key(self, layer: int) -> str:
        source = self._study.dictionaries and self._study.dictionaries.source(layer)
        return digest(layer, self.content_of(source) if source else self.trained.key)

    def load(self, layer: int) -> Sae:
        """Never kept, so that one SAE is in memory at a time."""
        source = self._study.dictionaries and self._study.dictionaries.source(layer)
        return self.read(source, layer) if source else self.trained.load(layer)

    def read(self, source: SaeSource, layer: int | None) -> Sae:
        sae = Sae.read(source, layer)
        check_made_for(source.label, sae.made_for, self._study.model.names)
        return sae

    def content_of(self, source: SaeSource) -> str:
        """A folder is known by its files' contents, and a release by its name and revision."""
        files = [path for path in source.local_files() if path.is_file()]
        return digest(
            [source.name, source.revision],
            {path.name: self._store.file_digest(path) for path in files},
            # So that what was stored for one model never spares another its check.
            list(map(short_name, self._study.model.names)),
            version("sae-lens"),
            source_digest("features/*.py"),
        )

    def features(self, ids: Iterable[FeatureId]) -> dict[FeatureId, Direction]:
        """Their vectors are stored, so an SAE is loaded only for features that are new."""
        store, features = self._store, dict[FeatureId, Direction]()
        for layer, at_layer in groupby(sorted(set(ids)), key=lambda id_: id_[0]):
            common = digest("dictionary features", self.key(layer))
            keys = {digest(common, index): index for _, index in at_layer}
            stored = store.fill(keys, partial(self._extract, layer), lock=common)
            features |= {(layer, i): Direction.from_bytes(stored[key]) for key, i in keys.items()}
        return features

    def _extract(self, layer: int, indices: dict[str, int]) -> list[dict[str, bytes]]:
        sae = self.load(layer)
        return [{key: sae.feature(index).to_bytes() for key, index in indices.items()}]
