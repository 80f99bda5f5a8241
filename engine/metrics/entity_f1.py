"""Micro-F1 on sets of entity names."""

import re
import unicodedata

import numpy as np

from causalcheck.engine.metrics.metric import Inputs
from causalcheck.engine.metrics.words import SIGNATURE, words
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.units import FAILS, Unit
from causalcheck.engine.study.examples import Example


class EntityF1:
    """From 0 to 1. Names are compared by their words, and types are not compared."""

    name = "entity_f1"
    unit = Unit("F1", (0, 1), at_lowest=FAILS)
    signature = f"micro, untyped, {SIGNATURE}"

    def inputs(self, output: str, example: Example) -> Inputs:
        return output, example.reference

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """The names in both sets, and the two sets' sizes together."""
        sets = ((_names(output), _names(reference)) for output, reference in inputs)
        return [[len(found & gold), len(found) + len(gold)] for found, gold in sets]

    def score(self, sums: Array) -> Array:
        return 2 * sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.inf)


def _names(listing: str) -> set[tuple[str, ...]]:
    """The items of a list as models write one, without numbering, labels or asides."""
    text = unicodedata.normalize("NFKC", listing)
    text = re.sub(r"(?m)^\W*\d+[.)]\s|\([^()\n]*\)", " ", text)
    items = (item.rpartition(":")[2] for item in re.split(r"[\n,;、،؛]", text))
    return set(map(words, items)) - {()}
