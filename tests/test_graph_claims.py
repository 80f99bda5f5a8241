"""The claims about attribution graphs. `test_planted_verdicts.py` has a case of each verdict."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from causalcheck.engine import Traced
from causalcheck.engine.stats.drawing import DrawnEdge, DrawnNode, GraphDrawing
from causalcheck.reports.graph_chart import graph as chart_of
from causalcheck.reports.sheet import Sheet

import planted_entities

PROMPT = "{entity} lives in"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return planted_entities.save_study(tmp_path_factory.mktemp("graphs"))


@pytest.fixture
def claims(run, study, tmp_path):
    def claims(selection, transcoders, names=("{name}", "Nobody"), **keys):
        keys |= {
            "entities__pairs": planted_entities.save_pairs(tmp_path / "p.csv", en=(PROMPT, *names)),
            "entities__languages": '["en"]',
            "entities__smallest_effect__inhibitory_edges": 5,
            "transcoders__source": study.with_name(transcoders),
        }
        return run("-k", selection, study=study, **keys)

    return claims


def test_a_twin_that_is_only_longer_passes_the_published_count_alone(claims):
    [claim] = claims(
        "inhibitory", "inhibiting", ("{name}", "{name} {name} of the old town by the sea")
    ).report["claims"]
    assert claim["verdict"] == "refuted"
    assert "(totals, whatever the sizes), it is supported" in claim["reason"]


def test_the_report_draws_the_first_pairs_graph(claims):
    result = claims("computed_graphs", "faithful")
    [drawing] = result.report["claims"][0]["drawings"]
    entity = drawing["tokens"][1]
    assert {"kind": "feature", "layer": 0, "position": 1, "label": entity[1:]} in drawing["nodes"]
    page = (result.folder / "report.html").read_text("utf-8")
    assert f"embedding at {entity} to feature {entity[1:]} of layer 0 at {entity}: +0.99" in page


def test_a_drawing_shows_signs_without_colour_and_keeps_text_as_text():
    nodes = [DrawnNode("embedding", -1, 0, ""), DrawnNode("logit", 2, 1, "</text>&")]
    nodes += [DrawnNode("feature", 1, 1, label) for label in ("7", "8")]
    edges = [DrawnEdge(0, 2, 4.0), DrawnEdge(2, 1, -1.0)]
    chart = chart_of(GraphDrawing("<b>", "", ["<script>", "\n"], nodes, edges))
    _, excitatory, inhibitory, *drawn = (group.shapes[0] for group in chart.bands[0].groups)
    assert [(e.is_dashed, e.width) for e in (excitatory, inhibitory)] == [(False, 3), (True, 1.5)]
    assert len({(pin.x, pin.y) for pin in drawn}) == len(nodes)
    texts = set(ElementTree.fromstring(Sheet(chart).svg()).itertext())
    assert {"<b>", "<script>", "\\n", "</text>&"} <= texts


def test_edges_must_predict_ablations_better_than_activations_do(claims):
    [claim] = claims("edges_predict", "circuit").report["claims"]  # whose activations are as good
    assert [effect["verdict"] for effect in claim["effects"]] == ["supported", "inconclusive"]
    assert claim["verdict"] == "inconclusive"


@pytest.mark.parametrize("among", [1, 3, 6, 7, 99])
def test_the_expected_greatest_weight_is_the_mean_over_all_draws(among):
    weights = [9.0, 4.0, 3.5, 2.0, 1.0, 0.5, 0.25]
    graph = Traced(0, len(weights), 0, weights, [], [], None)
    expected = np.mean([max(draw) for draw in combinations(weights, min(among, len(weights)))])
    assert graph.log_greatest_weight(among) == pytest.approx(np.log(expected))
    assert graph.log_greatest_weight() == pytest.approx(np.log(9))
