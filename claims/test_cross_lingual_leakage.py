"""Pushed too far, an entity's features send the model into other languages."""

from functools import partial

import pytest

from causalcheck.claims.entity_conditions import curve, steered, steered_at_random, unknown
from causalcheck.engine import judge_at_least, leakage_table
from causalcheck.fixtures import EntityTrial

pytestmark = pytest.mark.claim("cross_lingual_leakage", over="language")


def test_large_doses_leak(trial: EntityTrial) -> None:
    """Every large dose moves probability out of the prompt's script or language."""
    cases, rules = trial.cases(), trial.rules
    random = trial.outcomes([steered_at_random(dose, draw=1) for dose in rules.doses], cases)
    trial.show(leakage_table(curve(trial, cases), dict(zip(rules.doses, random, strict=True))))
    by_span, by_index = (
        [trial.measure(steered(x, by), unknown, cases, "leaked", "greater") for x in rules.leaks]
        for by in ("span", "index")
    )
    leaks = trial.conclude(judge_at_least(by_span, None, trial.level, of="doses"))
    trial.beside(leaks, judge_at_least(by_index, None, trial.level), "by index")
    assert leaks.verdict == "supported"


def test_leakage_beats_random_edits(trial: EntityTrial) -> None:
    """The entity's features leak more than random edits of the same size."""
    dose = trial.rules.control_dose
    draws = partial(steered_at_random, dose)
    effect = trial.decide(
        trial.control(steered(dose), draws, unknown, trial.cases(), "leaked", "greater")
    )
    assert effect.verdict == "supported"
