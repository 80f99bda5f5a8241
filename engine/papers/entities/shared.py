"""Features that many known entities have in common, wherever in the prompt."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import comb

import numpy as np

from causalcheck.engine.features.feature_set import SHAPE, FeatureSet, Indices
from causalcheck.engine.papers.entities.case import Case
from causalcheck.engine.stats.effect import FEWEST_CLUSTERS
from causalcheck.engine.stats.judgement import Judgement, Table, decide
from causalcheck.engine.stats.units import p_value


@dataclass(frozen=True)
class Shared:
    common: Indices
    """Active on enough of the known prompts, as `FeatureSet.unplaced` numbers them."""
    features: Indices
    """Those of them that the unknown twins lack."""

    @classmethod
    def among(cls, cases: Sequence[Case], fewest: float, twin_ratio: float) -> Shared:
        """On at least `fewest` known prompts, and at most `twin_ratio` times as many twins."""
        known, unknown = (
            Counter(key for each in sets for key in np.unique(each.unplaced).tolist())
            for sets in ([c.known.active for c in cases], [c.unknown.active for c in cases])
        )
        common = sorted(key for key, count in known.items() if count >= fewest)
        features = [key for key in common if unknown[key] <= twin_ratio * known[key]]
        return cls(np.array(common, int), np.array(features, int))

    def within(self, active: FeatureSet) -> FeatureSet:
        return active[np.isin(active.unplaced, self.features)]


def layers_of(unplaced: Indices) -> Counter[int]:
    return Counter((unplaced // (SHAPE[1] * SHAPE[2])).tolist())


def judge_concentration(
    shared: Shared, layers: Collection[int], smallest_effect: float, level: float
) -> Judgement:
    """Judges the claim that those layers hold more of them than of the common features at large.

    `smallest_effect` is the least excess that matters, in percentage points.
    """
    ours, common = layers_of(shared.features), layers_of(shared.common)
    rows = [[str(layer), str(ours[layer]), str(common[layer])] for layer in sorted(common)]
    tables = (Table("Features by layer", ["layer", "shared by known entities", "common"], rows),)
    count, total = ours.total(), common.total()
    if count < FEWEST_CLUSTERS:
        reason = f"A verdict needs {FEWEST_CLUSTERS} shared features, and there are {count}."
        return Judgement("inconclusive", reason, tables=tables)
    inside, possible = (sum(each[layer] for layer in layers) for each in (ours, common))
    tally = (
        f"Of {count} shared features, {inside / count:.0%} lie in the named layers, "
        f"against {possible / total:.0%} of all that are as common on known prompts."
    )
    excess = f"An excess of {smallest_effect:g} percentage points"
    if (wanted := Fraction(possible, total) + Fraction(smallest_effect) / 100) > 1:
        return Judgement("inconclusive", f"{tally} {excess} has no room.", tables=tables)
    ways = (comb(possible, k) * comb(total - possible, count - k) for k in range(inside, count + 1))
    p = sum(ways) / comb(total, count)
    found = decide(p, _at_most(inside, count, wanted), level)
    reasons = {
        "supported": f"The excess is significant ({p_value(p)}).",
        "refuted": f"{excess}, the smallest of interest, is ruled out.",
        "inconclusive": f"{excess} is neither shown ({p_value(p)}) nor ruled out.",
    }
    return found.because(tally, reasons[found.verdict], tables=tables)


def _at_most(hits: int, tries: int, chance: Fraction) -> float:
    """The binomial tail, in integers, since thousands of features would overflow a float."""
    hit, whole = chance.limit_denominator(10**6).as_integer_ratio()
    ways = sum(comb(tries, k) * hit**k * (whole - hit) ** (tries - k) for k in range(hits + 1))
    return float(ways / whole**tries)
