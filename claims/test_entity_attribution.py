"""Can a few features, picked for their effect, do what thousands of active ones cannot?"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from causalcheck.claims.entity_conditions import ablated, disjoint, known
from causalcheck.engine import judge_graph
from causalcheck.fixtures import EntityTrial

if TYPE_CHECKING:
    from causalcheck.engine import Case, FeatureSet


@pytest.mark.claim("entity_attribution", over="language")
def test_a_sparse_top_set_beats_the_disjoint_control(trial: EntityTrial) -> None:
    """Ablating the few own features that add most to the answer lowers it more than others do."""
    cases, count, top = trial.known_cases(), trial.rules.top_features, {}
    for case in cases:
        effects = trial.entities.attributions(case.known)
        own = effects - (effects - case.own("span"))
        top[case.pair.id] = own[(-own.values).argsort(kind="stable")[:count]]

    def target(case: Case) -> FeatureSet:
        return top[case.pair.id]

    edit = ablated(f"top {count} features", target)
    effect = trial.decide(
        trial.control(edit, disjoint(target), known, cases, "answer_percent", "less")
    )
    assert effect.verdict == "supported"


@pytest.mark.claim("entity_attribution", over="graph")
def test_a_graphs_features_beat_the_disjoint_control(trial: EntityTrial) -> None:
    """Ablating an attribution graph's features lowers its target more than ablating others."""
    graph = trial.conclude(judge_graph(trial.lab, trial.rules.graphs[trial.setting]))
    assert graph.verdict == "supported"
