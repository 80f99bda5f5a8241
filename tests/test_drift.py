"""How often `causalcheck compare` alarms, on 16 effects of 6 points and 192 rows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from causalcheck.reports.drift import Influences, drifts

from findings import finding_of, series

EFFECTS, ROWS, REDRAWN = 16, 192, 0.1
SHAPE = finding_of(np.zeros(ROWS), np.ones(ROWS))


def scores(rng):
    """Each row's baseline and change: [effects, 2, rows]."""
    return rng.normal([[50], [6]], 15, (EFFECTS, 2, ROWS))


def run_of(scores):
    table, effects = {}, []
    for number, (baseline, change) in enumerate(scores):
        names = f"{number} before", f"{number} after"
        table |= dict(zip(names, [series(baseline), series(baseline + change)], strict=True))
        evidence = replace(SHAPE.evidence, baseline=names[0], treated=names[1])
        means = {"baseline": baseline.mean(), "estimate": change.mean()}
        effects.append(replace(SHAPE, setting=str(number), evidence=evidence, **means))
    return effects, Influences(SimpleNamespace(series=table.get))


@pytest.mark.parametrize(
    ("shift", "fewest", "most"),
    [((0, 0), 0, 0.05), ((0, -2), 0.75, 1), ((-25, 0), 1, 1)],
    ids=["nothing changes", "an effect loses a third", "both arms fall"],
)
def test_alarms(request, shift, fewest, most):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(2000 if request.config.getoption("full_calibration") else 300):
        old = scores(rng)
        # From one run to the next, rounding gives a tenth of the rows another output.
        new = np.where(rng.random((EFFECTS, 1, ROWS)) < REDRAWN, scores(rng), old)
        new[0] += np.array(shift)[:, None]
        (before, first), (after, second) = run_of(old), run_of(new)
        alarms.append(bool(drifts(list(zip(before, after, strict=True)), first, second)))
    print(f"\n{request.node.name}: {np.mean(alarms):.1%}")
    assert fewest <= np.mean(alarms) <= most
