"""In fp32 the engine gives the oracle's tokens, scores and activations."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import Add, Direction, Model, Sae, Scale, Set
from causalcheck.engine.model.checkpoint import find_checkpoint

import tiny
from oracle import Oracle

POSITIONS = ["last_prompt_token", "every_step", "all_positions"]
PROMPTS = [
    "Hi",
    "Translate this: the cat sleeps",
    "Translate this: the cat sleeps on a prompt far longer than the sliding window, 你好",
]


def each_edit_and_position(feature, other, value):
    """Every kind of edit at every position, and several edits together."""
    kinds = [(Scale, 0.0), (Scale, 3.0), (Set, value), (Add, -value)]
    arms = [kind(feature, amount, at) for (kind, amount), at in product(kinds, POSITIONS)]
    together = [Scale(feature, 0.0, "all_positions"), Add(other, value, "last_prompt_token")]
    return [None, *arms, together]


def assert_same_tokens(model, oracle, prompts, arms, **decoding):
    out = model.generate(prompts, arms, **decoding)
    tokens = [[generation.tokens for generation in row] for row in out]
    assert tokens == [[oracle.generate(p, arm, **decoding) for p in prompts] for arm in arms]
    return tokens


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_tokens_for_each_edit_and_position(pair_of, architecture):
    feature, same_layer = tiny.direction(1, strength=4, bias=3), tiny.direction(1, 1, strength=4)
    first, last = tiny.direction(0, 2, strength=4), tiny.direction(tiny.DEPTH - 1, 3, strength=9)
    arms = each_edit_and_position(feature, first, value=12.0)
    arms += [[Scale(feature, 0.0), Set(same_layer, 5.0)], Add(last, 9.0)]
    tokens = assert_same_tokens(
        *pair_of(architecture), PROMPTS, arms, max_new_tokens=12, repetition_penalty=1.1
    )
    assert all(row != tokens[0] for row in tokens[1:]), "an edit did nothing, so it was not tested"


def test_tokens_on_smollm2():
    folder = find_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
    model, oracle = Model.load(folder, "float32"), Oracle(folder)
    prompts = [
        "Translate into French: The train leaves at noon.\n",
        "把这句话翻译成英语：今天很冷。\n",
    ]
    states = torch.cat(model.activations(prompts, [10])[10])
    along = states.mean(0) / states.mean(0).norm()
    feature, other = (
        Direction(10, along, 2 * along),
        tiny.direction(20, width=len(along), strength=3),
    )
    arms = each_edit_and_position(feature, other, value=300.0)
    tokens = assert_same_tokens(
        model, oracle, prompts, arms, max_new_tokens=10, repetition_penalty=1.1
    )
    assert all(row != tokens[0] for row in tokens[1:])
    assert_same_tokens(model, oracle, prompts[:1], arms[:3], max_new_tokens=10, chat=True)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("standard", {}),
        ("standard", {"normalize_activations": "constant_norm_rescale"}),
        ("jumprelu", {"apply_b_dec_to_input": False}),
        ("topk", {"k": 8}),
        ("topk", {"k": 8, "rescale_acts_by_decoder_norm": True}),
        ("topk", {"k": 8, "normalize_activations": "layer_norm"}),
    ],
)
def test_tokens_with_sae_features(model, oracle, tmp_path, architecture, settings):
    original = tiny.sae(architecture, **settings)
    original.save_model(tmp_path)
    active = original.encode(oracle.residual(PROMPTS[2], 1)) > 0
    index = int((active.float().mean(0) - 0.5).abs().argmin())  # on for some tokens, off for others
    feature = Direction.from_bytes(Sae.load(tmp_path).feature(index).to_bytes())
    oracle.saes[feature] = original, index
    arms = [None, Scale(feature, 0.0, "all_positions"), Scale(feature, 4.0), Set(feature, 30.0)]
    tokens = assert_same_tokens(model, oracle, PROMPTS, arms, max_new_tokens=12)
    assert all(row != tokens[0] for row in tokens[1:])


@pytest.mark.parametrize("at", POSITIONS)
def test_tokens_without_the_oracles_kv_cache(model, oracle, at):
    arm = Scale(tiny.direction(1, strength=4, bias=3), 0.0, at)
    [[generation]] = model.generate(PROMPTS[1:2], [arm], max_new_tokens=12)
    assert generation.tokens == oracle.generate(PROMPTS[1], arm, 12, cache=False)


def test_gemma2_caps_large_attention_logits(tmp_path):
    def enlarge_queries(model):
        for layer in model.model.layers:
            layer.self_attn.q_proj.weight *= 12

    tiny.save_model(tmp_path, "gemma2", change=enlarge_queries, attn_logit_softcapping=50.0)
    model, oracle = Model.load(tmp_path, "float32"), Oracle(tmp_path)
    [[capped]] = assert_same_tokens(model, oracle, PROMPTS[2:], [None], max_new_tokens=8)
    for layer in oracle.model.model.layers:
        layer.self_attn.attn_logit_softcapping = None
    assert oracle.generate(PROMPTS[2], None, 8) != capped


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_scores(pair_of, architecture):
    model, oracle = pair_of(architecture)
    arms = each_edit_and_position(tiny.direction(1, bias=1), tiny.direction(2, 1), value=5.0)
    continuations = ["!", " and wakes up after a long, long afternoon in the sun", " 再见"]
    scores = model.score(PROMPTS, continuations, arms)
    expected = [
        [oracle.score(*pair, arm) for pair in zip(PROMPTS, continuations, strict=True)]
        for arm in arms
    ]
    torch.testing.assert_close(scores, expected, atol=2e-4, rtol=0)
    starts = model.score(PROMPTS, continuations, max_tokens=2)[0]
    torch.testing.assert_close(starts, [row[:2] for row in expected[0]], atol=2e-4, rtol=0)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_activations_with_the_last_layer_before_the_final_norm(pair_of, architecture):
    model, oracle = pair_of(architecture)
    layers = [tiny.DEPTH - 1, 0]
    expected = {layer: [oracle.residual(p, layer) for p in PROMPTS] for layer in layers}
    torch.testing.assert_close(
        model.activations(PROMPTS, layers, "all"), expected, atol=5e-4, rtol=0
    )
    chosen = model.activations(PROMPTS, [0], [1, -1])[0]
    torch.testing.assert_close(
        chosen, [states[[1, -1]] for states in expected[0]], atol=5e-4, rtol=0
    )


FEATURES = [tiny.direction(layer, seed=layer, strength=4) for layer in range(tiny.DEPTH)]
EDITS = st.builds(
    lambda kind, *arguments: kind(*arguments),
    st.sampled_from([Scale, Set, Add]),
    st.sampled_from(FEATURES),
    st.sampled_from([0.0, 1.0, 3.0]),
    st.sampled_from(POSITIONS),
)


@given(
    # Two letters make prompts that repeat, share a start, or are the start of another.
    prompts=st.lists(st.text("ab", min_size=1, max_size=5), min_size=1, max_size=4),
    arms=st.lists(st.lists(EDITS, max_size=3), min_size=1, max_size=4),
    slots=st.sampled_from([1, 20, 50, 1000]),
)
def test_tokens_for_any_arms_within_any_budget(folder_of, oracle, prompts, arms, slots):
    model = Model.load(folder_of("llama"), "float32", cache_gb=slots * 1024 / 2**30)
    assert_same_tokens(model, oracle, prompts, arms, max_new_tokens=5, repetition_penalty=1.3)
