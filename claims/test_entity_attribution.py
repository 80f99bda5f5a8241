"""Can a few features, picked for their effect, do what thousands of active ones cannot?"""

from functools import partial

import pytest

from causalcheck.claims.entity_conditions import known, top_of_a_draw, top_of_its_own
from causalcheck.engine import judge_graph
from causalcheck.fixtures import EntityTrial


@pytest.mark.claim("entity_attribution", over="language")
def test_a_sparse_top_set_beats_draws_picked_alike(trial: EntityTrial) -> None:
    """Ablating an entity's top own features lowers its answer more than the top of a random set."""
    cases, count = trial.known_cases(), trial.rules.top_features
    attributions = {case.pair.id: trial.entities.attributions(case.known) for case in cases}
    edit, draws = top_of_its_own(attributions, count), partial(top_of_a_draw, attributions, count)
    effect = trial.decide(trial.control(edit, draws, known, cases, "answer_percent", "less"))
    assert effect.verdict == "supported"


@pytest.mark.claim("entity_attribution", over="graph")
def test_a_graphs_features_beat_the_disjoint_control(trial: EntityTrial) -> None:
    """Ablating an attribution graph's features lowers its target more than others picked for it."""
    graph = trial.conclude(judge_graph(trial.lab, trial.rules.graphs[trial.setting]))
    assert graph.verdict == "supported"
