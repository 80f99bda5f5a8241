"""ROUGE-L that keeps every script."""

from rapidfuzz.distance import LCSseq

from causalcheck.engine.metrics.metric import Inputs
from causalcheck.engine.metrics.words import SIGNATURE, words
from causalcheck.engine.stats.bootstrap import Array, mean
from causalcheck.engine.stats.units import FAILS, Unit
from causalcheck.engine.study.examples import Example


class RougeL:
    """The mean F-measure of the longest common subsequence of words, from 0 to 1."""

    name = "rouge_l"
    unit = Unit("ROUGE-L", (0, 1), at_lowest=FAILS)
    signature = f"F-measure, no stemming, {SIGNATURE}"

    def inputs(self, output: str, example: Example) -> Inputs:
        return output, example.reference

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        pairs = ((words(output), words(reference)) for output, reference in inputs)
        return [[2 * LCSseq.similarity(a, b) / max(1, len(a) + len(b)), 1.0] for a, b in pairs]

    def score(self, sums: Array) -> Array:
        return mean(sums)
