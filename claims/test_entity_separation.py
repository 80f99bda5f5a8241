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
    cases = trial.cases()
    sides = [case.known for case in cases], [case.unknown for case in cases]
    counts: dict[str, list[list[float]]] = {
        "features": [[len(p.active) for p in side] for side in sides],
        "features_per_token": [
            [len(p.active) / (len(p.tokens) - 1) for p in side] for side in sides
        ],
    }
    in_all, rate = (
        trial.compare("unknown against known", name, a, b, "greater", cases=cases, bounds=(0, None))
        for name, (a, b) in counts.items()
    )
    trial.beside(effect := trial.decide(rate), in_all.judgement, "totals, whatever the lengths")
    assert effect.verdict == "supported"
