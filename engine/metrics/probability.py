"""How likely the model finds an example's reference. Nothing is generated."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Probability:
    name: str

    @property
    def signature(self) -> str:
        if self.name == "probability":
            return "of the whole reference, in percent"
        return "of the reference, in nats a token"

    def of(self, log_probability: float, tokens: int) -> float:
        if self.name == "probability":
            return 100 * math.exp(log_probability)
        return log_probability / tokens
