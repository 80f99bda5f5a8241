"""ROUGE-L that keeps every script."""

from rapidfuzz.distance import LCSseq

from causalcheck.engine.metrics.metric import Inputs, Metric
from causalcheck.engine.metrics.words import SIGNATURE, words
from causalcheck.engine.stats.units import FAILS, Unit


def _f_measures(inputs: list[Inputs]) -> list[list[float]]:
    """Of the longest common subsequence of words."""
    pairs = ((words(output), words(reference)) for output, reference in inputs)
    return [[2 * LCSseq.similarity(a, b) / max(1, len(a) + len(b)), 1.0] for a, b in pairs]


ROUGE_L = Metric(
    "rouge_l",
    Unit("ROUGE-L", (0, 1), at_lowest=FAILS),
    smallest_effect=0.03,
    signature=f"F-measure, no stemming, {SIGNATURE}",
    statistics=_f_measures,
    is_stored=True,
)
