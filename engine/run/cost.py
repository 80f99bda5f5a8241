"""From a count of tokens to seconds and bytes. Every assumption of --claims-plan is named here."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import TYPE_CHECKING

from causalcheck.engine.sizes import FP32, Dimensions

if TYPE_CHECKING:
    from causalcheck.engine.run.speed import Speed

EFFICIENCY = 0.6
"""The share of the model's time that goes into matrix products, at the measured speed."""
OUTPUT_LENGTH = 0.8
"""An output's length, as a share of the most that is allowed."""
UNSHARED = 0.6
"""The share of an edited arm's work that no other arm does for it. Layers below the edit are
shared, and so is an output for as long as it agrees with another."""
TRAINING_EFFICIENCY = 0.4
"""The same for training a small dictionary, which also sorts activations and updates weights."""
SECONDS_A_RESULT = 0.0005
"""Building one request, hashing it, storing its result and scoring that."""
START_SECONDS = 8.0
"""Imports, statistics and the report."""
LOADED_A_SECOND = 0.5e9
"""Bytes of weights that are read, hashed and converted."""
BASE_BYTES = 0.8e9
"""Python, its libraries and a step's working tensors."""
UNSEEN_PROMPT_TOKENS = 70
"""For data that is not downloaded yet: a paragraph of WMT24++ in a template."""
BYTES_A_TOKEN = 3.5
"""Of UTF-8, while the tokenizer is not downloaded yet."""
FEWEST_ROWS = 64
"""A GPU needs room for this many outputs at once to be of use."""


@dataclass(frozen=True)
class Effort:
    tokens: float = 0
    """Passes of one token through all the layers."""
    predictions: float = 0
    """Passes through the output layer."""
    generated: float = 0
    """Those of the tokens that come one after another, each step reading all the weights."""
    cached: float = 0
    """The tokens whose keys and values would be held, if all ran at once."""
    results: float = 0
    fp32_operations: float = 0
    """Of models that score outputs."""
    host_operations: float = 0
    """Of dictionaries, which are trained and searched on the CPU."""

    def __add__(self, other: Effort) -> Effort:
        return Effort(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class Chore:
    """One line of the plan."""

    what: str
    effort: Effort = Effort()
    is_stored: bool = False
    held_bytes: float = 0
    """Of host memory, besides the model."""


def reading(prompts: float, length: float) -> Effort:
    return Effort(tokens=prompts * length, cached=prompts * length)


def generating(outputs: float, longest: int, is_edited: bool = True) -> Effort:
    """Without the prompts."""
    tokens = outputs * longest * OUTPUT_LENGTH * (UNSHARED if is_edited else 1)
    return Effort(tokens, tokens, tokens, cached=outputs * longest, results=outputs)


def scoring(results: float, tokens: float, predictions: float, is_edited: bool = True) -> Effort:
    """Each result runs `tokens`, of which `predictions` need the whole vocabulary."""
    run = results * tokens * (UNSHARED if is_edited else 1)
    return Effort(run, results * predictions, cached=results * tokens, results=results)


def training(dictionaries: int, features: int, samples: int, width: int) -> Effort:
    """An encoder and a decoder, forward and backward."""
    operations = dictionaries * samples * 3 * 2 * 2 * features * width
    return Effort(host_operations=operations / TRAINING_EFFICIENCY)


def seconds(effort: Effort, model: Dimensions, speed: Speed, cache_tokens: float) -> float:
    products = 2 * (effort.tokens * model.layer_weights + effort.predictions * model.output_weights)
    # The cache bounds the batch, and however small that is, each step reads every weight.
    rows = max(1, effort.results * min(1, cache_tokens / max(1, effort.cached)))
    read = effort.generated / rows * (model.layer_weights + model.output_weights)
    in_the_model = products / speed.operations + read / speed.weights
    return (
        (in_the_model + effort.fp32_operations / speed.fp32_operations) / EFFICIENCY
        + effort.host_operations / speed.host_operations
        + effort.results * SECONDS_A_RESULT
    )


def states_bytes(tokens: float, layers: int, model: Dimensions) -> float:
    return tokens * layers * model.width * FP32


def guessed_tokens(texts: Sequence[str]) -> float:
    return max(1, fmean(len(text.encode()) for text in texts) / BYTES_A_TOKEN)
