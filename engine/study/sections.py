"""The sections that any study may have. docs/studies.md describes each key."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.errors import suggest
from causalcheck.engine.features.neuronpedia import neuronpedia_source
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.model.edits import At
from causalcheck.engine.sections import FolderOrHub, LayerTemplate, Names, Section
from causalcheck.engine.stats.paired_test import Resampling
from causalcheck.engine.tasks.task import SmallestEffect
from causalcheck.engine.tasks.templates import ColumnTemplate, columns_of

FEATURE_KEYS = [
    ({"sae", "index"}, {"sae_id", "layer"}),
    ({"neuronpedia"}, {"layer"}),
    ({"vectors"}, {"layer"}),
    ({"positive", "negative"}, {"prompt", "layer", "train_sae"}),
    ({"pairs", "answers"}, {"prompt", "layer"}),
    ({"layer", "index"}, set[str]()),
]
"""For each kind of feature, the keys that it needs and those that it may have."""


class Scope(Section):
    settings: Names[str] | None = None
    languages: Names[str] | None = None
    limit: PositiveInt | None = None


class Claims(Section):
    declared: Names[str]
    required: Names[str] | None = None
    """By default, all that are declared."""
    scope: dict[str, Scope] = {}
    """By claim, the settings and rows that it keeps to."""

    @model_validator(mode="after")
    def _required_are_declared(self) -> Self:
        for name in self.required or ():
            if name not in self.declared:
                raise ValueError(
                    f"'{name}' is required but not declared. {suggest(name, self.declared)}"
                )
        return self

    @model_validator(mode="after")
    def _scopes_are_not_misspelt(self) -> Self:
        # A scope may be inherited for a claim that is no longer declared, so only a near miss is.
        for name in self.scope.keys() - set(self.declared):
            if closest := get_close_matches(name, self.declared, n=1, cutoff=0.8):
                raise ValueError(f"no claim '{name}' is declared. Did you mean '{closest[0]}'?")
        return self

    def requires(self, name: str) -> bool:
        return self.required is None or name in self.required


class ModelSection(Section):
    name: Annotated[FolderOrHub, Field(min_length=1)]
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    cache_gb: PositiveFloat | None = None
    recheck: NonNegativeInt | None = None
    accepts_dictionaries_of: Names[str] = []
    """Other models, whose SAEs and transcoders the study means to use on this one."""

    @property
    def names(self) -> list[str]:
        """Its own, and those for which a dictionary may have been made."""
        return [self.name, *self.accepts_dictionaries_of]


class Decoding(Section):
    max_new_tokens: PositiveInt = 128
    repetition_penalty: PositiveFloat = 1.0
    temperature: NonNegativeFloat = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: NonNegativeInt = 0
    samples: Annotated[int, Field(ge=1, le=1000)] = 1

    @model_validator(mode="after")
    def _samples_if_it_says_how(self) -> Self:
        if not self.temperature and (self.top_p < 1 or self.samples > 1):
            raise ValueError("top_p and samples need a temperature above 0")
        return self


class DictionarySection(Section):
    sae: FolderOrHub
    sae_id: LayerTemplate
    path: Path | None = None
    """A copy of the release's repository."""

    def source(self, layer: int) -> SaeSource:
        return SaeSource(self.sae, self.sae_id.format(layer=layer), self.path)


def _neuronpedia_id(text: str) -> str:
    """Also from a page's address, or as Neuronpedia's own `model@source:index`."""
    match = re.search(r"([\w.-]+)[/@]([\w.-]+)[/:](\d+)/?(?:[?#].*)?$", text.strip())
    if not match:
        raise ValueError("write model/source/index, as in gemma-2-2b/10-gemmascope-res-16k/5717")
    return "/".join(match.groups())


class Feature(Section):
    sae: FolderOrHub | None = None
    sae_id: str | None = None
    index: int | None = None
    neuronpedia: Annotated[str, AfterValidator(_neuronpedia_id)] | None = None
    vectors: Path | None = None
    positive: Path | None = None
    negative: Path | None = None
    pairs: Path | None = None
    answers: tuple[ColumnTemplate, ColumnTemplate] | None = None
    prompt: ColumnTemplate | None = None
    train_sae: Training | None = None
    layer: int | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = {key for key, value in self if value is not None}
        if not any(needed <= given <= needed | more for needed, more in FEATURE_KEYS):
            raise ValueError(
                "give either sae and index; or neuronpedia; or vectors; or positive and negative; "
                "or pairs and answers; or the layer and index of a feature in the study's "
                f"dictionaries. It has: {', '.join(sorted(given)) or 'nothing'}"
            )
        if self.positive and self.prompt and set(columns_of(self.prompt)) != {"text"}:
            raise ValueError("its prompt needs a plain {text}, and no other placeholder")
        return self

    @property
    def is_in_dictionaries(self) -> bool:
        return self.index is not None and self.sae is None

    @property
    def has_a_layer(self) -> bool:
        return self.layer is not None or bool(self.sae or self.neuronpedia)

    @property
    def source(self) -> SaeSource | None:
        """The SAE that it names itself."""
        if self.neuronpedia:
            return neuronpedia_source(self.neuronpedia.rpartition("/")[0])
        return SaeSource(self.sae, self.sae_id) if self.sae else None

    @property
    def index_in_sae(self) -> int:
        return int(self.neuronpedia.rpartition("/")[2]) if self.neuronpedia else self.index or 0


class Edits(Section):
    at: At = "every_step"
    amplify: Annotated[float, Field(gt=1)] = 2.0
    ablate: Annotated[float, Field(lt=1)] = 0.0


class Controls(Section):
    draws: Annotated[int, Field(ge=39, le=9999)] = 39
    seed: NonNegativeInt = 0


class Statistics(Resampling):
    smallest_effect: SmallestEffect = SmallestEffect()


class Ambiguity(Section):
    """A point on which a paper's text and its code differ, and the study's key that settles it."""

    point: str
    text: str = ""
    code: str = ""
    key: str


class PublishedSection(Section):
    source: str
    caveat: str = ""
    claims: Names[str] | None = None
    """Those that the paper makes. The study's others are audits of it."""
    ambiguities: list[Ambiguity] = []
    effects: Path | None = None
