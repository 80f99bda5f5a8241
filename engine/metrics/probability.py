"""How likely the model finds an example's reference. Nothing is generated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

ANSWERS = "never gives the answer", "always gives the answer"


class Scored(Protocol):
    @property
    def log_probability(self) -> float: ...

    @property
    def tokens(self) -> int: ...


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

    def of(self, answers: Mapping[str, Scored]) -> float:
        """The probability of any of the accepted answers, or the log-probability of the best."""
        if self.name != "probability":
            return max(each.log_probability / each.tokens for each in answers.values())
        # "New York City" is counted already in "New York", but "cats" is a token of its own.
        apart = (
            each
            for text, each in answers.items()
            if not any(_goes_on_from(text, each, *other) for other in answers.items())
        )
        return min(100.0, 100 * sum(math.exp(each.log_probability) for each in apart))


def _goes_on_from(text: str, scored: Scored, start: str, of_start: Scored) -> bool:
    is_longer = text.startswith(start) and scored.tokens > of_start.tokens
    return is_longer and scored.log_probability <= of_start.log_probability
