"""In fp32 every kind of site and edit gives what plain Transformers does with hooks at batch 1."""

from functools import cache

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import Add, CausalcheckError, Direction, Model, Sae, Scale, Set
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sites import Site

import tiny
from oracle import Change, SiteOracle, edits
from site_cases import PROMPTS, REFERENCES, SOURCES, assert_parity, each_site_and_edit


@pytest.fixture(scope="module")
def site_pair_of(folder_of):
    return cache(lambda name: (Model.load(folder_of(name), "float32"), SiteOracle(folder_of(name))))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_site_and_edit_on_a_small_model(site_pair_of, family):
    model, oracle = site_pair_of(family)
    arms = each_site_and_edit(model, SOURCES, REFERENCES)
    assert_parity(model, oracle, PROMPTS, ["a", " yes"], ["b", " no"], arms)


@pytest.mark.parametrize(
    ("name", "oracles_dtype"),
    [
        ("openai-community/gpt2", torch.float32),
        # In fp32, Transformers' own eager and fused attention differ by more than 1e-3 on Pythia.
        ("EleutherAI/pythia-70m", torch.float64),
    ],
)
def test_each_site_and_edit_on_real_weights(name, oracles_dtype):
    folder = find_checkpoint(name)
    model, oracle = Model.load(folder, "float32"), SiteOracle(folder, oracles_dtype)
    prompts, sources = ["Mary met John, and John thanked"], ["Anna met Paul, and Tom thanked"]
    arms = each_site_and_edit(model, sources, ["Kate saw Bob, and Tim called", *sources])
    assert_parity(model, oracle, prompts, [" Mary"], [" John"], arms, new_tokens=2)
    # Only weights of a real size are packed, so the small models do not show this for them.
    beside = model.logit_difference(prompts, [" Mary"], [" John"], list(map(edits, arms)))
    assert model.logit_difference(prompts, [" Mary"], [" John"], [edits(arms[8])]) == beside[8:9]


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_kl_divergence(site_pair_of, family):
    model, oracle = site_pair_of(family)
    arms = each_site_and_edit(model, SOURCES, REFERENCES)[::3]
    for text in ("", " so on"):
        found = model.kl_divergence(PROMPTS, list(map(edits, arms)), [text] * 2 if text else None)
        rest = oracle.ids(text)[1:-1]

        def divergence(arm, number, rest=rest):
            p, q = (oracle.log_probabilities(PROMPTS[number], rest, a, number) for a in ([], arm))
            return float((p.exp() * (p - q)).sum(-1).mean())

        expected = [[divergence(arm, number) for number in (0, 1)] for arm in arms]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert found[0] == [0, 0] < found[1]


@pytest.mark.parametrize(
    ("family", "hook", "kind", "settings"),
    [
        ("gemma2", "blocks.1.hook_attn_out", "attention", {"architecture": "jumprelu"}),
        ("gemma2", "blocks.1.hook_mlp_out", "mlp", {"architecture": "topk", "k": 16}),
        ("gpt_neox", "layers.1.attention", "attention", {"architecture": "standard"}),
        ("gpt_neox", "gpt_neox.layers.1.mlp", "mlp", {"architecture": "standard"}),
        ("gpt2", "blocks.1.attn.hook_z", "head", {"architecture": "standard"}),
    ],
)
def test_an_sae_of_a_sublayer_acts_there(site_pair_of, tmp_path, family, hook, kind, settings):
    model, oracle = site_pair_of(family)
    original = tiny.sae(site=hook, **settings)
    original.save_model(tmp_path)
    sae, values = Sae.load(tmp_path), oracle.clean(oracle.ids(PROMPTS[0]))[1, kind].cpu()
    [read] = model.activations(PROMPTS[:1], [1], "all", site=sae.site)[1]
    torch.testing.assert_close(read, values, atol=1e-4, rtol=0)
    index = int(sae.encode(values)[-1].argmax())
    feature = Direction.from_bytes(sae.feature(index).to_bytes())
    oracle.saes[feature] = original, index
    beside = Change([Site("head", 1, 0), Site("mlp", 1)], [-2])
    arms = [
        [],
        [Scale(feature, 0.0, "all_positions")],
        [Set(feature, 20.0)],
        [Add(feature, 9.0, "last_prompt_token"), beside, Add(tiny.direction(1), 3.0)],
    ]
    assert_parity(model, oracle, PROMPTS[:1], ["a"], ["b"], arms)


def test_an_sae_that_wants_an_axis_of_heads_takes_them_side_by_side():
    hook, values = "blocks.1.attn.hook_z", torch.randn(5, tiny.WIDTH)
    flat, by_head = (tiny.sae("standard", hook, reshape_activations=r) for r in ("none", "hook_z"))
    assert torch.equal(Sae(by_head).encode(values), flat.encode(values))
    assert Sae(by_head).variance_explained(values) == Sae(flat).variance_explained(values)


@pytest.mark.parametrize(
    "settings", [{"architecture": "standard"}, {"architecture": "topk", "k": 8}]
)
def test_an_sae_of_a_centered_residual_stream_does_not_see_the_mean(settings):
    original, values = tiny.sae(**settings), torch.randn(20, tiny.WIDTH) + 3
    original.cfg.metadata.model_name = "gpt2-small"
    original.cfg.metadata.model_from_pretrained_kwargs = {"center_writing_weights": True}
    sae, expected = Sae(original), original.encode(values - values.mean(-1, keepdim=True))
    by_feature = torch.stack([sae.feature(i).activation(values) for i in range(len(sae))], 1)
    torch.testing.assert_close([sae.encode(values), by_feature], [expected] * 2, atol=1e-4, rtol=0)


def test_sparsifys_sae_of_a_module_is_refused_where_a_norm_follows(site_pair_of, tmp_path):
    (folder := tmp_path / "layers.1.mlp").mkdir()
    (folder / "cfg.json").write_text('{"d_in": 64, "num_latents": 8, "k": 4}')
    shapes = {"encoder.weight": (8, 64), "encoder.bias": (8,), "W_dec": (8, 64), "b_dec": (64,)}
    weights = {name: torch.ones(shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(weights, folder / "sae.safetensors")
    sae = Sae.load(folder)
    arms = [Add(sae.feature(0), 1.0)]
    assert (sae.layer, sae.site) == (1, "mlp")
    assert site_pair_of("llama")[0].generate(["Hi"], arms, max_new_tokens=1)[0][0].fired == 1
    with pytest.raises(CausalcheckError, match="passes through a norm"):
        site_pair_of("gemma2")[0].generate(["Hi"], arms)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gpt_neox_sequential", "olmo2"])
def test_what_a_transcoder_reads_and_predicts(site_pair_of, family):
    model, oracle = site_pair_of(family)
    mlp, seen = oracle.layers[1].mlp, []
    with mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].cpu())):
        added = oracle.clean(oracle.ids("Read me"))[1, "mlp"].cpu()
    for site, expected in (("mlp_input", seen[0]), ("mlp_output", added)):
        [found] = model.activations(["Read me"], [1], "all", site=site)[1]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    if family == "olmo2":
        with pytest.raises(CausalcheckError, match="no norm before its MLPs"):
            model.activations(["Read me"], [1], site="mlp_normalized")
    else:
        norm = getattr(oracle.layers[1], "ln_2" if family == "gpt2" else "post_attention_layernorm")
        [found] = model.activations(["Read me"], [1], "all", site="mlp_normalized")[1]
        gained = found * norm.weight.cpu() + norm.bias.cpu()
        torch.testing.assert_close(gained, seen[0], atol=1e-4, rtol=0)


# Two letters make prompts and sources that repeat, or share a start.
TEXTS = st.text("ab", min_size=3, max_size=3)
LAYERS = st.integers(0, tiny.DEPTH - 1)
SITES = st.builds(Site, st.sampled_from(["residual", "attention", "mlp"]), LAYERS) | st.builds(
    Site, st.sampled_from(["head", "neuron"]), LAYERS, st.integers(0, 3)
)
CHANGES = st.builds(
    lambda sites, at, target, direct: Change(sites, at, direct=direct, **target),
    st.lists(SITES, min_size=1, max_size=3, unique=True),
    st.sampled_from(["last_prompt_token", "every_step", "all_positions", [1], [-2], [0, -1]]),
    st.just({})
    | st.fixed_dictionaries({"source": st.lists(TEXTS, min_size=1, max_size=1)})
    | st.fixed_dictionaries({"mean_of": st.lists(TEXTS, min_size=1, max_size=3)}),
    st.sampled_from([False, False, True]),
)


@given(
    rows=st.lists(st.tuples(TEXTS, st.integers(0, 2)), min_size=2, max_size=6),
    arms=st.lists(st.lists(CHANGES, max_size=3), min_size=3, max_size=3),
    slots=st.sampled_from([1, 12, 1000]),
)
def test_any_rows_and_arms_within_any_budget(site_pair_of, rows, arms, slots):
    model, oracle = site_pair_of("qwen2")
    model.memory.whole, answer = slots * 1024, (70, 71)
    given = [Row(tuple(oracle.ids(text)), arm, answer) for text, arm in rows]
    found = [each.log_probabilities for each in model.score_rows(given, list(map(edits, arms)))]
    expected = [
        oracle.log_probabilities(text, answer[:1], arms[arm])[[0, 1], answer] for text, arm in rows
    ]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
