"""How often true nulls, and effects of 2.5 standard errors, are supported.

`pytest tests/test_calibration.py --full-calibration -s` prints the rates in docs/statistics.md.
"""

from collections import Counter

import numpy as np
import pytest

from causalcheck.engine import judge, paired_bootstrap, read_parallel

SIMULATIONS = 5000


def assert_calibrated(request, draw, clusters=None):
    """`draw(rng, z)` gives differences whose true mean is `z` standard errors."""
    rng, full = np.random.default_rng(0), request.config.getoption("full_calibration")

    def supported(z):
        differences = draw(rng, z)
        baseline = np.zeros(len(differences))
        resamples = 10_000 if full or len(differences) <= 100 else 999
        effect = paired_bootstrap(baseline, differences, clusters, resamples=resamples)
        return judge(effect, smallest_effect=1).verdict == "supported"

    false, true = (np.mean([supported(z) for _ in range(SIMULATIONS)]) for z in (0, 2.5))
    print(f"\n{request.node.name}: nulls {false:.1%}, effects {true:.1%}")
    assert false <= 0.065
    assert true >= 0.70


@pytest.mark.parametrize("n", [100, 862])
@pytest.mark.parametrize("side", [1, -1], ids=["right", "left"])
def test_skewed(request, n, side):
    assert_calibrated(request, lambda rng, z: side * (rng.exponential(size=n) - 1) + z / n**0.5)


@pytest.mark.parametrize("n", [100, 862])
@pytest.mark.parametrize("kind", ["normal", "binary"])
def test_nine_in_ten_tied(request, n, kind):
    share = 0.1

    def draw(rng, z):
        # Only the untied rows carry the effect: solve share * mean = z * se for their mean.
        if kind == "normal":
            untied = rng.normal(z / (n * share - z**2 * (1 - share)) ** 0.5, size=n)
        else:
            untied = np.where(rng.uniform(-1, 1, n) < z / (share * (n + z**2)) ** 0.5, 1, -1)
        return untied * (rng.random(n) < share)

    assert_calibrated(request, draw)


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="a limit stated in the docs")
@pytest.mark.parametrize("kind", ["lognormal", "tied"])
def test_rare_large_losses_that_a_hundred_rows_can_miss(request, kind):
    if not request.config.getoption("full_calibration"):
        pytest.skip("needs --full-calibration")

    def draw(rng, z):
        if kind == "lognormal":
            return (np.e**0.5 - rng.lognormal(size=100)) / (np.e**2 - np.e) ** 0.5 + z / 10
        untied = 1 - rng.exponential(size=100) + z / (10 - 0.9 * z**2) ** 0.5
        return untied * (rng.random(100) < 0.1)

    assert_calibrated(request, draw)


def test_wmt24pp_document_sizes(request, wmt24pp):
    sizes = np.array(list(Counter(read_parallel(wmt24pp).documents).values()))
    documents = np.repeat(np.arange(len(sizes)), sizes)
    between = 0.3  # the share of the variance that a document's rows have in common
    se = (between * (sizes**2).sum() + (1 - between) * sizes.sum()) ** 0.5 / sizes.sum()

    def draw(rng, z):
        shared = rng.normal(scale=between**0.5, size=len(sizes))[documents]
        return shared + rng.normal(z * se, (1 - between) ** 0.5, len(documents))

    assert_calibrated(request, draw, documents)
