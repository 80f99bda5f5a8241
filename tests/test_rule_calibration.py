"""How often each rule on several effects errs at the edge of its null, and finds a clear case.

With `--full-calibration -s`, this prints the rates in docs/statistics.md.
"""

import zlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from causalcheck.claims.entity_conditions import top_of_a_draw, top_of_its_own
from causalcheck.engine import (
    FeatureSet,
    Shared,
    all_of,
    judge_agreement,
    judge_at_least,
    judge_concentration,
    judge_no_lead,
    judge_plateau,
    judge_sole_switch,
    judge_survival,
)
from causalcheck.engine.features.random import like_states
from causalcheck.engine.stats.control import judge_one_prompt, rank_among
from causalcheck.engine.stats.finding import compare
from causalcheck.engine.stats.pooled import judge_specificity

from findings import control_of, finding_of

ROWS, DRAWS, LEVEL = 100, 39, 0.05
SE = 0.2
"""Of every effect that is not rare. The smallest effect of interest is 1."""


def clear(tests=1):
    """Four standard errors, and what a correction for that many tests takes."""
    return SE * (4 + norm.isf(LEVEL / tests) - norm.isf(LEVEL))


def baseline(rng, rows=ROWS):
    return rng.uniform(40, 60, rows)


def noise(rng, *shape):
    return rng.normal(0, SE * ROWS**0.5, (*shape, ROWS))


def effect(rng, mean, expect="greater", smallest_effect=1.0):
    before = baseline(rng)
    return finding_of(before, before + mean + noise(rng), expect, smallest_effect)


ANY_SIZE = partial(effect, smallest_effect=1e-9)
"""A false support counts if any smallest effect would have let it through."""
HALF = partial(effect, smallest_effect=0.5)


def rare(rng, mean, expect="greater", rows=ROWS, fired=True):
    """The whole effect comes from a few rows that gain 40 points."""
    before = baseline(rng, rows)
    after = before + 40 * (rng.random(rows) < mean / 40)
    return finding_of(before, after, expect, fired=fired or (after != before).any())


def at_least(means, needed, rng, make=effect):
    return judge_at_least([make(rng, mean) for mean in means], needed, LEVEL).verdict


def survival(means, rng, make=effect):
    return judge_survival([[make(rng, mean) for mean in means]], LEVEL).verdict


def plateau(means, rng, make=effect):
    return judge_plateau([make(rng, mean) for mean in means], LEVEL).verdict


def all_parts(means, rng, make=effect):
    return all_of([make(rng, mean).judgement for mean in means]).verdict


def agreement(seconds, rng):
    metrics = ([3] * len(seconds), seconds)
    both = ([effect(rng, mean, "two-sided", 1e-9) for mean in means] for means in metrics)
    return judge_agreement(*both, LEVEL).verdict


def sole_switch(own, rival, rng):
    """In two settings, against a criterion of 1."""
    gains, losses = (
        {
            name: [effect(rng, sign * mean, expect) for _ in range(2)]
            for name, mean in (("own", own), ("rival", rival))
        }
        for sign, expect in ((1, "greater"), (-1, "less"))
    )
    return judge_sole_switch("own", gains, losses, 1.0, LEVEL).verdict


WORKS = effect(np.random.default_rng(0), 3)


def specificity(mean, rng, make=effect):
    return judge_specificity(make(rng, mean, "two-sided"), WORKS).verdict


def control(rng, lead, mean_draw=0.0, between=0.0, own_noise=1.0, picked_from=1, size=1.0):
    """`between` is the deviation of the draws' true effects. A lead of None is one of them."""
    before, count = baseline(rng), DRAWS * picked_from
    effects = rng.normal(mean_draw, between, count + picked_from)
    own = effects[count:].max() if lead is None else mean_draw + lead
    draws = before + effects[:count, None] + noise(rng, count)
    after = before + own + own_noise * noise(rng)
    return control_of(before, after, draws, smallest_effect=size, picked_from=picked_from)


def beats(rng, **design):
    return control(rng, **design).verdict


def no_lead(rng, **design):
    return judge_no_lead(control(rng, **design)).verdict


def beats_with_rare_changes(rng, gain):
    """The edit changes a few rows, and each draw changes all of them a little."""
    before = baseline(rng)
    after = before + 40 * (rng.random(ROWS) < gain / 40)
    return control_of(before, after, before + noise(rng, DRAWS) / 10).verdict


def one_prompt(rng, lead):
    size = 10 + (rng.normal() if lead is None else lead)
    return judge_one_prompt(size, rng.normal(10, 1, DRAWS).tolist(), 1.0, LEVEL).verdict


def concentration(rng, share):
    common = FeatureSet.from_columns(np.arange(2000) % 4, 0, np.arange(2000), 1)
    chances = np.where(common.layer == 0, share, (1 - share) / 3)
    shared = rng.choice(common.keys, 100, replace=False, p=chances / chances.sum())
    return judge_concentration(Shared(common.keys, shared), [0], 5, LEVEL).verdict


def published(rng):
    label = compare(effect(rng, 2), effect(rng, 2).estimate)
    return "supported" if label in ("consistent", "cannot tell") else "refuted"


FALSE_SUPPORT = {
    "at least k: 4 of 6, and 3 are real": partial(at_least, [3, 3, 3, 0, 0, 0], 4, make=ANY_SIZE),
    "at least k: all 3, and 2 are real": partial(at_least, [3, 3, 0], None, make=ANY_SIZE),
    "survival: a variant has no effect": partial(survival, [3, 3, 0], make=ANY_SIZE),
    "all parts: one has no effect": partial(all_parts, [3, 0], make=ANY_SIZE),
    "plateau: one dose gains 1": partial(plateau, [-2, 1]),
    "plateau: a rare gain of 1": partial(plateau, [1], make=rare),
    "agreement: 1 of 3 agrees": partial(agreement, [3, 0, 0]),
    "sole switch: a rival meets the criterion": partial(sole_switch, 3, 1),
    "sole switch: the feature is just short": partial(sole_switch, 1 - 1e-9, -1),
    "specificity: a change of the margin": partial(specificity, 1),
    "specificity: it rarely fires": partial(
        specificity, 1, make=partial(rare, rows=20, fired=False)
    ),
    "control: one of the draws": partial(beats, lead=None, mean_draw=2, between=1),
    "control: it only changes more": partial(beats, lead=0, own_noise=4, size=1e-9),
    "control: the best of 3 draws": partial(beats, lead=None, between=1, picked_from=3),
    "no lead: a lead of the margin": partial(no_lead, lead=1, between=1),
    "one prompt: one of the draws": partial(one_prompt, lead=None),
    "concentration: none": partial(concentration, share=0.25),
}
FALSE_REFUTATION = {
    "at least k: all 6 are 1": partial(at_least, [1] * 6, None),
    "at least k: all 6 are a rare 1": partial(at_least, [1] * 6, None, make=rare),
    "survival: every variant is 1": partial(survival, [1, 1, 1]),
    "all parts: both are 1": partial(all_parts, [1, 1]),
    "plateau: both doses gain just under 1": partial(plateau, [1, 1]),
    "agreement: 1 of 3 differs": partial(agreement, [-3, 0, 0]),
    "sole switch: both are on the criterion": partial(sole_switch, 1, 1),
    "specificity: a change just inside the margin": partial(specificity, 1),
    "control: a lead of 1": partial(beats, lead=1, between=1),
    "control: a lead of 1, over draws that do nothing": partial(beats, lead=1),
    "control: a rare lead of 1": partial(beats_with_rare_changes, gain=1),
    "no lead: a lead just inside the margin": partial(no_lead, lead=1, between=1),
    "one prompt: a lead of 1": partial(one_prompt, lead=1),
    "concentration: an excess of 5 points": partial(concentration, share=0.3),
    "published value: an exact replication": published,
}
CLEAR_CASES = {
    "at least k": partial(at_least, [clear(3)] * 4 + [0, 0], 4, make=HALF),
    "survival": partial(survival, [clear()] * 3, make=HALF),
    "all parts": partial(all_parts, [clear()] * 2, make=HALF),
    "plateau": partial(plateau, [1 - clear()] * 2),
    "agreement": partial(agreement, [clear(4), clear(4), 0]),
    "sole switch": partial(sole_switch, 1 + clear(), 1 - clear(3)),
    "specificity": partial(specificity, 1 - clear()),
    "control": partial(beats, lead=clear(), size=0.5),
    "no lead": partial(no_lead, lead=1 - clear()),
    "one prompt": partial(one_prompt, lead=4),
    "concentration": partial(concentration, share=0.25 + 4 * (0.25 * 0.75 / 100) ** 0.5),
}


@pytest.fixture
def share_of(request):
    def share_of(verdict, simulate):
        trials = 4000 if request.config.getoption("full_calibration") else 1000
        rng = np.random.default_rng(zlib.crc32(request.node.name.encode()))
        share = np.mean([simulate(rng) == verdict for _ in range(trials)])
        print(f"\n{request.node.name}: {share:.1%}")
        return share

    return share_of


@pytest.mark.parametrize("name", FALSE_SUPPORT)
def test_false_support(share_of, name):
    assert share_of("supported", FALSE_SUPPORT[name]) <= 0.065


@pytest.mark.parametrize("name", FALSE_REFUTATION)
def test_false_refutation(share_of, name):
    assert share_of("refuted", FALSE_REFUTATION[name]) <= 0.065


@pytest.mark.parametrize("name", CLEAR_CASES)
def test_a_clear_case(share_of, name):
    assert share_of("supported", CLEAR_CASES[name]) >= 0.7


def test_the_top_features_beat_their_draws_by_chance_alone_if_none_is_special(share_of):
    def simulate(rng):
        """Ablating a set costs the sum of its attributions, which have a long tail."""
        active = FeatureSet.from_columns(0, 1, np.arange(120), rng.lognormal(size=120))
        own, prompt = active.sample(60, rng), SimpleNamespace(probe=lambda features: features)
        case = SimpleNamespace(pair=SimpleNamespace(id="x"), known=prompt)
        case.own, case.random = lambda _: own, lambda *_: rng
        edits = [top_of_its_own({"x": active}, 8)]
        edits += [top_of_a_draw({"x": active}, 8, draw) for draw in range(DRAWS)]
        cost, *drawn = (active.values[edit(case).index].sum() for edit in edits)
        return "supported" if rank_among(cost, drawn)[1] < LEVEL else "inconclusive"

    assert share_of("supported", simulate) <= 0.065


def test_an_arbitrary_direction_of_the_data_beats_random_directions_by_chance_alone(share_of):
    def simulate(rng):
        """The variance of the i-th component is 1 / i, and the model reads the large ones most."""
        deviations = np.arange(1, 65) ** -0.5
        states, own, readout = (deviations * rng.normal(size=(n, 64)) for n in (256, 1, 1))
        draws = like_states(torch.tensor(states), DRAWS, int(rng.integers(2**32))).numpy()
        size = float(own[0] @ readout[0] / np.linalg.norm(own))
        return "supported" if rank_among(size, draws @ readout[0])[1] < LEVEL else "inconclusive"

    assert share_of("supported", simulate) <= 0.065
