"""An attribution graph says what causes a prediction. Do real ablations bear it out?

A graph explains the likeliest next token, so these claims score that one, right or wrong.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pytest

from causalcheck.claims.entity_conditions import known
from causalcheck.engine import Condition, FeatureSet, all_of, correlation
from causalcheck.fixtures import EntityTrial

if TYPE_CHECKING:
    from causalcheck.engine import Case, Probe, Traced

pytestmark = pytest.mark.claim("entity_graph", over="language")


def on_their_targets(trial: EntityTrial) -> tuple[list[Case], dict[str, Traced]]:
    cases = trial.cases()
    graphs = dict(
        zip((c.pair.id for c in cases), trial.graphs([c.known for c in cases]), strict=True)
    )
    return [replace(c, known=c.known.answering((graphs[c.pair.id].target,))) for c in cases], graphs


def test_a_computed_graphs_features_beat_others_picked_for_the_target(trial: EntityTrial) -> None:
    """Ablating a graph's top features lowers its target more than others picked for attribution."""
    (cases, graphs), count = on_their_targets(trial), trial.rules.top_features
    top = {id_: graph.supporting(count) for id_, graph in graphs.items()}
    others = {c.pair.id: trial.entities.attributions(c.known) - top[c.pair.id] for c in cases}
    for case in cases[:1]:
        trial.show_graph(case.known, graphs[case.pair.id])

    def drawn(draw: int, case: Case) -> Probe:
        pool, as_many = others[case.pair.id], len(top[case.pair.id])
        half = pool.sample(len(pool) // 2, case.random("graph", draw))
        return case.known.probe(half.top(as_many).scaled(0))

    def draws(draw: int) -> Condition:
        return Condition("others picked for the target", partial(drawn, draw))

    edit = Condition(
        f"the graph's top {count} ablated", lambda c: c.known.probe(top[c.pair.id].scaled(0))
    )
    unedited = Condition("known, on the graph's target", known)
    effect = trial.decide(trial.control(edit, draws, unedited, cases, "answer_percent", "less"))
    assert effect.verdict == "supported"


def test_a_graphs_edges_predict_ablations(trial: EntityTrial) -> None:
    """A graph's edges predict what ablating a feature does, and better than its activation does."""
    cases, graphs = on_their_targets(trial)
    predictions = [FeatureSet.of(graph.influential) for graph in graphs.values()]
    found = trial.losses([case.known for case in cases], predictions)
    by_edges, by_activation = [], []
    for case, predicted, losses in zip(cases, predictions, found, strict=True):
        activations = dict(zip(case.known.active.keys, case.known.active.values, strict=True))
        by_edges.append(correlation(predicted.values.tolist(), losses))
        by_activation.append(correlation([activations.get(k, 0) for k in predicted.keys], losses))
    rivals = {"no prediction": [0.0] * len(cases), "activations": by_activation}
    findings = [
        trial.compare(
            f"edges against {name}",
            "correlation",
            rival,
            by_edges,
            "greater",
            cases=cases,
            bounds=(-1, 1),
        )
        for name, rival in rivals.items()
    ]
    assert all_of([trial.decide(finding) for finding in findings]).verdict == "supported"
