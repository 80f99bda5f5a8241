"""What a study file may hold. docs/studies.md describes each key."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.errors import suggest
from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.model.edits import At
from causalcheck.engine.sections import (
    LayerTemplate,
    Measure,
    Names,
    Section,
    Setting,
    Share,
    SomeNames,
    TaskTemplate,
    Template,
)
from causalcheck.engine.stats.bootstrap import MOST_RESAMPLES
from causalcheck.engine.study.claim_sections import (
    Controls,
    DiscoveryRule,
    DoseResponse,
    NonCore,
    Recurrence,
    Transfer,
)
from causalcheck.engine.study.entity_sections import EntitySection, TranscoderSection
from causalcheck.engine.study.task_sections import Task, Tasks

FORMAT = 1
CLAIMS_WITH_CONTROLS = {
    "audit",
    "random_ablation",
    "cross_lingual_leakage",
    "entity_ablation",
    "entity_shared",
    "entity_attribution",
}
FEATURE_KEYS = [
    ({"sae", "index"}, {"sae_id", "layer"}),
    ({"neuronpedia"}, {"layer"}),
    ({"vectors", "layer"}, set[str]()),
    ({"positive", "negative", "layer"}, {"prompt"}),
    ({"layer", "index"}, set[str]()),
]
"""For each kind of feature, the keys that it needs and those that it may have."""

QualityMetric = Literal["chrf++", "comet", "rouge_l"]
Resamples = Annotated[int, Field(gt=0, le=MOST_RESAMPLES)]


class Scope(Section):
    settings: Names[str] | None = None
    languages: Names[str] | None = None
    """For claims about entities."""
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
    name: Annotated[str, Field(min_length=1)]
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


class Data(Section):
    path: Path | None = None
    hub: str | None = None
    files: Names[str] = []
    """In the hub repository."""
    discovery_rows: NonNegativeInt = 0
    limit: PositiveInt | None = None
    seed: int = 42
    variants: dict[str, str] = {}


class Prompts(Section):
    templates: dict[str, Annotated[list[Template], Field(min_length=1)]] = {}
    """By prompt language."""
    names: dict[str, dict[str, str]] = {}
    """By prompt language, what it calls each language."""
    per_row: Literal["one", "all"] = "one"
    chat: bool = False


class Decoding(Section):
    max_new_tokens: PositiveInt = 128
    repetition_penalty: PositiveFloat = 1.0


class DictionarySection(Section):
    sae: str
    sae_id: LayerTemplate
    path: Path | None = None
    """A copy of the release's repository."""


def _neuronpedia_id(text: str) -> str:
    """Also from a page's address, or as Neuronpedia's own `model@source:index`."""
    match = re.search(r"([\w.-]+)[/@]([\w.-]+)[/:](\d+)/?(?:[?#].*)?$", text.strip())
    if not match:
        raise ValueError("write model/source/index, as in gemma-2-2b/10-gemmascope-res-16k/5717")
    return "/".join(match.groups())


class Feature(Section):
    sae: str | None = None
    sae_id: str | None = None
    index: int | None = None
    neuronpedia: Annotated[str, AfterValidator(_neuronpedia_id)] | None = None
    vectors: Path | None = None
    positive: Path | None = None
    negative: Path | None = None
    prompt: TaskTemplate | None = None
    layer: int | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = {key for key, value in self if value is not None}
        if not any(needed <= given <= needed | more for needed, more in FEATURE_KEYS):
            raise ValueError(
                "give either sae and index; or neuronpedia; or vectors and layer; or positive, "
                "negative and layer; or the layer and index of a feature in the study's "
                f"dictionaries. It has: {', '.join(sorted(given)) or 'nothing'}"
            )
        return self

    @property
    def is_in_dictionaries(self) -> bool:
        return self.index is not None and self.sae is None

    @property
    def index_in_sae(self) -> int:
        return int(self.neuronpedia.rpartition("/")[2]) if self.neuronpedia else self.index or 0


class Selection(Section):
    corpus: Path | None = None
    discovery_rows: PositiveInt | None = None
    """By default, this and the corpus are those of [data]."""
    settings: SomeNames[str]
    """The first also ranks the candidates."""
    other_tasks: Annotated[list[Template], Field(min_length=1)]
    layers: SomeNames[NonNegativeInt]
    features_per_layer: NonNegativeInt = 1
    sweep_rows: PositiveInt = 64
    training: Training = Training()


class Edits(Section):
    at: At = "every_step"
    amplify: Annotated[float, Field(gt=1)] = 2.0
    ablate: Annotated[float, Field(lt=1)] = 0.0


class Metrics(Section):
    quality: QualityMetric = "chrf++"
    second_quality: QualityMetric = "rouge_l"
    comet: str = "Unbabel/wmt22-comet-da"
    comet_environment: Path | None = None
    language_id: Literal["lingua", "fasttext"] = "lingua"
    fasttext: Path | None = None
    confidence: Share = 0.5
    languages: Names[str] = ["en", "zh", "ja", "ar", "ru", "vi", "fr", "de", "es"]


class SmallestEffect(Section):
    quality: PositiveFloat = 1.0
    second_quality: PositiveFloat = 0.01
    non_translation: PositiveFloat = 5.0
    summarization: PositiveFloat = 0.03
    ner: PositiveFloat = 0.05


class Statistics(Section):
    level: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    test: Literal["studentized", "percentile"] = "studentized"
    """`percentile` sets the paper's test beside the studentized one, which always decides."""
    resamples: Resamples = 10_000
    percentile_resamples: Resamples = 1000
    seed: NonNegativeInt = 42
    smallest_effect: SmallestEffect = SmallestEffect()

    @model_validator(mode="after")
    def _level_is_reachable(self) -> Self:
        self.check_reachable(tests=1)
        if self.test == "percentile" and 1 / (1 + self.percentile_resamples) >= self.level:
            raise ValueError(
                f"{self.percentile_resamples} percentile_resamples can never give "
                f"p < {self.level:g}. Use at least {int(1 / self.level)}"
            )
        return self

    def check_reachable(self, tests: int) -> None:
        """Whether p can get under the level after a correction for that many tests."""
        if tests / (1 + self.resamples) >= self.level:
            corrected = f" after a correction for {tests} tests" if tests > 1 else ""
            raise ValueError(
                f"{self.resamples} resamples can never give p < {self.level:g}{corrected}. "
                f"Use at least {int(tests / self.level)}"
            )


class PublishedSection(Section):
    source: str
    caveat: str = ""
    effects: Path | None = None
    discovered: dict[str, NonNegativeInt] = {}
    """By setting, and for `intersection`, how many features passed discovery."""
    tolerance: Share = 0.25
    """The relative difference at which a count is no longer consistent."""


class Study(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    name: str
    settings: Names[str] = []
    notes: dict[str, str] = {}
    """By setting, a caveat to show beside its verdicts."""
    claims: Claims
    model: ModelSection
    data: Data = Data()
    prompts: Prompts = Prompts()
    decoding: Decoding = Decoding()
    dictionaries: DictionarySection | None = None
    feature: Feature | None = None
    selection: Selection | None = None
    edits: Edits = Edits()
    metrics: Metrics = Metrics()
    statistics: Statistics = Statistics()
    published: PublishedSection | None = None
    discovery: DiscoveryRule | None = None
    transfer: Transfer = Transfer()
    recurrence: Recurrence = Recurrence()
    non_core: NonCore = NonCore()
    dose_response: DoseResponse = DoseResponse()
    controls: Controls = Controls()
    tasks: Tasks = Tasks()
    entities: EntitySection | None = None
    transcoders: TranscoderSection | None = None

    @property
    def task_settings(self) -> dict[str, Task]:
        """Summarization and NER, named by task and language, as in `ner_ja`."""
        tasks = {kind: task for kind, task in self.tasks if isinstance(task, Task)}
        return {f"{kind}_{code}": task for kind, task in tasks.items() for code in task.languages}

    @property
    def claimed(self) -> list[str]:
        """Where the feature should have an effect: the settings, and tasks that expect one."""
        return [*self.settings, *(name for name, task in self.tasks.own.items() if task.expect)]

    @property
    def other_tasks(self) -> list[str]:
        """Where it should have none."""
        return [*self.task_settings, *(n for n, task in self.tasks.own.items() if not task.expect)]

    @property
    def has_sae(self) -> bool:
        """Whether there are other features to match the study's with."""
        named = self.feature
        return bool(
            self.dictionaries or self.selection or (named and (named.sae or named.neuronpedia))
        )

    def generates(self, setting: str) -> bool:
        """False where given answers are scored."""
        task = self.tasks.own.get(setting)
        return task is None or task.generates

    def users_of_the_metric(self, task: str) -> str:
        """Names a function's file by the tasks that use it, since hosts keep it in other places."""
        files = {name: each.metric.rpartition(":")[0] for name, each in self.tasks.own.items()}
        return ", ".join(name for name, file in files.items() if file == files[task])

    def measures_of(self, setting: str) -> list[Measure]:
        if setting in self.tasks.own:
            return ["task_score", "quality"]
        if setting in self.task_settings:
            return ["task_score"]
        return ["quality", "second_quality", "non_translation"]

    def scope_of(self, claim: str) -> tuple[list[str], int | None]:
        """The study's settings that a claim runs on, and its limit on rows."""
        scope = self.claims.scope.get(claim, Scope())
        kept = self.claimed if scope.settings is None else scope.settings
        return [name for name in self.claimed if name in kept], scope.limit

    def languages_of(self, claim: str) -> list[str]:
        """The study's languages that a claim about entities runs in."""
        kept = self.claims.scope.get(claim, Scope()).languages
        languages = self.entities.languages if self.entities else []
        return [code for code in languages if kept is None or code in kept]

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not (self.claimed or self.entities):
            raise ValueError(
                "'settings' is missing. Add it, or a task with `expect`, or [entities]"
            )
        for scope in self.claims.scope.values():
            for name in set(scope.settings or ()) - self.tasks.own.keys():
                Setting.parse(name)
        if self.settings and not (self.data.path or (self.data.hub and self.data.files)):
            raise ValueError(
                "in [data], give the corpus as path, or a repository as hub with its files"
            )
        if self.entities and not self.transcoders:
            raise ValueError("[entities] needs [transcoders]")
        return self

    @model_validator(mode="after")
    def _has_a_feature(self) -> Self:
        if not self.claimed:
            return self
        if self.feature is not None:
            if self.feature.is_in_dictionaries and not (self.dictionaries or self.selection):
                raise ValueError("feature.layer and feature.index need [dictionaries]")
            return self
        if self.selection is None:
            raise ValueError("name a [feature], or give a [selection] rule that picks one")
        if not (self.selection.discovery_rows or self.data.discovery_rows):
            raise ValueError("a feature is picked on the discovery split: set data.discovery_rows")
        return self

    @model_validator(mode="after")
    def _settings_have_prompts(self) -> Self:
        selecting = self.selection.settings if self.selection and not self.feature else []
        discovering = self.discovery.settings if self.discovery else []
        for name in [*self.settings, *selecting, *discovering]:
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

    @model_validator(mode="after")
    def _claims_can_reach_the_level(self) -> Self:
        declared, level = self.claims.declared, self.statistics.level
        if CLAIMS_WITH_CONTROLS.intersection(declared) and 1 / (1 + self.controls.draws) >= level:
            raise ValueError(
                f"{self.controls.draws} control draws can never give p < {level:g}. "
                f"Set controls.draws to at least {int(1 / level)}"
            )
        if "transfer" in declared:
            count = len(self.scope_of("transfer")[0])
            fewest = min(count, self.transfer.amplified or count, self.transfer.ablated or count)
            self.statistics.check_reachable(tests=count - fewest + 1)
        return self
