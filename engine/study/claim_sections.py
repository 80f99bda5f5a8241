"""The sections of a study that belong to single claims. docs/claims.md describes them."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from causalcheck.engine.sections import Section, Share, SomeNames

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


class Controls(Section):
    draws: Annotated[int, Field(ge=39, le=9999)] = 39
    seed: NonNegativeInt = 0
