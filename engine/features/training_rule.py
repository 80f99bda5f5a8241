"""How a small SAE or transcoder is trained."""

from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from causalcheck.engine.sections import Section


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
