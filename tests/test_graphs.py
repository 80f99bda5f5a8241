"""Attribution graphs, against circuit-tracer's recorded ones and against their own definition."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from causalcheck.engine import (
    CausalcheckError,
    Model,
    SetFeatures,
    Transcoders,
    active_features,
    attribution_graph,
    read_graph,
)
from causalcheck.engine.features.transcoder import Transcoder
from causalcheck.engine.graphs.edges import Tracer

import tiny
from test_adapters import save_adapter
from test_docs import samples

STORED = Path(__file__).parent / "stored" / "circuit-tracer"
RECORDED = np.load(STORED / "graphs.npz")
PROMPT = "Michael Jordan plays the sport of"
BOTH = pytest.mark.parametrize("name", ["gemma", "llama"])


@cache
def loaded(name, dtype="float32"):
    folder = STORED if name == "gemma" else STORED / name
    return Model.load(folder / "model", dtype), Transcoders.load(folder / "transcoders")


@cache
def graph_of(name):
    return attribution_graph(*loaded(name), PROMPT)


def random_transcoders(seed, site, layers=range(tiny.DEPTH), skip=False):
    random = torch.Generator().manual_seed(seed)

    def one(layer):
        square = torch.randn(3, tiny.WIDTH, tiny.WIDTH, generator=random) / tiny.WIDTH**0.5
        b_enc, b_dec = torch.randn(2, tiny.WIDTH, generator=random) / 4
        encoder = square[0, :12], b_enc[:12], torch.tensor(0.3)
        return Transcoder(
            layer, site, *encoder, square[1, :12], None, b_dec, square[2] if skip else None
        )

    return Transcoders(map(one, layers))


@BOTH
def test_nodes_and_weights_match_circuit_tracer(name):
    graph, weights = graph_of(name), RECORDED[f"{name} weights"]
    logits = [node for node in graph.node_list if node.kind == "logit"]
    assert [list(row[:3]) for row in graph.features] == RECORDED[f"{name} features"].tolist()
    assert [node.feature for node in logits] == RECORDED[f"{name} logits"].tolist()
    for ours, theirs in [
        (graph.features.values, "activations"),
        ([node.token_prob for node in logits], "probabilities"),
        (graph.weights, "weights"),
    ]:
        np.testing.assert_allclose(ours, RECORDED[f"{name} {theirs}"], rtol=0, atol=1e-4)
    assert (graph.excitatory_edges, graph.inhibitory_edges) == (
        (weights > 0).sum(),
        (weights < 0).sum(),
    )
    assert graph.inhibitory_edges > 1000
    assert graph.greatest_weights(5) == pytest.approx(np.sort(weights, None)[:-6:-1], abs=1e-4)
    assert (graph.greatest_weight, graph.target) == (
        graph.greatest_weights(1)[0],
        logits[0].feature,
    )


@BOTH
@pytest.mark.parametrize("thresholds", [(0.8, 0.98), (0.5, 0.7)])
def test_pruning_keeps_circuit_tracers_nodes_and_edges(name, thresholds):
    graph, kept = graph_of(name), RECORDED[f"{name} nodes {thresholds}"]
    pruned, ids = graph.prune(*thresholds), np.array([node.node_id for node in graph.node_list])
    assert [node.node_id for node in pruned.node_list] == ids[kept].tolist()
    targets, sources = RECORDED[f"{name} edges {thresholds}"].nonzero()
    expected = zip(ids[sources], ids[targets], graph.weights[targets, sources], strict=True)
    assert list(pruned.links()) == list(expected)
    influence = [node.influence or 1 for node in pruned.node_list]  # a logit has none
    assert influence == pytest.approx(RECORDED[f"{name} influence"][kept], abs=1e-4)
    assert 0 < pruned.edges < graph.edges / 2


@pytest.mark.parametrize("family", tiny.FAMILIES)
@settings(max_examples=6)
@given(
    text=st.text("ab c", min_size=1, max_size=15),
    seed=st.integers(0, 999),
    site=st.sampled_from(["mlp_input", "mlp_normalized", "mlp_residual"]),
    layers=st.sampled_from([(0, 1, 2, 3), (1, 3), (0, 2)]),
    skip=st.booleans(),
)
def test_incoming_edges_and_bias_add_up_to_the_preactivation(
    pair_of, family, text, seed, site, layers, skip
):
    """The sums are set against the engine's own forward pass, which the graph does not use."""
    model, site = pair_of(family)[0], "mlp_input" if family == "olmo2" else site
    check_sums(model, random_transcoders(seed, site, layers, skip), text)


def check_sums(model, transcoders, text):
    graph = attribution_graph(model, transcoders, text)
    sums, [active] = graph.weights.sum(1) + graph.bias, active_features(model, transcoders, [text])
    assert graph.features.keys.tolist() == active.keys.tolist()
    assert sums[: len(active)] == pytest.approx(active.values, abs=2e-4, rel=1e-4)
    if not getattr(model.network.decoder.config, "final_logit_softcapping", None):
        logits = [node for node in graph.node_list if node.kind == "logit"]
        [[state]] = model.activations([text], [tiny.DEPTH - 1]).values()
        [log_p] = model.next_token(state)
        expected = (log_p - log_p.mean())[[node.feature for node in logits]]
        assert sums[-len(logits) :] == pytest.approx(expected.cpu().numpy(), abs=2e-4)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_is_part_of_the_graph(folder_of, tmp_path):
    save_adapter(tmp_path, folder_of("llama"), target_modules=["v_proj", "o_proj", "lm_head"])
    check_sums(Model.load(tmp_path, "float32"), random_transcoders(0, "mlp_input"), "a cab")


def test_predicted_effects_sum_every_path():
    graph = graph_of("gemma")
    count, size = len(graph.features), len(graph.node_list)
    per_unit = graph.weights.astype(float)
    per_unit[:, :count] /= graph.features.values
    paths = np.linalg.inv(np.eye(size) - per_unit)[:, :count] * graph.features.values
    worth = np.array([n.is_target_logit - n.token_prob for n in graph.node_list])
    assert graph.predicted_effects().values == pytest.approx(worth @ paths, abs=1e-3, rel=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gives_nearly_the_same_edges(dtype):
    exact, half = graph_of("llama"), attribution_graph(*loaded("llama", dtype), PROMPT)
    ours, theirs = ({link[:2]: link[2] for link in graph.links()} for graph in (exact, half))
    common = ours.keys() & theirs.keys()
    assert len(common) > 0.9 * len(ours)
    assert np.corrcoef([[ours[k], theirs[k]] for k in common], rowvar=False)[0, 1] > 0.995


def test_a_graph_leaves_the_model_as_it_was():
    model, transcoders = loaded("gemma")
    arms = [None, SetFeatures(transcoders, [(1, 2, 5, 9.0)])]
    before = model.score([PROMPT], [" golf"], arms)
    attribution_graph(model, transcoders, PROMPT)
    assert model.score([PROMPT], [" golf"], arms) == before


def test_less_memory_means_smaller_batches_and_then_a_refusal_before_any_pass(monkeypatch):
    batches, backward, whole = [], Tracer._backward, graph_of("gemma")
    monkeypatch.setattr(Tracer, "_backward", lambda s, t: batches.append(len(t)) or backward(s, t))
    graph = attribution_graph(*loaded("gemma"), PROMPT, memory_gb=4.7e-4)
    assert len(batches) > graph.prompt_tokens  # with room, there is one for each position
    np.testing.assert_allclose(graph.weights, whole.weights, atol=1e-5)

    batches.clear()
    with pytest.raises(
        CausalcheckError, match=rf"7 tokens with {len(whole.features)} active .* GiB"
    ):
        attribution_graph(*loaded("gemma"), PROMPT, memory_gb=2e-4)
    monkeypatch.setattr("causalcheck.engine.graphs.compute.freeze", None)
    with pytest.raises(CausalcheckError, match="The graph of 7 tokens needs at least"):
        attribution_graph(*loaded("gemma"), PROMPT, memory_gb=1e-5)
    assert batches == []


def test_a_prompt_of_one_token_has_no_features():
    graph = attribution_graph(*loaded("gemma"), (2,), max_logits=2).prune()
    assert (graph.nodes, graph.edges) == ({"embedding": 1, "logit": 2}, 2)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (PROMPT, {"max_logits": 0}, "max_logits is 0"),
        (PROMPT, {"logit_mass": float("nan")}, "logit_mass is nan"),
        (PROMPT, {"memory_gb": -1}, "memory_gb is -1"),
        ((2, 99), {}, "tokens run from 0 to 12"),
        ("golf " * 70, {}, "64"),
    ],
)
def test_bad_input_is_refused(prompt, options, message):
    with pytest.raises(CausalcheckError, match=message):
        attribution_graph(*loaded("gemma"), prompt, **options)


def test_thresholds_are_shares():
    graph = graph_of("llama")
    with pytest.raises(CausalcheckError, match="Give 0 to 1"):
        graph.prune(80)
    assert graph.prune(0, 0).edges < graph.prune().edges < graph.prune(1, 1).edges <= graph.edges


def test_a_saved_graph_is_circuit_tracers_own_but_for_the_errors_ids(tmp_path):
    graph = attribution_graph(*loaded("gemma"), PROMPT, max_logits=1).prune(0.8, 0.8)
    graph.save(tmp_path / "graph.json", scan="test")
    text = (tmp_path / "graph.json").read_text("utf-8")
    ours, theirs = json.loads(text), json.loads((STORED / "graph.json").read_bytes())
    assert ours["metadata"] == theirs["metadata"] | {"info": {"generator": {"name": "causalcheck"}}}
    assert ours["qParams"] == theirs["qParams"]
    ids = {}
    for node, other in zip(ours["nodes"], theirs["nodes"], strict=True):
        ids[node["node_id"]] = other["node_id"]
        alike = node.keys() - ({"node_id", "jsNodeId"} if node["feature"] == -1 else set())
        assert {k: node[k] for k in alike} == pytest.approx({k: other[k] for k in alike}, abs=1e-4)
    assert len(ids) == len(ours["nodes"])
    assert [(ids[e["source"]], ids[e["target"]], e["weight"]) for e in ours["links"]] == [
        (e["source"], e["target"], pytest.approx(e["weight"], abs=1e-4)) for e in theirs["links"]
    ]


@pytest.mark.parametrize("pruned", [True, False])
def test_a_saved_graph_reads_back(tmp_path, pruned):
    graph = graph_of("llama").prune() if pruned else graph_of("llama")
    graph.save(tmp_path / "new" / "graph.json")
    read = read_graph(tmp_path / "new" / "graph.json")
    for name in ("prompt", "prompt_tokens", "target", "nodes", "inhibitory_edges", "node_list"):
        assert getattr(read, name) == getattr(graph, name)
    assert (list(read.features), list(read.links())) == (list(graph.features), list(graph.links()))


def test_saving_overwrites_only_our_own_and_lists_a_graph_once(tmp_path, monkeypatch):
    graph, index = graph_of("llama").prune(), tmp_path / "graph-metadata.json"
    index.write_text('{"graphs": [{"slug": "theirs"}], "kept": 1}')
    for _ in range(2):
        graph.save(tmp_path / "ours.json", listed=True)
    listed = json.loads(index.read_bytes())
    assert ([each["slug"] for each in listed["graphs"]], listed["kept"]) == (["theirs", "ours"], 1)

    index.write_text("mine")
    (tmp_path / "notes.json").write_text("mine")
    for name, message in [
        ("notes.json", "not a graph as causalcheck saved it"),
        ("new.json", "not the viewer's list"),
        ("graph.pt", "such as graph.json"),
        ("notes.json/below.json", "Cannot write"),
    ]:
        with pytest.raises(CausalcheckError, match=message):
            graph.save(tmp_path / name, listed=True)
    monkeypatch.setattr("causalcheck.engine.graphs.graph.MOST_SAVED_EDGES", 10)
    with pytest.raises(CausalcheckError, match=r"Save graph\.prune"):
        graph.save(tmp_path / "new.json")
    assert (index.read_text(), (tmp_path / "notes.json").read_text()) == ("mine", "mine")
    assert len(list(tmp_path.iterdir())) == 3


def test_the_manuals_sample(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").symlink_to(STORED.parents[1])
    exec(samples("graphs.md", "python")[0], {})
    assert f"{graph_of('gemma').prune().edges} edges" in capsys.readouterr().out
