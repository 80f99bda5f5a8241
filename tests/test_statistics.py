from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import CausalcheckError, holm, judge, judge_equivalence, paired_bootstrap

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
    assert (effect.estimate, effect.ci, effect.p) == (0, (0, 0), 1)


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
    assert effect.ci == pytest.approx((1, 1))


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


def effect_with(**changes):
    return replace(paired_bootstrap(BASELINE, TREATED, resamples=99), **changes)


@pytest.mark.parametrize(
    ("changes", "verdict", "small"),
    [
        ({"p": 0.01, "estimate": 2.0, "ci90": (1.0, 3.0)}, "supported", False),
        ({"p": 0.01, "estimate": 0.5, "ci90": (0.2, 0.8)}, "supported", True),
        ({"p": 0.05, "ci90": (-0.2, 0.9)}, "refuted", False),
        ({"p": 0.3, "ci90": (-0.2, 1.1)}, "inconclusive", False),
        ({"p": 0.3, "ci90": (-0.9, 5.0), "alternative": "less"}, "refuted", False),
        ({"p": 0.3, "ci90": (-1.1, 0.2), "alternative": "less"}, "inconclusive", False),
        ({"p": 0.3, "ci90": (-1.1, 0.2), "alternative": "two-sided"}, "inconclusive", False),
        ({"p": 0.001, "estimate": 2.0, "clusters": 19}, "inconclusive", False),
    ],
)
def test_verdicts(changes, verdict, small):
    judgement = judge(effect_with(**changes), smallest_effect=1)
    assert (judgement.verdict, judgement.small) == (verdict, small)


def test_an_inconclusive_verdict_says_what_sample_is_needed():
    reason = judge(effect_with(p=0.3, ci90=(-1, 2), se=1.0), smallest_effect=1).reason
    assert "200 rows can detect 2.49; detecting 1 needs about 1,237" in reason


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"ci90": (-0.9, 0.9)}, "supported"),
        ({"ci90": (1.1, 2.0)}, "refuted"),
        ({"ci90": (-2.0, -1.1)}, "refuted"),
        ({"ci90": (-0.5, 1.5)}, "inconclusive"),
        ({"ci90": (-0.1, 0.1), "baseline": 1.0}, "inconclusive"),
    ],
)
def test_equivalence(changes, verdict):
    assert judge_equivalence(effect_with(**changes), margin=1).verdict == verdict
