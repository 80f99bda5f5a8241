"""The model treats an entity that it knows unlike one that it does not."""

import pytest

from causalcheck.claims.entity_conditions import known, unknown
from causalcheck.fixtures import EntityTrial

pytestmark = pytest.mark.claim("entity_separation", over="language")


def test_known_entities_get_their_answer(trial: EntityTrial) -> None:
    """The answer is likelier after the known entity than after its unknown twin."""
    cases = trial.cases()  # all of them: the known ones alone would be picked for the result
    trial.show_what_is_known()
    effect = trial.decide(trial.measure(known, unknown, cases, on="answer", expect="greater"))
    assert effect.verdict == "supported"


def test_unknown_entities_activate_more_features(trial: EntityTrial) -> None:
    """The unknown twin activates more features a token than the known entity."""
    prompts = [(case.known, case.unknown) for case in trial.cases()]
    totals = [[len(p.active) for p in side] for side in zip(*prompts, strict=True)]
    rates = [
        [len(p.active) / (len(p.tokens) - 1) for p in side] for side in zip(*prompts, strict=True)
    ]
    in_all = trial.compare("unknown against known", "features", totals[0], totals[1], "greater")
    rate = trial.compare(
        "unknown against known", "features_per_token", rates[0], rates[1], "greater"
    )
    trial.beside(effect := trial.decide(rate), in_all.judgement, "totals, whatever the lengths")
    assert effect.verdict == "supported"
