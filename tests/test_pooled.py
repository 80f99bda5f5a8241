"""The paper's test, comparisons with its values, and verdicts on many effects at once."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import (
    all_of,
    holm,
    judge_agreement,
    judge_at_least,
    judge_no_lead,
    judge_plateau,
    judge_sole_switch,
    partial_conjunction,
    percentile_p,
)
from causalcheck.engine.stats.control import rank_among
from causalcheck.engine.stats.finding import compare

from findings import control_of, finding_of

NOISE = scipy.stats.norm.ppf((np.arange(100) + 0.5) / 100)
FIFTY = np.full(100, 50.0)


def finding(mean, se=0.1, expect="greater", fired=True, rows=100):
    after = (FIFTY + mean + 10 * se * NOISE).clip(0, 100)
    return finding_of(FIFTY[:rows], after[:rows], expect, fired=fired)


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
        (finding(2, fired=False), None, "inconclusive"),
        (finding(0.07, se=0.001), None, "refuted"),  # real, but negligible
        (finding(0, se=0), None, "inconclusive"),  # no row changed, but a few in 100 could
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
        ([0.1, -0.1, 0.1, 0.1], 0.001, "inconclusive"),  # too small to count either way
        ([1, -1, 1, 1], 2, "inconclusive"),  # the signs agree, but may do so by chance
    ],
)
def test_agreement_between_metrics(second, se, verdict):
    first = [finding(mean, expect="two-sided") for mean in (2, -2, 2, 2)]
    second = [finding(mean, se, "two-sided") for mean in second]
    assert judge_agreement(first, second, 0.05).verdict == verdict


@pytest.mark.parametrize(
    ("mean", "se", "verdict"),
    [
        (-5, 1, "supported"),
        (0.5, 0.1, "supported"),
        (0.5, 1, "inconclusive"),
        (2, 0.1, "refuted"),
        (0, 0, "inconclusive"),
    ],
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
        (
            (2, 0.1),
            (0.9, 0.1),
            "inconclusive",
        ),  # the rival is under the criterion, perhaps by chance
        ((1.1, 0.1), (0, 0.1), "inconclusive"),  # and so may the feature be over it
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
        (-0.1, 5.2, "absent"),  # not clearly below zero
        (0.1, 0.2, "cannot tell"),
        (0.22, -0.01, "cannot tell"),
        (-0.3, -5.2, "smaller"),
        (9.0, 5.2, "larger"),
        (-9.0, 0.0, "larger"),
        (-1.0, 5.2, "opposite"),
    ],
)
def test_a_measured_effect_is_set_against_the_published_one(measured, published, agreement):
    assert compare(finding(measured), published) == agreement


def test_an_untestable_effect_is_not_comparable_with_a_published_one():
    untestable = finding(0, fired=False), finding(5, rows=4)
    assert [compare(each, 5.2) for each in untestable] == ["not comparable"] * 2


def test_each_part_of_a_claim_gets_a_share_of_the_level_for_refuting_it():
    holds, just, clearly = (each.judgement for each in (finding(2), finding(0, 0.55), finding(0)))
    assert just.verdict == all_of([just]).verdict == all_of([holds, clearly]).verdict == "refuted"
    assert all_of([holds, just]).verdict == "inconclusive"
    assert "does not survive the correction for the claim's 2 tests" in all_of([holds, just]).reason


@pytest.mark.parametrize(("as_far", "picked_from"), [(0, 1), (3, 1), (0, 6), (4, 3), (9, 2)])
def test_a_rank_is_the_chance_that_the_best_of_so_many_draws_ranks_as_high(as_far, picked_from):
    _, p = rank_among(9.5 - as_far, range(1, 10), picked_from)
    none_on_top = scipy.stats.hypergeom.pmf(0, 9 + picked_from, picked_from, as_far + 1)
    assert p == pytest.approx(1 - none_on_top)


def draws_at(mean):
    return [FIFTY + mean + np.roll(NOISE, draw) / 10 for draw in range(39)]


@pytest.mark.parametrize(
    ("after", "draws", "verdict", "words"),
    [
        (FIFTY + 3 + NOISE, draws_at(0), "supported", "p = 0.025"),
        (FIFTY + 50 * (np.arange(100) == 0), [FIFTY] * 39, "inconclusive", "its own change"),
        (FIFTY + 3 + NOISE, draws_at(2.9), "refuted", "rules out a rise of 1"),
        (FIFTY + 0.1 + NOISE / 100, draws_at(-5), "refuted", "own effect is too small"),
        (FIFTY, draws_at(0), "inconclusive", "do not rule out a rise"),  # 3 rows in 100 could gain
    ],
)
def test_a_control_needs_the_rank_the_lead_and_the_effect_itself(after, draws, verdict, words):
    found = control_of(FIFTY, after, draws)
    assert (found.verdict, words in found.reason) == (verdict, True), found.reason


@pytest.mark.parametrize(
    ("left", "left_by_draws", "verdict"),
    [(30, 0.5, "refuted"), (0.5, 0.5, "inconclusive"), (30, 30, "supported")],
)
def test_an_edit_does_the_same_as_its_draws_only_where_they_leave_room(
    left, left_by_draws, verdict
):
    found = control_of(FIFTY, left + NOISE / 10, draws_at(left_by_draws - 50), "less")
    assert judge_no_lead(found).verdict == verdict
