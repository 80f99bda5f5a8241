"""Micro-F1 on sets of entity names."""

import re
import unicodedata

import numpy as np

from causalcheck.engine.metrics.metric import Inputs, Metric
from causalcheck.engine.metrics.words import SIGNATURE, words
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.units import FAILS, Unit


def _counts(inputs: list[Inputs]) -> list[list[float]]:
    """The names in both sets, and the two sets' sizes together. Types are not compared."""
    sets = ((_names(output), _names(reference)) for output, reference in inputs)
    return [[len(found & gold), len(found) + len(gold)] for found, gold in sets]


def _f1(sums: Array) -> Array:
    return 2 * sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.inf)


def _names(listing: str) -> set[tuple[str, ...]]:
    """The items of a list as models write one, without numbering, labels or asides."""
    text = unicodedata.normalize("NFKC", listing)
    text = re.sub(r"(?m)^\W*\d+[.)]\s|\([^()\n]*\)", " ", text)
    items = (item.rpartition(":")[2] for item in re.split(r"[\n,;、،؛]", text))
    return set(map(words, items)) - {()}


ENTITY_F1 = Metric(
    "entity_f1",
    Unit("F1", (0, 1), at_lowest=FAILS),
    smallest_effect=0.05,
    signature=f"micro, untyped, {SIGNATURE}",
    statistics=_counts,
    score=_f1,
    is_stored=True,
)
