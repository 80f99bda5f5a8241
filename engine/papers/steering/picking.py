"""The one rule by which a vector, and each of its controls, gets a layer and a strength."""

from collections.abc import Callable, Sequence

import numpy as np

from causalcheck.engine.stats.bootstrap import Array

Costs = Callable[[Sequence[tuple[int, int]]], Sequence[float]]
"""From pairs of a vector and a cell to their losses of fluency."""


def pick_cells(gains: Array, costs: Costs, limit: float) -> list[int]:
    """For each vector, its best cell within the limit, or else the cell that costs least.

    `gains` is [vectors, cells]. A cell's cost is asked for only once the better ones have failed.
    """
    order, picks = np.argsort(-gains, axis=1, kind="stable"), dict[int, int]()
    seen = np.full(gains.shape, np.inf)
    for rank in range(gains.shape[1]):
        trying = [
            (vector, int(cells[rank])) for vector, cells in enumerate(order) if vector not in picks
        ]
        for (vector, cell), cost in zip(trying, costs(trying) if trying else (), strict=True):
            seen[vector, cell] = cost
            if cost <= limit:
                picks[vector] = cell
    return [picks.get(vector, int(seen[vector].argmin())) for vector in range(len(gains))]
