"""Discovery and the controls' draws, against slow and plain versions of each."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from causalcheck.engine import CausalcheckError, Lab, Sae, Scale, load_study, random_directions
from causalcheck.engine.papers.translation.slots import slots
from causalcheck.engine.tasks.parallel import ParallelTask

import tiny

LAYERS, SETTINGS, ROWS = [0, 2], ["en2fr_en", "zh2ja_zh"], 3
RULE = {"active_share": 0.5, "mean_activation": 0.3, "top": 4}


@pytest.fixture(scope="module")
def saes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saes")
    made = {k: tiny.sae("jumprelu", f"blocks.{k}.hook_resid_post", size=96, seed=k) for k in LAYERS}
    for layer, sae in made.items():
        sae.save_model(folder / f"layer_{layer}")
    return folder, made


@pytest.fixture
def lab_with(folder_of, saes, tmp_path):
    keys = [f"model.name={folder_of('llama')}", "model.dtype=float32", "feature={layer=2, index=5}"]
    keys += [f"dictionaries.sae={saes[0]}", "dictionaries.sae_id=layer_{layer}"]
    keys += [f"discovery={{layers={LAYERS}, settings={SETTINGS}, rows={ROWS}}}"]
    keys += [f"discovery.{key}={value}" for key, value in RULE.items()]
    return lambda *more: Lab(load_study("smol", [*keys, *more]), tmp_path)


def slots_of(lab, setting):
    return slots(
        ParallelTask(setting, lab.tasks.parallel), lab.study.discovery, lab.study.prompts.chat
    )


def byte_positions(slot):
    """The tiny tokenizer has BOS, then a token a byte."""
    ends = (slot.source_start, slot.target_name_end, None)
    return [len((slot.prompt + slot.answer)[:end].encode()) for end in ends]


@pytest.mark.parametrize("top_per", ["layer", "model"])
@torch.no_grad()
def test_both_stages_match_one_prompt_and_one_feature_at_a_time(lab_with, saes, oracle, top_per):
    lab, made = lab_with(f"discovery.top_per={top_per}"), saes[1]
    for setting in SETTINGS:
        each, expected = slots_of(lab, setting), set()
        assert len(each) == 3 * ROWS
        for position in range(3):
            ranked = []
            for layer, sae in made.items():
                states = [
                    oracle.residual(s.prompt + s.answer, layer)[byte_positions(s)[position]]
                    for s in each
                ]
                passing = [
                    (float(column[column > 0].mean()), (layer, index))
                    for index, column in enumerate(sae.encode(torch.stack(states)).T)
                    if (column > 0).sum() > RULE["active_share"] * len(each)
                    and column[column > 0].mean() > RULE["mean_activation"]
                ]
                ranked += sorted(passing, reverse=True)[: RULE["top"]]
            ranked = sorted(ranked, reverse=True)[: RULE["top"] if top_per == "model" else None]
            expected |= {id_ for _, id_ in ranked}
        found = lab.discovery.candidates[setting]
        assert {candidate.id for candidate in found} == expected

        tested = [candidate for candidate in found if candidate.first_component is not None]
        assert 0 < len(tested) < len(found)
        for candidate in tested[:3]:
            layer, index = candidate.id
            feature = Sae(made[layer]).feature(index)
            oracle.saes[feature] = made[layer], index
            deltas = []
            for slot in each:
                before = oracle.residual(slot.prompt, tiny.DEPTH - 1)[-1]
                with oracle.hooked(
                    Scale(feature, 0, "last_prompt_token"), oracle.ids(slot.prompt), False
                ):
                    delta = oracle.residual(slot.prompt, tiny.DEPTH - 1)[-1] - before
                if delta.norm() > 1e-2:
                    deltas.append((delta / delta.norm()).numpy())
            spectrum = np.linalg.svd(np.array(deltas), compute_uv=False) ** 2
            assert candidate.fires == len(deltas) / len(each)
            assert candidate.first_component == pytest.approx(
                spectrum[0] / spectrum.sum(), abs=1e-3
            )


@pytest.mark.parametrize("chat", [False, True])
def test_positions_come_from_the_template_even_if_the_sentence_repeats_it(lab_with, chat):
    templates = 'prompts.templates.en=["猫 {text} into {target}: \\n", "{text}!"]'
    lab = lab_with(templates, "discovery.strip_prompts=true", f"prompts.chat={chat}")
    corpus = replace(
        lab.tasks.parallel.corpus, columns={"en": ["猫 into French"], "fr": ["into é"]}
    )
    tokenizer, texts = lab.executor.model.tokenizer, []
    lab.tasks.parallel.discovery_split = corpus, [0]
    for slot in slots(lab.tasks["en2fr_en"], lab.study.discovery, lab.study.prompts.chat):
        tokens, positions = slot.positions(tokenizer, chat)
        texts.append(sorted(tokenizer.decode(tokens[: end + 1]) for end in positions.values()))
    start, join = ("user: ", "model: ") if chat else ("", " ")
    named = f"{start}猫 猫 into French into French"
    assert texts[0] == [f"{start}猫 ", named, f"{named}:{join}into é"]
    assert texts[1] == [start] * chat + [f"{start}猫 into French!{join}into é"]


def test_layers_share_one_pass_and_a_stored_discovery_loads_nothing(lab_with):
    lab = lab_with()
    with mock.patch.object(lab.executor.model, "read", wraps=lab.executor.model.read) as read:
        found = lab.discovery
    assert [call.args[2] for call in read.call_args_list] == [LAYERS, [3], [3]]
    with mock.patch.object(Sae, "read", side_effect=AssertionError):
        again = lab_with("discovery.stage_two=final_layer", "discovery.consistency=0.5")
        assert again.discovery.candidates == found.candidates
        assert not again.executor.is_loaded
    assert not lab_with("discovery.top=5").groups["recurrent_features"].is_stored("en2fr_en")


def test_random_directions_keep_the_coefficient_and_the_norm(lab_with):
    lab = lab_with()
    hidden = torch.randn(64, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    draws = list(lab.groups.features("random_directions", "en2fr_en").values())
    assert len({draw.sha256 for draw in draws}) == 39
    assert all(draw.activation(hidden).equal(lab.feature.activation(hidden)) for draw in draws)
    norms = [float(draw.write.norm()) for draw in draws]
    assert norms == pytest.approx([float(lab.feature.write.norm())] * 39)
    more = list(lab_with().groups.features("random_directions", "en2fr_en", 78).values())
    assert [draw.sha256 for draw in more[:39]] == [draw.sha256 for draw in draws]


@pytest.mark.parametrize("discovery_rows", [6, 0])
def test_random_directions_follow_the_states_covariance(lab_with, oracle, discovery_rows):
    keys = f"data.discovery_rows={discovery_rows}", "data.limit=5", "decoding.max_new_tokens=1"
    lab = lab_with(*keys)
    evaluated, typical = lab.prompts("en2fr_en"), lab.tasks["en2fr_en"].typical()
    prompts = [example.prompt for example in typical]
    assert (len(evaluated), len(prompts)) == (5, discovery_rows or 5)
    assert set(prompts).isdisjoint(evaluated) if discovery_rows else prompts == evaluated

    states = torch.cat([oracle.residual(prompt, 2)[1:] for prompt in prompts]).numpy()
    expected = np.random.default_rng(0).multivariate_normal(
        [0] * tiny.WIDTH, np.cov(states.T), 9000
    )
    found = lab.groups.features("random_directions", "en2fr_en", 9000).values()
    expected, found = (
        np.cov((each / np.linalg.norm(each, axis=1, keepdims=True)).T)
        for each in (expected, np.array([draw.write for draw in found]))
    )
    isotropic = np.eye(tiny.WIDTH) / tiny.WIDTH
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(isotropic - expected)


def test_an_attention_sink_does_not_decide_the_random_directions():
    states = torch.randn(200, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    states[7, 0] = 5000
    draws = random_directions(tiny.direction(0), states)
    assert max(abs(draw.write[0] / draw.write.norm()) for draw in draws) < 0.5
    with pytest.raises(CausalcheckError, match="all the same"):
        random_directions(tiny.direction(0), torch.ones(5, tiny.WIDTH))


@torch.no_grad()
def test_matched_features_fire_as_often_and_move_the_state_as_far(lab_with, saes, oracle):
    lab, sae = lab_with("selection.discovery_rows=6", "decoding.max_new_tokens=8"), saes[1][2]
    states = []
    for example in lab.tasks["en2fr_en"].discovery():
        last = len(example.prompt.encode())
        states.append(oracle.residual(example.prompt + example.reference, 2)[last : last + 8])
    activations = sae.encode(torch.cat(states))
    firing = (activations > 0).float().mean(0)
    draws = lab.groups.features("matched_features", "en2fr_en").values()
    chosen = [draw.index for draw in draws]
    others = [index for index in range(96) if index not in (5, *chosen) and firing[index] > 0]
    distance = (firing - firing[5]).abs()
    assert (len(set(chosen)), 5 in chosen, bool(firing[5] > 0)) == (39, False, True)
    assert distance[chosen].max() <= distance[others].min() + 1e-6
    size = float(activations[:, 5].mean() * sae.W_dec[5].norm())
    sizes = [float(activations[:, draw.index].mean() * draw.write.norm()) for draw in draws]
    assert sizes == pytest.approx([size] * 39, rel=1e-3)
