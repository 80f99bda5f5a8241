"""The sections of a study about the translation switch. docs/claims.md describes them."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.sections import Section, Share, SomeNames, Template
from causalcheck.engine.study.schema import CoreStudy
from causalcheck.engine.study.sections import PublishedSection
from causalcheck.engine.tasks.parallel import ParallelTask

StageTwo = Literal["published", "final_layer"]


class DiscoveryRule(Section):
    settings: SomeNames[str]
    layers: SomeNames[NonNegativeInt]
    rows: PositiveInt | None = None
    strip_prompts: bool = False
    active_share: Share = 0.6
    mean_activation: NonNegativeFloat = 10.0
    top: PositiveInt = 50
    top_per: Literal["layer", "model"] = "layer"
    consistency: Share = 0.95
    stage_two: StageTwo = "published"


class Transfer(Section):
    """In how many settings each effect must hold. By default, in all."""

    amplified: PositiveInt | None = None
    ablated: PositiveInt | None = None


class Recurrence(Section):
    mean_effect: NonNegativeFloat = 1.0
    most_features: PositiveInt | None = None


class NonCore(Section):
    most_features: PositiveInt = 20


class DoseResponse(Section):
    low: SomeNames[Annotated[float, Field(lt=1)]] = [0.0, 0.5]
    peak: SomeNames[Annotated[float, Field(gt=1)]] = [2.0, 3.0]
    high: SomeNames[float] = [4.0, 6.0]

    @model_validator(mode="after")
    def _high_is_past_the_peak(self) -> Self:
        if min(self.high) <= max(self.peak):
            raise ValueError(f"the high doses must all be above {max(self.peak):g}, the peak's")
        return self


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
    shipped: Path | None = None
    """An earlier pick. It is used only if the model and all else that decided it are the same."""


class PublishedCounts(PublishedSection):
    discovered: dict[str, NonNegativeInt] = {}
    """By setting, and for `intersection`, how many features passed discovery."""
    tolerance: Share = 0.25
    """The relative difference at which a count is no longer consistent."""


class TranslationStudy(CoreStudy):
    selection: Selection | None = None
    discovery: DiscoveryRule | None = None
    published: PublishedCounts | None = None
    transfer: Transfer = Transfer()
    recurrence: Recurrence = Recurrence()
    non_core: NonCore = NonCore()
    dose_response: DoseResponse = DoseResponse()

    @property
    def has_feature(self) -> bool:
        return super().has_feature or self.selection is not None

    @property
    def has_sae(self) -> bool:
        return super().has_sae or self.selection is not None

    @property
    def picking(self) -> tuple[Path | None, int | None]:
        rule = self.selection
        return (rule.corpus, rule.discovery_rows) if rule else super().picking

    @model_validator(mode="after")
    def _can_pick_and_discover(self) -> Self:
        picks = self.selection.settings if self.selection and not self.feature else []
        for name in [*picks, *(self.discovery.settings if self.discovery else [])]:
            ParallelTask(name, self.task_of.parallel)  # which checks that it has prompts
        if picks and self.claimed and not (self.picking[1] or self.data.discovery_rows):
            raise ValueError("a feature is picked on the discovery split: set data.discovery_rows")
        if "transfer" in self.claims.declared:
            count = len(self.scope_of("transfer")[0])
            fewest = min(count, self.transfer.amplified or count, self.transfer.ablated or count)
            self.statistics.check_reachable(tests=count - fewest + 1)
        return self
