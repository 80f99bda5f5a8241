"""What a study file may hold. docs/studies.md describes each key."""

import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.errors import suggest
from causalcheck.engine.features.edits import At
from causalcheck.engine.stats.bootstrap import MOST_RESAMPLES

FORMAT = 1
PLACEHOLDERS = ("text", "source", "target")


class Setting(NamedTuple):
    source: str
    target: str
    prompt: str

    @classmethod
    def parse(cls, name: str) -> Self:
        match = re.fullmatch("([a-z]{2,3})2([a-z]{2,3})_([a-z]{2,3})", name)
        if not match or match[1] == match[2]:
            raise ValueError(
                f"'{name}' is not a setting. Write source2target_prompt with two different "
                "languages, as in zh2ja_en"
            )
        return cls(*match.groups())


def _listed(value: object) -> object:
    """Lets `a,b` stand for a list, as people type it on a command line."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _checked_template(template: str) -> str:
    parts = list(Formatter().parse(template))
    used = {name for _, name, _, _ in parts if name is not None}
    if unknown := used - set(PLACEHOLDERS):
        raise ValueError(
            f"unknown placeholder {{{min(unknown)}}}. {suggest(min(unknown), PLACEHOLDERS)}"
        )
    if "text" not in used or any(style or conversion for _, _, style, conversion in parts):
        raise ValueError("a template needs a plain {text}, where the sentence goes")
    return template


T = TypeVar("T")
Names = Annotated[list[T], BeforeValidator(_listed), AfterValidator(lambda v: [*dict.fromkeys(v)])]
Template = Annotated[str, AfterValidator(_checked_template)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Claims(Section):
    declared: Names[str]
    required: Names[str] | None = None
    """By default, all that are declared."""

    @model_validator(mode="after")
    def _required_are_declared(self) -> Self:
        for name in self.required or ():
            if name not in self.declared:
                raise ValueError(
                    f"'{name}' is required but not declared. {suggest(name, self.declared)}"
                )
        return self

    def requires(self, name: str) -> bool:
        return self.required is None or name in self.required


class ModelSection(Section):
    name: Annotated[str, Field(min_length=1)]
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    cache_gb: PositiveFloat | None = None


class Data(Section):
    path: Path
    discovery_rows: NonNegativeInt = 0
    limit: PositiveInt | None = None
    seed: int = 42
    variants: dict[str, str] = {}


class Prompts(Section):
    templates: dict[str, Annotated[list[Template], Field(min_length=1)]]
    """By prompt language."""
    names: dict[str, dict[str, str]]
    """By prompt language, what it calls each language."""
    per_row: Literal["one", "all"] = "one"
    chat: bool = False


class Decoding(Section):
    max_new_tokens: PositiveInt = 128
    repetition_penalty: PositiveFloat = 1.0


class Feature(Section):
    sae: str | None = None
    sae_id: str | None = None
    index: int | None = None
    vectors: Path | None = None
    layer: int | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        from_sae = None not in (self.sae, self.index) and self.vectors is None
        of_sae = (self.sae, self.sae_id, self.index)
        from_file = None not in (self.vectors, self.layer) and of_sae == (None, None, None)
        if not (from_sae or from_file):
            raise ValueError("give either sae and index, or vectors and layer")
        return self


class Training(Section):
    features: PositiveInt = 1024
    k: PositiveInt = 16
    samples: PositiveInt = 50_000
    batch: PositiveInt = 256
    learning_rate: PositiveFloat = 2e-3
    seed: int = 0

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.k > self.features:
            raise ValueError(f"k is {self.k}, so there must be at least that many features")
        return self


class Selection(Section):
    corpus: Path | None = None
    discovery_rows: PositiveInt | None = None
    """By default, this and the corpus are those of [data]."""
    settings: Annotated[Names[str], Field(min_length=1)]
    """The first also ranks the candidates."""
    other_tasks: Annotated[list[Template], Field(min_length=1)]
    layers: Annotated[Names[NonNegativeInt], Field(min_length=1)]
    features_per_layer: NonNegativeInt = 1
    sweep_rows: PositiveInt = 64
    training: Training = Training()


class Edits(Section):
    at: At = "every_step"
    amplify: Annotated[float, Field(gt=1)] = 2.0
    ablate: Annotated[float, Field(lt=1)] = 0.0


class Metrics(Section):
    quality: Literal["chrf++"] = "chrf++"
    language_id: Literal["lingua"] = "lingua"
    languages: Names[str] = ["en", "zh", "ja", "ar", "ru", "vi", "fr", "de", "es"]


class SmallestEffect(Section):
    quality: PositiveFloat = 1.0
    non_translation: PositiveFloat = 5.0


class Statistics(Section):
    level: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    resamples: Annotated[int, Field(gt=0, le=MOST_RESAMPLES)] = 10_000
    seed: NonNegativeInt = 42
    smallest_effect: SmallestEffect = SmallestEffect()

    @model_validator(mode="after")
    def _level_is_reachable(self) -> Self:
        if 1 / (1 + self.resamples) >= self.level:
            raise ValueError(
                f"{self.resamples} resamples can never give p < {self.level:g}. "
                f"Use at least {int(1 / self.level)}"
            )
        return self


class Study(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    name: str
    settings: Annotated[Names[str], Field(min_length=1)]
    notes: dict[str, str] = {}
    """By setting, a caveat to show beside its verdicts."""
    claims: Claims
    model: ModelSection
    data: Data
    prompts: Prompts
    decoding: Decoding = Decoding()
    feature: Feature | None = None
    selection: Selection | None = None
    edits: Edits = Edits()
    metrics: Metrics = Metrics()
    statistics: Statistics = Statistics()

    @model_validator(mode="after")
    def _has_a_feature(self) -> Self:
        if self.feature is not None:
            return self
        if self.selection is None:
            raise ValueError("name a [feature], or give a [selection] rule that picks one")
        if not (self.selection.discovery_rows or self.data.discovery_rows):
            raise ValueError("a feature is picked on the discovery split: set data.discovery_rows")
        return self

    @model_validator(mode="after")
    def _settings_have_prompts(self) -> Self:
        selecting = self.selection.settings if self.selection and not self.feature else []
        for name in [*self.settings, *selecting]:
            source, target, prompt = Setting.parse(name)
            if prompt not in self.prompts.templates:
                raise ValueError(
                    f"the setting '{name}' needs prompts.templates.{prompt}. Add them, or use a "
                    f"prompt language that has some: {', '.join(self.prompts.templates)}"
                )
            names = self.prompts.names.get(prompt, {})
            if missing := [language for language in (source, target) if language not in names]:
                raise ValueError(
                    f"the setting '{name}' needs prompts.names.{prompt}.{missing[0]}. Add it, or "
                    f"use a language that has a name: {', '.join(names)}"
                )
        return self
