"""Features that many known entities have in common, wherever in the prompt."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from causalcheck.engine.entities.case import Case
from causalcheck.engine.features.feature_set import SHAPE, FeatureSet, Indices
from causalcheck.engine.stats.verdicts import Judgement, Table

FEWEST_FEATURES = 10


@dataclass(frozen=True)
class Shared:
    common: Indices
    """Active on enough of the known prompts, as `FeatureSet.unplaced` numbers them."""
    features: Indices
    """Those of them that the unknown twins lack."""

    @classmethod
    def among(cls, cases: Sequence[Case], fewest: float, twin_ratio: float) -> "Shared":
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


def judge_concentration(shared: Shared, layers: Collection[int], level: float) -> Judgement:
    """Judges the claim that those layers hold more of them than of the common features at large."""
    ours, common = layers_of(shared.features), layers_of(shared.common)
    rows = [[str(layer), str(ours[layer]), str(common[layer])] for layer in sorted(common)]
    tables = (Table("Features by layer", ["layer", "shared by known entities", "common"], rows),)
    count, total = ours.total(), common.total()
    if count < FEWEST_FEATURES:
        return Judgement("inconclusive", f"Only {count} features are shared.", tables=tables)
    inside, possible = (sum(each[layer] for layer in layers) for each in (ours, common))
    ways = [comb(possible, k) * comb(total - possible, count - k) for k in range(count + 1)]
    more, fewer = (
        sum(ways[inside:]) / comb(total, count),
        sum(ways[: inside + 1]) / comb(total, count),
    )
    tally = (
        f"Of {count} shared features, {inside / count:.0%} lie in layers {min(layers)} to "
        f"{max(layers)}, against {possible / total:.0%} of all that are as common on known prompts"
    )
    if more < level:
        return Judgement("supported", f"{tally} (p = {more:.2g}).", tables=tables)
    if fewer < level:
        return Judgement("refuted", f"{tally}: significantly fewer.", tables=tables)
    return Judgement("inconclusive", f"{tally} (p = {more:.2g}).", tables=tables)
