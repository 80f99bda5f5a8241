"""Features carry over between languages only if they land in the right place."""

import pytest

from causalcheck.claims.entity_conditions import injected
from causalcheck.fixtures import EntityTrial


@pytest.mark.claim("entity_position", over="other_language")
def test_matching_positions_keep_the_answer(trial: EntityTrial) -> None:
    """The first language's features harm the answer less in place than all on the last token."""
    cases, dose = trial.known_cases(in_first_too=True), trial.rules.position_dose
    by_span, by_index = (
        trial.measure(
            injected(dose, by), injected(dose, by, at_last=True), cases, "answer", "greater"
        )
        for by in ("span", "index")
    )
    trial.beside(effect := trial.decide(by_span), by_index.judgement, "by index")
    assert effect.verdict == "supported"
