"""How likely the model finds an example's answers. Nothing is generated."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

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


def _right_less_wrong(answers: Mapping[str, Likelihood]) -> float:
    right, wrong = (100 * math.exp(each.log_probability) for each in answers.values())
    return right - wrong


def _among_the_choices(answers: Mapping[str, Likelihood]) -> float:
    logs = np.array([each.log_probability for each in answers.values()])
    return 100 * math.exp(logs[0] - np.logaddexp.reduce(logs))


def _is_picked(answers: Mapping[str, Likelihood]) -> float:
    right, *others = (each.log_probability for each in answers.values())
    return 100.0 * (right > max(others))


PROBABILITY = Metric(
    "probability",
    Unit(
        PERCENTAGE_POINTS, (0, 100), NEVER, ALWAYS, score_in="% likely", of="answer's probability"
    ),
    smallest_effect=2.0,
    signature="of the whole reference, in percent",
    reads="answers",
    of_answers=_of_any,
)
LOG_PROBABILITY = Metric(
    "log_probability",
    Unit("nats a token", (None, 0), at_highest=ALWAYS, of="log-probability"),
    smallest_effect=0.1,
    signature="of the reference, in nats a token",
    reads="answers",
    of_answers=lambda answers: max(each.log_probability / each.tokens for each in answers.values()),
)
PROBABILITY_DIFFERENCE = Metric(
    "probability_difference",
    Unit(PERCENTAGE_POINTS, (-100, 100), of="probability difference"),
    smallest_effect=2.0,
    signature="P(right) - P(wrong), of whole answers, in percent",
    reads="answers",
    of_answers=_right_less_wrong,
    choices=range(2, 3),
)
LOGIT_DIFFERENCE = Metric(
    "logit_difference",
    Unit("nats", of="logit difference"),
    smallest_effect=0.2,
    signature="log P(right) - log P(wrong), of whole answers",
    reads="difference",
    choices=range(2, 3),
)
KL_DIVERGENCE = Metric(
    "kl_divergence",
    Unit("nats", (0, None), of="KL divergence"),
    smallest_effect=0.05,
    signature="KL(unedited || edited), of the next token or a token of the reference on average",
    reads="divergence",
)
MULTIPLE_CHOICE = Metric(
    "multiple_choice",
    Unit(
        PERCENTAGE_POINTS, (0, 100), NEVER, ALWAYS, score_in="% likely", of="answer's probability"
    ),
    smallest_effect=2.0,
    signature="the first answer's probability among the choices, in percent",
    reads="answers",
    of_answers=_among_the_choices,
    choices=range(2, 27),
)
CHOICE_ACCURACY = replace(
    MULTIPLE_CHOICE,
    name="choice_accuracy",
    smallest_effect=5.0,
    signature="whether the first answer is the likeliest choice, in percent",
    of_answers=_is_picked,
)
OF_ANSWERS = (
    *(PROBABILITY, LOG_PROBABILITY, PROBABILITY_DIFFERENCE, LOGIT_DIFFERENCE, KL_DIVERGENCE),
    *(MULTIPLE_CHOICE, CHOICE_ACCURACY),
)
