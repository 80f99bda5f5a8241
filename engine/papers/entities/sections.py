"""The sections of a study about entities. docs/entities.md describes them."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.features.transcoder_source import TranscoderSource
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.sections import FolderOrHub, Names, Section, Share, SomeNames
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit
from causalcheck.engine.study.schema import CoreStudy
from causalcheck.engine.study.sections import Scope

IDENTIFIED = "en ar fr de es pt it nl pl ro ru zh ja ko tr id vi hi he"
UNITS = {
    "answer": Unit("nats", (None, 0), of="answer's log-probability"),
    "answer_percent": Unit(PERCENTAGE_POINTS, (0, 100), of="answer's probability"),
    "leaked": Unit(PERCENTAGE_POINTS, (0, 100), of="leaked probability"),
    "features": Unit("features", of="count"),
    "features_per_token": Unit("features a token", of="count"),
    "working_doses": Unit("doses", of="working range"),
    "inhibitory_edges": Unit("edges", of="count of inhibitory edges"),
    "inhibitory_share": Unit(PERCENTAGE_POINTS, of="inhibitory share"),
    "greatest_weight": Unit("natural log units", of="greatest weight"),
    "correlation": Unit("in Pearson's r", of="correlation"),
}


class TranscoderSection(Section):
    source: FolderOrHub | None = None
    ids: Names[str] = []
    path: Path | None = None
    layers: Names[NonNegativeInt] = []
    """Without a source, small transcoders are trained for these."""
    corpus: Path | None = None
    corpus_rows: PositiveInt | None = None
    training: Training = Training()

    @property
    def published(self) -> TranscoderSource | None:
        return TranscoderSource(self.source, tuple(self.ids), self.path) if self.source else None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.source or self.layers):
            raise ValueError("give the transcoders' source, or the layers to train some for")
        if self.path and not self.ids:
            raise ValueError("path is for a release with ids. Give any other folder as source")
        return self


class EntityEffects(Section):
    answer: PositiveFloat = 0.2
    answer_percent: PositiveFloat = 5.0
    leaked: PositiveFloat = 1.0
    features_per_token: PositiveFloat = 5.0
    features: PositiveFloat = 50.0
    working_doses: PositiveFloat = 0.5
    shared_layers: PositiveFloat = 5.0
    inhibitory_edges: PositiveFloat = 50_000.0
    inhibitory_share: PositiveFloat = 0.1
    greatest_weight: PositiveFloat = 0.05
    correlation: PositiveFloat = 0.2


class EntitySource(Section):
    pairs: Path
    values: Path
    shared_among: Names[str] = []


class EntitySection(Section):
    pairs: Path
    languages: SomeNames[str]
    """The others are compared with the first."""
    discovery_pairs: NonNegativeInt = 0
    limit: PositiveInt | None = None
    seed: NonNegativeInt = 42
    prefix: str = ""
    knows: Share = 0.05
    frozen: bool = True
    dose: PositiveFloat = 2.0
    steers: SomeNames[PositiveFloat] = [1.0, 2.0]
    leaks: SomeNames[PositiveFloat] = [3.0, 5.0, 10.0]
    destroys: SomeNames[PositiveFloat] = [5.0, 10.0]
    control_dose: PositiveFloat = 5.0
    position_dose: PositiveFloat = 5.0
    collapse_kl: PositiveFloat = 3.0
    collapse_entropy: PositiveFloat = 2.0
    shared_in: Share = 0.25
    shared_layers: SomeNames[NonNegativeInt] = [4, 5, 6, 7, 8, 9, 10]
    top_features: PositiveInt = 32
    predicted_features: Annotated[int, Field(ge=3)] = 16
    identify: Names[str] = IDENTIFIED.split()
    graphs: dict[str, Path] = {}
    smallest_effect: EntityEffects = EntityEffects()
    source: EntitySource | None = None

    @property
    def doses(self) -> list[float]:
        return sorted({self.dose, *self.steers, *self.leaks, *self.destroys})


class EntityStudy(CoreStudy):
    entities: EntitySection | None = None
    transcoders: TranscoderSection | None = None

    @property
    def seeds(self) -> dict[str, int]:
        return super().seeds | ({"entities": self.entities.seed} if self.entities else {})

    @property
    def readings(self) -> dict[str, Metric]:
        if (rules := self.entities) is None:
            return super().readings
        signature = f"attention {'frozen' if rules.frozen else 'live'}"
        return super().readings | {
            name: Metric(name, unit, getattr(rules.smallest_effect, name), signature)
            for name, unit in UNITS.items()
        }

    def languages_of(self, claim: str) -> list[str]:
        """The study's languages that a claim about entities runs in."""
        kept = self.claims.scope.get(claim, Scope()).languages
        languages = self.entities.languages if self.entities else []
        return [code for code in languages if kept is None or code in kept]

    @model_validator(mode="after")
    def _has_transcoders(self) -> Self:
        if self.entities and not self.transcoders:
            raise ValueError("[entities] needs [transcoders]")
        return self
