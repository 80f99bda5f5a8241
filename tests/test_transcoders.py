"""Transcoder features and edits, against outputs recorded from circuit-tracer."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import (
    CausalcheckError,
    Direction,
    FeatureSet,
    Model,
    Set,
    SetFeatures,
    Transcoders,
    active_features,
    attribute,
    read_graph,
)
from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.features.transcoder import Transcoder
from causalcheck.engine.features.transcoder_training import train_transcoder

import tiny

STORED = Path(__file__).parent / "stored" / "circuit-tracer"
KNOWN, UNKNOWN = "Michael Jordan plays the sport of", "Michael Bat kin plays the sport of"
SITES = pytest.mark.parametrize("site", ["ln2.hook_normalized", "mlp.hook_in"])


@pytest.fixture(scope="module")
def gemma():
    return Model.load(STORED / "model", "float32")


@pytest.fixture(scope="module")
def recorded():
    return safetensors.torch.load_file(STORED / "outputs.safetensors")


@pytest.fixture(scope="module")
def transcoders():
    return Transcoders.load(STORED / "transcoders")


def changed(tmp_path, old, new):
    folder = shutil.copytree(STORED / "transcoders", tmp_path / "transcoders")
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace(old, new))
    return Transcoders.load(folder)


@SITES
def test_active_features_match_circuit_tracer(gemma, recorded, tmp_path, site):
    found = active_features(gemma, changed(tmp_path, "ln2.hook_normalized", site), [KNOWN, UNKNOWN])
    for features, name in zip(found, ("known", "unknown"), strict=True):
        expected = recorded[f"{site} {name}"]
        assert [list(row[:3]) for row in features] == expected.nonzero().tolist()
        assert len(features) > 100
        assert features.values == pytest.approx(expected[expected != 0].numpy(), abs=1e-4)


@SITES
@pytest.mark.parametrize(
    ("name", "prompt"), [("boost", UNKNOWN), ("ablate", KNOWN), ("odd", KNOWN)]
)
def test_edited_logits_match_circuit_tracer_frozen_and_live(
    gemma, recorded, tmp_path, site, name, prompt
):
    transcoders = changed(tmp_path, "ln2.hook_normalized", site)
    rows = [
        (*map(int, where), value) for *where, value in recorded[f"{site} {name} edits"].tolist()
    ]
    expected = {frozen: recorded[f"{site} {name} {frozen}"] for frozen in (True, False)}
    assert (expected[True] - expected[False]).abs().max() > 0.01
    for frozen, theirs in expected.items():
        [states] = gemma.activations([prompt], [3], "all", SetFeatures(transcoders, rows, frozen))[
            3
        ]
        ours = gemma.network.logits(states.to(gemma.network.hardware.device))[0].cpu()
        print(f"largest difference: {(ours - theirs).abs().max():.1e}")
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_an_arm_scores_the_same_alone_in_a_crowd_and_in_a_small_cache(gemma, transcoders):
    [active], random = active_features(gemma, transcoders, [KNOWN]), np.random.default_rng(0)
    arms = [
        SetFeatures(transcoders, active.sample(40, random).scaled(n / 4 + 0.1), n % 3 > 0)
        for n in range(12)
    ]
    prompts, answers = [KNOWN, UNKNOWN, KNOWN], [" golf tennis", " golf", " tennis of golf"]
    crowd = gemma.score(prompts, answers, [*arms, None])
    cramped = Model.load(STORED / "model", "float32", cache_gb=1e-5).score(prompts, answers, arms)
    for arm, together, squeezed in zip(arms, crowd, cramped, strict=False):
        for place, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
            [[alone]] = gemma.score([prompt], [answer], [arm])
            torch.testing.assert_close(
                [together[place], squeezed[place]], [alone] * 2, atol=1e-5, rtol=0
            )
    assert len({float(scores[0].sum()) for scores in crowd}) == 13


def test_a_transcoder_feature_goes_where_a_direction_goes(gemma, transcoders):
    feature = Direction.from_bytes(transcoders[1].feature(5).to_bytes())
    arms = [
        Set(feature, 9.0, "last_prompt_token"),
        SetFeatures(transcoders, [(1, 6, 5, 9.0)], False),
    ]
    single, listed, unedited = (
        arm[0] for arm in gemma.score([KNOWN], [" golf tennis"], [*arms, None])
    )
    torch.testing.assert_close(single, listed)
    assert not torch.allclose(single, unedited, atol=0.01)
    [[first], [second]] = gemma.generate([KNOWN], arms, max_new_tokens=5)
    assert (first.tokens, first.fired) == (second.tokens, 1)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_live_edit_matches_hooks_on_the_mlp(pair_of, architecture):
    model, oracle = pair_of(architecture)
    random = torch.Generator().manual_seed(0)
    W_enc, W_dec = torch.randn(2, 8, tiny.WIDTH, generator=random) / 4
    transcoder = Transcoder(1, "mlp_input", W_enc, torch.full((8,), 3.0), torch.zeros(()), W_dec)
    layer, seen = oracle.model.get_decoder().layers[1], []

    def edit(module, inputs, output):
        current = torch.relu(seen[0][0, 3].cpu() @ W_enc[2] + 3)
        output[0, 3] += ((7 - current) * W_dec[2]).to(output)

    with (
        layer.mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])),
        layer.register_forward_hook(edit),
    ):
        expected = oracle.score("Hello there", " you", None)
    arm = SetFeatures(Transcoders([transcoder]), [(1, 3, 2, 7.0)], frozen=False)
    [[ours], [unedited]] = model.score(["Hello there"], [" you"], [arm, None])
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(ours, unedited, atol=1e-3)


@pytest.mark.parametrize("frozen", [True, False])
def test_attribution_predicts_small_changes(gemma, transcoders, frozen):
    [active] = active_features(gemma, transcoders, [KNOWN])
    effects = attribute(gemma, transcoders, active, KNOWN, " golf tennis", frozen)
    places = np.argsort(-abs(effects.values))[:24]
    for place in places[::4]:
        one = active[np.array([place])]
        arms = [SetFeatures(transcoders, one.scaled(factor), frozen) for factor in (0.99, 1.01)]
        less, more = (float(arm[0].sum()) for arm in gemma.score([KNOWN], [" golf tennis"], arms))
        assert (more - less) / 0.02 == pytest.approx(effects.values[place], rel=0.02)


def test_sae_lens_files_give_the_features_that_sae_lens_gives(tmp_path):
    from sae_lens import SAE

    random = torch.Generator().manual_seed(0)
    codes = torch.randn(3000, 12, generator=random).relu() * (
        torch.rand(3000, 12, generator=random) < 0.2
    )
    inputs, outputs = (codes @ torch.randn(12, 32, generator=random) + 5 for _ in range(2))
    train_transcoder(inputs, 40 * outputs, 2, Training(features=48, k=4), tmp_path / "layer_2")
    theirs, ours = SAE.load_from_disk(tmp_path / "layer_2"), Transcoders.load(tmp_path, ["layer_2"])
    active = theirs.encode(inputs).detach()
    torch.testing.assert_close(ours[2].encode(inputs), active, atol=0.01, rtol=1e-3)
    error = (
        (theirs.decode(active) - 40 * outputs).square().sum() / (40 * outputs).var(0).sum() / 3000
    )
    assert (ours.site, float((active > 0).sum() / 3000)) == (
        "mlp_normalized",
        pytest.approx(4, rel=0.1),
    )
    assert error < 0.2


def test_circuit_tracers_layout_is_read_from_the_hub(transcoders):
    with mock.patch("huggingface_hub.snapshot_download", return_value=STORED / "transcoders"):
        assert Transcoders.load("someone/transcoders").sha256 == transcoders.sha256


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("transcoder_set", "cross_layer_transcoder", "Cross-layer and TopK"),
        ("transcoder_set", "transcoder_set\nactivation: topk", "Cross-layer and TopK"),
        ("ln2.hook_normalized", "hook_resid_pre", "reads 'hook_resid_pre'"),
        ("model_kind", "kind", "Cannot read the transcoders"),
    ],
)
def test_transcoders_that_cannot_be_run_are_refused(tmp_path, old, new, message):
    with pytest.raises(CausalcheckError, match=message):
        changed(tmp_path, old, new)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((4, 1, 0, 1.0), "no transcoder for layer 4"),
        ((1, 7, 0, 1.0), "position 7 of a prompt of 7 tokens"),
        ((1, -1, 0, 1.0), "negative"),
        ((1, 1, 48, 1.0), "has 48 features"),
        ((1, 1, 0, np.nan), "finite"),
    ],
)
def test_an_edit_that_fits_nowhere_is_refused(gemma, transcoders, row, message):
    with pytest.raises(CausalcheckError, match=message):
        gemma.score([KNOWN], [" golf"], [SetFeatures(transcoders, [(0, 1, 1, 1.0), row])])


def test_another_width_and_frozen_generation_are_refused(gemma, model, transcoders):
    with pytest.raises(CausalcheckError, match="width 16, but the model's width is 64"):
        active_features(model, transcoders, ["Hi"])
    with pytest.raises(CausalcheckError, match="frozen=False"):
        gemma.generate([KNOWN], [SetFeatures(transcoders, [])], max_new_tokens=1)


ROWS = st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.integers(-9, 9).map(float)))


@given(ROWS, ROWS, st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=5))
def test_feature_sets_behave_as_dictionaries(first, second, sources):
    def as_dict(rows):
        return {tuple(where): value for *where, value in rows}

    a, b, features = as_dict(first), as_dict(second), FeatureSet.of(first)
    assert as_dict(FeatureSet.from_bytes(features.to_bytes())) == a
    assert as_dict(features - FeatureSet.of(second)) == {k: v for k, v in a.items() if k not in b}
    assert as_dict(features.moved(sources)) == {
        (layer, place, index): value
        for (layer, position, index), value in a.items()
        for place, source in enumerate(sources)
        if source == position
    }
    assert as_dict(features.piled(9)) == {
        (layer, 9, index): max(v for k, v in a.items() if k[::2] == (layer, index))
        for layer, _, index in a
    }


def test_a_graph_from_circuit_tracer_gives_its_features_and_signed_edges(gemma, transcoders):
    graph, saved = (
        read_graph(STORED / "graph.json"),
        json.loads((STORED / "graph.json").read_bytes()),
    )
    [active] = active_features(gemma, transcoders, [graph.prompt])
    assert len(graph.features) == graph.nodes["cross layer transcoder"] > 5
    assert graph.features.values == pytest.approx(
        (active - (active - graph.features)).values, abs=1e-4
    )
    assert graph.nodes.total() == len(saved["nodes"])
    assert graph.excitatory_edges + graph.inhibitory_edges == len(saved["links"])
    assert graph.inhibitory_edges == str(saved["links"]).count("'weight': -") > 0
    [[state]] = gemma.activations([graph.prompt], [3]).values()
    assert graph.target == gemma.next_token(state).argmax()
