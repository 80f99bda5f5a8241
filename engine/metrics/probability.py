"""How likely the model finds an example's reference. Nothing is generated."""

import math
from dataclasses import dataclass

from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

ANSWERS = "never gives the answer", "always gives the answer"


@dataclass(frozen=True)
class Probability:
    name: str

    @property
    def signature(self) -> str:
        if self.name == "probability":
            return "of the whole reference, in percent"
        return "of the reference, in nats a token"

    @property
    def unit(self) -> Unit:
        if self.name == "probability":
            return Unit(PERCENTAGE_POINTS, (0, 100), *ANSWERS, score_in="% likely")
        return Unit("nats a token", (None, 0), at_highest=ANSWERS[1])

    def of(self, log_probability: float, tokens: int) -> float:
        if self.name == "probability":
            return 100 * math.exp(log_probability)
        return log_probability / tokens
