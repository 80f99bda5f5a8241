"""The paper's test, comparisons with its values, and verdicts on many effects at once."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import (
    holm,
    judge,
    judge_agreement,
    judge_at_least,
    judge_no_lead,
    judge_plateau,
    judge_sole_switch,
    paired_bootstrap,
    partial_conjunction,
    percentile_p,
)
from causalcheck.engine.stats.control import against_draws
from causalcheck.engine.stats.finding import Finding, Oddities, compare

NOISE = scipy.stats.norm.ppf((np.arange(100) + 0.5) / 100)


def finding(mean, se=0.1, expect="greater", fired=100):
    effect = paired_bootstrap(np.full(100, 50), 50 + mean + 10 * se * NOISE, None, expect, 2000)
    judgement = judge(effect, 1.0, fired=fired > 0)
    evidence = judgement.small, 1.0, 1.0, fired, fired, Oddities(0, 0, 0), Oddities(0, 0, 0), []
    return Finding(*vars(effect).values(), "edit", "m", "", judgement.verdict, "Why.", *evidence)


@pytest.mark.parametrize("shift", [0.0, 0.1, 0.2])
def test_the_percentile_test_agrees_with_scipys_bootstrap(shift):
    differences = np.random.default_rng(0).exponential(size=150) - 1.1 + shift
    means = scipy.stats.bootstrap([differences], np.mean, n_resamples=20_000, rng=0)
    expected = np.mean(means.bootstrap_distribution <= 0)
    p = percentile_p(np.zeros(150), differences, resamples=20_000)
    assert p == pytest.approx(expected, abs=0.012)
    assert percentile_p(np.zeros(150), -differences, None, "less", 20_000) == p


def test_the_percentile_test_never_gives_zero_nor_finds_identical_arms_different():
    assert percentile_p(NOISE, NOISE + 1) == 1 / 1001
    assert percentile_p(NOISE, NOISE) == percentile_p(NOISE, NOISE, alternative="less") == 1


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=8))
def test_partial_conjunction_runs_from_holms_first_to_the_largest_p(p_values):
    assert partial_conjunction(p_values, 1) == pytest.approx(min(holm(p_values)))
    assert partial_conjunction(p_values, len(p_values)) == max(p_values)


def test_19_of_23_is_seldom_found_when_18_are_real():
    nulls = np.random.default_rng(0).uniform(size=(4000, 5))
    found = np.mean([partial_conjunction([0.0] * 18 + list(row), 19) < 0.05 for row in nulls])
    assert 0.035 < found < 0.06


@pytest.mark.parametrize(
    ("last", "at_least", "verdict"),
    [
        (finding(2), None, "supported"),
        (finding(0), None, "refuted"),
        (finding(0), 3, "supported"),
        (finding(0, se=2), None, "inconclusive"),
        (finding(0, se=0.55), None, "inconclusive"),  # refuted alone, but not as the worst of four
        (finding(2, fired=0), None, "inconclusive"),
        (finding(2), 23, "supported"),  # of a study cut down to four settings
    ],
)
def test_at_least_so_many_effects(last, at_least, verdict):
    assert judge_at_least([finding(2)] * 3 + [last], at_least, 0.05).verdict == verdict


def test_one_lucky_setting_among_many_is_not_an_effect():
    lucky = finding(1, se=0.5)
    assert lucky.verdict == "supported"
    assert judge_at_least([lucky] + [finding(0, se=2)] * 9, 1, 0.05).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("second", "se", "verdict"),
    [
        ([1, -1, 1, -1], 0.1, "supported"),
        ([-1, 1, 1, 1], 0.1, "refuted"),
        ([1, -1, 1, 1], 2, "inconclusive"),  # the signs agree, but may do so by chance
    ],
)
def test_agreement_between_metrics(second, se, verdict):
    first = [finding(mean, expect="two-sided") for mean in (2, -2, 2, 2)]
    second = [finding(mean, se, "two-sided") for mean in second]
    assert judge_agreement(first, second, 0.05).verdict == verdict


@pytest.mark.parametrize(
    ("mean", "se", "verdict"),
    [(-5, 1, "supported"), (0.5, 0.1, "supported"), (0.5, 1, "inconclusive"), (2, 0.1, "refuted")],
)
def test_a_plateau(mean, se, verdict):
    assert judge_plateau([finding(0), finding(mean, se)], 0.05).verdict == verdict


@pytest.mark.parametrize(
    ("own", "other", "verdict"),
    [
        ((2, 0.1), (0.5, 0.1), "supported"),
        ((2, 0.1), (2, 0.1), "refuted"),
        ((2, 0.1), (2, 3), "inconclusive"),
        ((2, 3), (0, 0.1), "inconclusive"),  # it meets the criterion, but perhaps by chance
        ((0, 0.1), (0, 0.1), "refuted"),
        ((0, 3), (0, 0.1), "inconclusive"),
        ((2, 0.1), None, "inconclusive"),
    ],
)
def test_one_switch_alone(own, other, verdict):
    features = {"own": own} | ({"other": other} if other else {})
    gains = {name: [finding(mean, se)] * 2 for name, (mean, se) in features.items()}
    losses = {name: [finding(-mean, se, "less")] * 2 for name, (mean, se) in features.items()}
    assert judge_sole_switch("own", gains, losses, 1.0, 0.05).verdict == verdict


@pytest.mark.parametrize(
    ("measured", "published", "agreement"),
    [
        (5.0, 5.2, "consistent"),
        (0.3, 5.2, "smaller"),
        (-0.1, 5.2, "smaller"),  # not clearly below zero
        (-0.3, -5.2, "smaller"),
        (9.0, 5.2, "larger"),
        (-9.0, 0.0, "larger"),
        (-1.0, 5.2, "opposite"),
    ],
)
def test_a_measured_effect_is_set_against_the_published_one(measured, published, agreement):
    assert compare(finding(measured), published) == agreement


def test_draws_that_leave_nothing_do_not_excuse_a_difference_from_them():
    """The margin is set against the unedited score, 50, not against the mean draw's."""
    own = finding(-20, expect="less")
    lead = paired_bootstrap(np.full(100, 1), 30 + NOISE, None, "less", 2000)
    ranked = against_draws(own, lead, {"a draw": -49.0}, 0.05)
    assert (ranked.baseline, judge_no_lead(ranked).verdict) == (1, "refuted")
