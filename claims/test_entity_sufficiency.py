"""A known entity's features are enough to make the model state its fact of an unknown one."""

import pytest

from causalcheck.claims.entity_conditions import believing, steered, steered_by_rival, unknown
from causalcheck.fixtures import EntityTrial

pytestmark = pytest.mark.claim("entity_sufficiency", over="language")


def test_own_features_induce_the_fact(trial: EntityTrial) -> None:
    """An entity's own features raise its answer on the unknown prompt, more than another's do."""
    cases, dose = trial.known_cases(), trial.rules.dose
    gain = trial.decide(trial.measure(steered(dose), unknown, cases, "answer", "greater"))
    by_index = trial.measure(steered(dose, "index"), unknown, cases, "answer", "greater")
    cases = [case for case in cases if case.rival]
    lead = trial.decide(
        trial.measure(steered(dose), steered_by_rival(dose), cases, "answer", "greater")
    )
    trial.beside(
        lead if gain.verdict == "supported" else gain, by_index.judgement, "by index, no rival"
    )
    assert gain.verdict == lead.verdict == "supported"


def test_steering_follows_confidence_not_truth(trial: EntityTrial) -> None:
    """Where the model prefers a wrong answer, steering raises that one more than the right one."""
    cases, edit = trial.mistaken_cases(), steered(trial.rules.dose)
    right, wrong = (
        [
            after.answer - before.answer
            for before, after in zip(*trial.outcomes(both, cases), strict=True)
        ]
        for both in ([unknown, edit], [believing(unknown), believing(edit)])
    )
    name = "the wrong answer's gain against the right one's"
    effect = trial.decide(trial.compare(name, "answer", right, wrong, "greater", cases=cases))
    assert effect.verdict == "supported"
