"""Do known entities share features that say "I know this one"?"""

from typing import TYPE_CHECKING

import pytest

from causalcheck.claims.entity_conditions import ablated, disjoint, known
from causalcheck.engine import judge_concentration, judge_no_lead
from causalcheck.fixtures import EntityTrial

if TYPE_CHECKING:
    from causalcheck.engine import Case, FeatureSet

pytestmark = pytest.mark.claim("entity_shared", over="language")


def test_shared_features_do_no_more_than_random_ones(trial: EntityTrial) -> None:
    """Ablating the features that known entities share does the same as ablating as many others."""
    shared, cases = trial.shared_features(), trial.known_cases()

    def target(case: Case) -> FeatureSet:
        return shared.within(case.known.active)

    edit = ablated("shared features", target)
    lead = trial.control(edit, disjoint(target), known, cases, "answer_percent", "less")
    effect = trial.decide(lead, judge_no_lead(lead, trial.level))
    assert effect.verdict == "supported"


def test_shared_features_concentrate_in_some_layers(trial: EntityTrial) -> None:
    """The layers that the study names hold more than their share of those features."""
    shared, rules = trial.shared_features(), trial.rules
    concentration = trial.conclude(
        judge_concentration(
            shared, rules.shared_layers, rules.smallest_effect.shared_layers, trial.level
        )
    )
    assert concentration.verdict == "supported"
