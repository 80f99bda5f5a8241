"""How often the verdict on one effect errs.

`pytest tests/test_calibration.py --full-calibration -s` prints the rates in docs/statistics.md.
"""

import zlib
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from causalcheck.engine import judge, judge_equivalence, paired_bootstrap, read_parallel

from simulated import BEYOND_THE_GRID, GRID, WMT_DOCUMENTS

ERRORS = ["false support", "false refutation", "false equivalence", "false difference"]
QUICK = [
    "some collapse, 100 rows, 90% tied",
    "binary, 50 rows, 98% tied",
    "exponential down, 100 rows, 90% tied",
    "lognormal down, 100 rows, 0% tied",
    "normal, 100 rows, 0% tied",
    "+100 on 5% of 20 rows",
    "+50 on 2% of 100 rows",
    "1 of 180 rows and 20 of 1",
    "WMT24++",
]


def rates(cell, trials):
    """In percent. The effect, where there is one, is the smallest of interest."""
    rng, seen = np.random.default_rng(zlib.crc32(cell.name.encode())), []
    for _ in range(trials):
        absent, present = (
            paired_bootstrap(
                *cell.arms(rng, share), cell.clusters, resamples=1000, bounds=cell.bounds
            )
            for share in (0, 1)
        )
        verdict, sameness = (
            rule(present, cell.effect).verdict for rule in (judge, judge_equivalence)
        )
        # A false support counts if any smallest effect would have let it through.
        errs = judge(absent, 1e-12).verdict == "supported", verdict == "refuted"
        seen.append([*errs, sameness == "supported", sameness == "refuted", verdict == "supported"])
    return pd.Series(100 * np.mean(seen, axis=0), [*ERRORS, "power"])


@pytest.mark.parametrize("name", QUICK)
def test_some_cells_of_the_grid(name):
    [cell] = [cell for cell in GRID if cell.name == name]
    found = rates(cell, 1000)
    assert found[ERRORS].max() <= 7.5
    assert found["power"] >= 70 or not name.startswith(("normal", "WMT"))


def test_the_whole_grid(request):
    if not request.config.getoption("full_calibration"):
        pytest.skip("needs --full-calibration")
    cells = [*GRID, *BEYOND_THE_GRID]
    found = pd.DataFrame([rates(cell, 2000) for cell in cells], [cell.name for cell in cells])
    worst, groups = found[ERRORS].max(axis=1), [cell.group for cell in cells]
    summary = found.groupby(groups, sort=False).agg(
        dict.fromkeys(ERRORS, "max") | {"power": "mean"}
    )
    summary["cells"], summary["over 6.5"] = (
        pd.Series(Counter(groups)),
        (worst > 6.5).groupby(groups).sum(),
    )
    print(f"\n{found[worst > 6.5].to_string()}\n\n{summary.round(1).to_string()}")
    assert len(GRID) == 201
    assert worst[: len(GRID)].max() <= 7.5
    assert (worst[: len(GRID)] > 6.5).sum() <= 6
    assert summary.power["over 80 rows change"] >= 73


def test_each_cell_has_the_effect_that_it_says():
    rng = np.random.default_rng(0)
    for cell in [*GRID, *BEYOND_THE_GRID]:
        for share in (0, 1):
            changes = [-np.subtract(*cell.arms(rng, share)).mean() for _ in range(200)]
            error = np.std(changes) / len(changes) ** 0.5
            assert np.mean(changes) == pytest.approx(share * cell.effect, abs=5 * error), cell.name


def test_the_simulated_documents_are_those_of_wmt24pp(wmt24pp):
    assert Counter(Counter(read_parallel(wmt24pp).documents).values()) == WMT_DOCUMENTS
