"""Steering works within a range of doses, and that range depends on the language."""

import pytest

from causalcheck.claims.entity_conditions import curve, steered, unknown
from causalcheck.engine import By, Judgement, all_of, judge_at_least, range_table, working_doses
from causalcheck.fixtures import EntityTrial


@pytest.mark.claim("entity_calibration", over="language")
def test_small_doses_steer_and_large_ones_destroy(trial: EntityTrial) -> None:
    """A small dose raises the answer on the unknown prompt, and every large one lowers it."""
    cases, rules = trial.known_cases(), trial.rules
    trial.show(range_table(cases, curve(trial, cases), rules))

    def calibrated(by: By) -> Judgement:
        up = [
            trial.measure(steered(x, by), unknown, cases, "answer", "greater") for x in rules.steers
        ]
        down = [
            trial.measure(steered(x, by), unknown, cases, "answer", "less") for x in rules.destroys
        ]
        steers = judge_at_least(up, 1, trial.level, of="small doses")
        return all_of([steers, judge_at_least(down, None, trial.level, of="large doses")])

    trial.beside(sound := trial.conclude(calibrated("span")), calibrated("index"), "by index")
    assert sound.verdict == "supported"


@pytest.mark.claim("entity_calibration", over="other_language")
def test_the_working_range_is_narrower(trial: EntityTrial) -> None:
    """An entity can be steered at fewer doses in this language than in the first."""
    cases, first = trial.known_cases(in_first_too=True), trial.rules.languages[0]
    findings = []
    for by in ("span", "index"):
        there = curve(trial, [case.first for case in cases if case.first], by, first)
        before, after = (
            [*map(len, working_doses(c, trial.rules))] for c in (there, curve(trial, cases, by))
        )
        name, bounds = f"against {first}, by {by}", (0, len(trial.rules.doses))
        findings.append(
            trial.compare(name, "working_doses", before, after, "less", cases=cases, bounds=bounds)
        )
    trial.beside(effect := trial.decide(findings[0]), findings[1].judgement, "by index")
    assert effect.verdict == "supported"
