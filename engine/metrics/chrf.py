"""Corpus-level chrF++."""

import numpy as np
import sacrebleu

from causalcheck.engine.metrics.metric import Inputs, Metric
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.units import FAILS, Unit


class ChrF:
    """sacrebleu counts the n-grams. The score is computed here, for all resamples at once."""

    def __init__(self) -> None:
        self._chrf = sacrebleu.CHRF(word_order=2)

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """For each (output, reference), the output, reference and matched counts of 8 orders."""
        outputs, references = zip(*inputs, strict=True)
        return list(self._chrf._extract_corpus_statistics(outputs, [references]))

    def score(self, sums: Array) -> Array:
        output, reference, matched = sums[..., 0::3], sums[..., 1::3], sums[..., 2::3]
        orders = ((output > 0) & (reference > 0)).sum(-1, dtype=float)
        precision = _ratio(_ratio(matched, output).sum(-1), orders)
        recall = _ratio(_ratio(matched, reference).sum(-1), orders)
        weight = self._chrf.beta**2
        return _ratio(100 * (1 + weight) * precision * recall, weight * precision + recall)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)


CHRF = Metric(
    "chrf++",
    Unit("chrF++ points", (0, 100), at_lowest=FAILS, score_in=" chrF++"),
    smallest_effect=1.0,
    signature=f"sacrebleu {sacrebleu.__version__}, nc:6|nw:2|space:no|case:mixed|eff:yes",
    statistics=ChrF().statistics,
    score=ChrF().score,
    is_stored=True,
)
