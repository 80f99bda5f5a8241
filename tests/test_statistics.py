import re
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import (
    CausalcheckError,
    holm,
    judge,
    judge_equivalence,
    paired_bootstrap,
    rows_needed,
)

RNG = np.random.default_rng(0)
BASELINE = RNG.normal(50, 10, 200)
TREATED = BASELINE + RNG.normal(0.3, 2, 200)
SCORES = st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=1, max_size=40)


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_normal_scores_agree_with_the_t_test(alternative):
    effect = paired_bootstrap(BASELINE, TREATED, alternative=alternative, resamples=40_000)
    assert effect.p == pytest.approx(
        scipy.stats.ttest_rel(TREATED, BASELINE, alternative=alternative).pvalue, abs=0.01
    )
    two_sided = scipy.stats.ttest_rel(TREATED, BASELINE)
    assert effect.ci == pytest.approx(two_sided.confidence_interval(0.95), abs=0.02)
    assert effect.ci90 == pytest.approx(two_sided.confidence_interval(0.90), abs=0.02)
    assert effect.se == pytest.approx(scipy.stats.sem(TREATED - BASELINE))


def test_skewed_clusters_agree_with_a_plain_studentized_loop():
    rng = np.random.default_rng(1)
    groups = [rng.exponential(size=size) ** 2 for size in rng.integers(1, 6, 30)]

    def mean_and_se(sample):
        rows = np.concatenate(sample)
        return rows.mean(), np.linalg.norm([(g - rows.mean()).sum() for g in sample]) / len(rows)

    estimate, se = mean_and_se(groups)
    resampled = [mean_and_se([groups[i] for i in rng.integers(30, size=30)]) for _ in range(4000)]
    expected = estimate - se * np.quantile([(m - estimate) / s for m, s in resampled], [0.95, 0.05])
    labels = [f"document {index}" for index, group in enumerate(groups) for _ in group]
    effect = paired_bootstrap(np.zeros(len(labels)), np.concatenate(groups), labels)
    assert effect.ci90[1] == pytest.approx(expected[1], abs=0.15 * se)
    # On the short side, the normal bound is the wider one, and stands.
    assert effect.ci90[0] == pytest.approx(scipy.stats.norm.ppf(0.05, estimate, effect.se))
    assert effect.ci90[0] < expected[0]
    assert effect.ci90[1] - estimate > 1.3 * (estimate - effect.ci90[0])


def test_repeating_rows_within_a_cluster_adds_no_certainty():
    once = paired_bootstrap(BASELINE, TREATED)
    five = paired_bootstrap(BASELINE.repeat(5), TREATED.repeat(5), np.arange(200).repeat(5))
    assert (five.n, five.clusters) == (1000, 200)
    assert (five.p, *five.ci) == pytest.approx((once.p, *once.ci))


@given(SCORES, st.sampled_from(["greater", "less", "two-sided"]))
def test_identical_arms_are_never_significant(pairs, alternative):
    scores = [score for score, _ in pairs]
    effect = paired_bootstrap(scores, scores, alternative=alternative, resamples=200)
    assert (effect.estimate, effect.p) == (0, 1)
    assert effect.ci[0] == -effect.ci[1]


@given(SCORES)
def test_swapping_the_arms_mirrors_the_effect(pairs):
    a, b = np.transpose(pairs)
    forward = paired_bootstrap(a, b, alternative="greater", resamples=200)
    backward = paired_bootstrap(b, a, alternative="less", resamples=200)
    assert 0 < forward.p == backward.p <= 1
    assert forward.ci == pytest.approx([-end for end in reversed(backward.ci)], abs=1e-6)


def test_a_constant_gain_is_significant_but_p_is_not_zero():
    effect = paired_bootstrap(BASELINE, BASELINE + 1, resamples=999)
    assert effect.p == 1 / 1000
    # A few rows in 200 might gain nothing.
    assert effect.ci[0] == pytest.approx(scipy.stats.binomtest(200, 200).proportion_ci().low, 1e-3)


@pytest.mark.parametrize("rows", [20, 100, 862])
def test_with_no_change_the_bound_is_clopper_and_pearsons(rows):
    scores = 100 * (np.arange(rows) % 2)
    exact = 100 * scipy.stats.binomtest(0, rows, alternative="less").proportion_ci().high
    assert exact < paired_bootstrap(scores, scores, bounds=(0, 100)).ci90[1] < 1.08 * exact


def test_a_few_exceptions_do_not_hide_a_steady_change():
    change = 80 + RNG.normal(0, 1e-3, 24) - 4 * (np.arange(24) < 2)
    effect = paired_bootstrap(np.zeros(24), change, bounds=(0, 100))
    assert (effect.p < 0.001, effect.ci[0] > 60) == (True, True)


@given(SCORES, st.sampled_from([19, 200, 999]))
def test_p_and_the_intervals_always_agree(pairs, resamples):
    before, after = np.transpose(pairs)
    for alternative in ("greater", "less", "two-sided"):
        effect = paired_bootstrap(before, after, None, alternative, resamples, bounds=(0, 100))
        low, high = effect.ci if alternative == "two-sided" else effect.ci90
        excludes_zero = {"greater": low > 0, "less": high < 0}.get(alternative, low > 0 or high < 0)
        assert (effect.p < 0.05) == excludes_zero
        assert -100 <= effect.ci[0] <= effect.estimate <= effect.ci[1] <= 100


def test_an_interval_does_not_leave_out_zero_where_four_changed_rows_cannot():
    before = 100.0 * (np.arange(20) < 12)
    effect = paired_bootstrap(before, before * (np.arange(20) >= 4), None, "less", bounds=(0, 100))
    assert (effect.p, effect.ci[1], effect.ci90[1]) == (1 / 16, 0, 0)


def test_four_changed_rows_are_no_more_than_a_sign_test_makes_them():
    effect = paired_bootstrap(np.zeros(200), np.arange(200) < 4)
    assert effect.p == scipy.stats.binomtest(4, 4, alternative="greater").pvalue


def test_the_smallest_detectable_effect_has_four_in_five_power():
    effect = paired_bootstrap(BASELINE, TREATED)
    z = effect.smallest_detectable() / effect.se
    assert scipy.stats.norm.sf(scipy.stats.norm.isf(0.05) - z) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "shape"),
        (([], []), "shape"),
        (([1, np.nan], [1, 2]), "NaN"),
        (([1, 2], [1, 2], ["a"]), "2 rows and 1 labels"),
        (([1, 2], [1, 2], None, "two_sided"), "Did you mean 'two-sided'"),
        (([1, 2], [1, 2], None, "less", 10**9), "1,000,000 resamples"),
        (([1, 2], [1, 2], None, "less", 9, 0, None, (0, 1)), "outside the metric's bounds"),
        (([1, 2], [1, 2], None, "less", 9, 0, None, (3, 0)), "are no range"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(CausalcheckError, match=message):
        paired_bootstrap(*arguments)


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    remaining = sorted(p_values)
    while remaining and remaining[0] * len(remaining) < 0.05:
        remaining.pop(0)
    assert [p < 0.05 for p in holm(p_values)] == [p not in remaining for p in p_values]


NOISE = scipy.stats.norm.ppf((np.arange(100) + 0.5) / 100)


def effect_of(mean, se, alternative="greater", baseline=50, **options):
    before = np.full(100, baseline)
    return paired_bootstrap(before, before + mean + 10 * se * NOISE, None, alternative, **options)


@pytest.mark.parametrize(
    ("effect", "verdict", "words"),
    [
        (effect_of(2, 0.5), "supported", "is significant"),
        (effect_of(0.8, 0.2), "supported", "That is under 1"),
        (effect_of(0.5, 0.1), "refuted", "but too small to matter"),
        (effect_of(0.01, 0.0001), "refuted", "but too small to matter"),
        (effect_of(0.3, 0.3), "refuted", "any rise is at most 0.8"),
        (effect_of(0.4, 0.4), "inconclusive", "rises by 0.40, which is not significant"),
        (effect_of(2, 1, "less"), "refuted", "it is a rise of at least 0.3"),
        (effect_of(-0.4, 0.4, "less"), "inconclusive", "do not rule out"),
        (effect_of(-0.4, 0.4, "two-sided"), "inconclusive", "do not rule out"),
        (effect_of(1.8, 1), "supported", "includes zero, but the test is one-sided"),
        (effect_of(-9, 0.01, baseline=99.5, bounds=(0, 100)), "inconclusive", "no room"),
        (effect_of(-9, 0.01, "less", 99.5, bounds=(0, 100)), "supported", "is significant"),
        (effect_of(-9, 0.01, baseline=-0.5, bounds=(-np.inf, 0)), "inconclusive", "no room"),
        (effect_of(0, 0), "inconclusive", "Give the metric's bounds"),
        (effect_of(0, 0, bounds=(0, 100)), "inconclusive", "does not change, where the claim"),
        (paired_bootstrap(NOISE[:19], NOISE[:19] + 9), "inconclusive", "the sample has only 19"),
        (
            paired_bootstrap(NOISE, NOISE + 9, np.arange(100).clip(70)),
            "inconclusive",
            "count for 1",
        ),
    ],
)
def test_verdicts(effect, verdict, words):
    judgement = judge(effect, smallest_effect=1)
    assert (judgement.verdict, words in judgement.reason) == (verdict, True), judgement.reason
    assert judgement.small == (words == "That is under 1")


@given(
    st.sampled_from([0, 1e-9, -1e-9, -0.001, 0.004, -0.3, 1, -5]),
    st.sampled_from([1e-4, 0.3, 2]),
    st.sampled_from(["greater", "less", "two-sided"]),
)
def test_a_reason_gives_each_size_a_unit_and_no_zero_a_sign(change, error, alternative):
    effect = replace(effect_of(change, error, alternative), unit="nats")
    reason = judge(effect, 1, of="logit difference").reason
    assert reason.startswith("The logit difference ")
    assert not re.search(r"-0\.0+\b|\b1 nats|by [+-]|(by|of|most|least) [\d.]++(?! nat|,)", reason)
    assert ("falls by" in reason) == (change < -1e-5)


def test_a_stricter_level_is_stricter_about_refuting_too():
    effect = effect_of(0.4, 0.3)
    assert [judge(effect, 1, level).verdict for level in (0.05, 0.01)] == [
        "refuted",
        "inconclusive",
    ]
    assert effect.bound(1, 0.01) == pytest.approx(scipy.stats.t.isf(0.01, 99, 0.4, 0.3), abs=0.02)


def test_an_inconclusive_verdict_says_what_sample_is_needed():
    effect = effect_of(0, 1)
    needed = 100 * ((scipy.stats.norm.isf(0.05) + scipy.stats.norm.isf(0.2)) * effect.se) ** 2
    assert rows_needed(effect, 1, 0.05) == np.ceil(needed) == 617
    said = "100 rows can detect a change of 2.48, and detecting 1 would take about 617 rows."
    assert said in judge(effect, 1).reason


@given(st.integers(0, 6), st.floats(0.01, 3), st.floats(0.05, 2), st.integers(20, 30))
def test_what_the_rows_can_detect_never_contradicts_the_rows_needed(changed, size, wanted, rows):
    before = np.linspace(1, 2, rows)
    effect = paired_bootstrap(before, before + size * (np.arange(rows) < changed), resamples=200)
    reason = judge(effect, wanted).reason
    if said := re.search(r"can detect a change of ([\d.]+), .* about ([\d,]+)", reason):
        assert float(said[1]) >= round(wanted, 2) - 0.01
        assert int(said[2].replace(",", "")) > rows


@pytest.mark.parametrize(
    ("effect", "verdict"),
    [
        (effect_of(0, 0.5), "supported"),
        (effect_of(1.5, 0.2), "refuted"),
        (effect_of(-1.5, 0.2), "refuted"),
        (effect_of(0.5, 0.6), "inconclusive"),
        (effect_of(0, 0.01, baseline=1), "inconclusive"),  # there is nothing to lose
        (effect_of(9, 0.01, baseline=1), "refuted"),
        (effect_of(0, 0.01, baseline=-0.5, bounds=(None, 0)), "supported"),
        (effect_of(0, 0, bounds=(0, 100)), "inconclusive"),  # 3 rows in 100 could change
    ],
)
def test_equivalence(effect, verdict):
    assert judge_equivalence(effect, margin=1).verdict == verdict
