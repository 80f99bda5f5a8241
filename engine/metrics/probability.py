"""How likely the model finds an example's reference. Nothing is generated."""

import math
from collections.abc import Mapping

from causalcheck.engine.metrics.metric import Likelihood, Metric
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

NEVER, ALWAYS = "never gives the answer", "always gives the answer"


def _of_any(answers: Mapping[str, Likelihood]) -> float:
    # "New York City" is counted already in "New York", but "cats" is a token of its own.
    apart = (
        each
        for text, each in answers.items()
        if not any(_goes_on_from(text, each, *other) for other in answers.items())
    )
    return min(100.0, 100 * sum(math.exp(each.log_probability) for each in apart))


def _goes_on_from(text: str, scored: Likelihood, start: str, of_start: Likelihood) -> bool:
    is_longer = text.startswith(start) and scored.tokens > of_start.tokens
    return is_longer and scored.log_probability <= of_start.log_probability


PROBABILITY = Metric(
    "probability",
    Unit(PERCENTAGE_POINTS, (0, 100), NEVER, ALWAYS, score_in="% likely"),
    smallest_effect=2.0,
    signature="of the whole reference, in percent",
    of_answers=_of_any,
)
LOG_PROBABILITY = Metric(
    "log_probability",
    Unit("nats a token", (None, 0), at_highest=ALWAYS),
    smallest_effect=0.1,
    signature="of the reference, in nats a token",
    of_answers=lambda answers: max(each.log_probability / each.tokens for each in answers.values()),
)
