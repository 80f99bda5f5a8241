"""Faults that similar tools have had, what is shared, and what is refused."""

import itertools
import json
import shutil
from unittest import mock

import pytest
import safetensors.torch
import torch

from causalcheck.engine import Add, CausalcheckError, Direction, Model, Sae, Scale, Set
from causalcheck.engine.model import packed as packing
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.packed import PackedLinear

import tiny
from oracle import Oracle

LONG = "A prompt that is very much longer than a greeting, and runs on over several tiles. " * 2
FEATURE = tiny.direction(1, strength=4, bias=3)


def test_a_short_prompt_beside_a_long_one_gives_its_own_tokens(model, oracle):
    """The tiny models pad with their end token, which a penalty must not see."""
    arm = Scale(FEATURE, 3.0, "all_positions")
    [[short, _]] = model.generate(["Hi", LONG], [arm], max_new_tokens=200, repetition_penalty=1.1)
    assert short.tokens == oracle.generate("Hi", arm, 200, repetition_penalty=1.1)
    assert short.stop == "end_token"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_results_do_not_depend_on_the_batch(folder_of, architecture, dtype):
    model = Model.load(folder_of(architecture), dtype)
    cramped = Model.load(folder_of(architecture), dtype, cache_gb=3e-4)
    prompts = [LONG[: 3 + 7 * n] + str(n) for n in range(20)]
    arms = [None, Scale(FEATURE, 0.0), Add(tiny.direction(2), 2.0, "all_positions")]
    together = model.generate(prompts, arms, max_new_tokens=20)
    assert cramped.generate(prompts, arms, max_new_tokens=20) == together
    assert cramped.largest_batch < model.largest_batch == 60
    scores = model.score(prompts, [" and so on"] * 20, arms)
    for index in (0, 7, 19):
        [[alone]] = model.score([prompts[index]], [" and so on"], arms[1:2])
        assert torch.equal(alone, scores[1][index])


def test_ablation_moves_the_residual_by_the_decoder_row(model):
    original = tiny.sae("jumprelu")
    [clean] = model.activations([LONG], [1])[1]
    activation, index = original.encode(clean)[0].max(0)
    feature = Sae(original).feature(int(index))
    [ablated] = model.activations([LONG], [1], arm=Scale(feature, 0.0))[1]
    assert activation > 1
    torch.testing.assert_close(ablated - clean, -activation * original.W_dec[index][None])


def test_scaling_by_one_changes_nothing(model):
    baseline, scaled = model.generate([LONG], [None, Scale(FEATURE, 1.0, "all_positions")])
    assert scaled == baseline
    assert scaled[0].fired == 0


def test_an_edit_at_all_positions_spares_bos(model):
    [clean] = model.activations(["Hello"], [1], "all")[1]
    [edited] = model.activations(["Hello"], [1], "all", Add(FEATURE, 1.0, "all_positions"))[1]
    assert (clean != edited).any(-1).tolist() == [False] + [True] * 5


def test_fired_counts_the_edited_positions(model):
    arms = [Add(FEATURE, 0.1, at) for at in ("last_prompt_token", "every_step", "all_positions")]
    out = model.generate(["Hello"], arms, max_new_tokens=3)
    assert [row[0].fired for row in out] == [1, 3, 7]


@pytest.mark.parametrize(("prompt", "chat"), [("Hi", True), ("Hi", False), ("<bos>Hi", False)])
def test_there_is_exactly_one_bos(model, prompt, chat):
    [tokens] = model.tokenizer.encode([prompt], chat)
    assert (tokens[0], tokens.count(tiny.BOS)) == (tiny.BOS, 1)


def test_chat_prompts_give_the_oracles_tokens(model, oracle):
    [[generation]] = model.generate(["Hi"], max_new_tokens=8, chat=True)
    assert generation.tokens == oracle.generate("Hi", None, 8, chat=True)


def test_an_exception_in_mid_generation_leaves_the_baseline_alone(model):
    before = model.generate([LONG])
    changes = [torch.ones(1, device=model.network.hardware.device)] * 3 + [KeyboardInterrupt]
    with mock.patch.object(Set, "change", side_effect=changes), pytest.raises(KeyboardInterrupt):
        model.generate([LONG], [Set(FEATURE.to("cpu"), 50.0)])
    assert model.generate([LONG]) == before


def test_a_bf16_model_reads_an_sae_in_fp32(folder_of):
    model = Model.load(folder_of("llama"), "bfloat16")
    original = tiny.sae("jumprelu")
    activation, index = original.encode(model.activations([LONG], [1])[1][0])[0].detach().max(0)
    fired = []
    for margin in (-1e-4, 1e-4):  # far inside one step of bf16
        original.threshold.data[index] = activation * (1 + margin)
        arm = Scale(Sae(original).feature(int(index)), 0.0)
        fired.append(model.generate([LONG], [arm], max_new_tokens=1)[0][0].fired)
    assert fired == [1, 0]


def test_gemma3_overflowing_in_fp16_is_an_error(tmp_path):
    def enlarge(model):
        model.model.layers[1].post_feedforward_layernorm.weight.fill_(6e4)

    tiny.save_model(tmp_path, "gemma3_text", change=enlarge)
    assert Model.load(tmp_path, "float32").generate(["Hi"], max_new_tokens=2)[0][0].tokens
    model = Model.load(tmp_path, "float16")
    for verb in (
        lambda: model.generate(["Hi"]),
        lambda: model.score(["Hi"], [" there"]),
        lambda: model.activations(["Hi"], [2]),
    ):
        with pytest.raises(CausalcheckError, match="non-finite"):
            verb()


@pytest.mark.parametrize("at", ["every_step", "all_positions"])
def test_an_overflow_in_one_arm_spares_the_others(model, at):
    arms = [Set(FEATURE, 1e39, at), Scale(FEATURE, 0.0, at)]
    steps = model.stream(["Hello"], arms, [(0, 0), (1, 0)], 4, 1.0, False, None)
    done = {index: generation for step in steps for index, generation in step.items()}
    assert done[0].stop == "non_finite"
    assert [[done[1]]] == model.generate(["Hello"], arms[1:], max_new_tokens=4)


def test_decoding_is_greedy_and_stops_at_either_end_token(tmp_path):
    def sample_and_end_early(model):
        model.generation_config.update(do_sample=True, temperature=5.0)
        model.lm_head.weight[[tiny.END, tiny.OTHER_END]] *= 3

    tiny.save_model(tmp_path, "llama", change=sample_and_end_early)
    prompts, oracle = [f"Prompt {n}" for n in range(10)], Oracle(tmp_path)
    [out] = Model.load(tmp_path, "float32").generate(prompts, max_new_tokens=40)
    assert [g.tokens for g in out] == [oracle.generate(prompt, None, 40) for prompt in prompts]
    assert {g.tokens[-1] for g in out if g.stop == "end_token"} == {tiny.END, tiny.OTHER_END}


def tokens_by_layer(model, prompts, arms, new_tokens):
    """How many tokens each layer computes."""
    with mock.patch.object(model.network, "_up_to_last", wraps=model.network._up_to_last) as run:
        model.generate(prompts, arms, max_new_tokens=new_tokens)
    calls = [call.args for call in run.call_args_list]
    return [
        sum(len(h) for layers, h, *_ in calls if layer in layers) for layer in range(tiny.DEPTH)
    ]


def test_each_thing_is_computed_once(model):
    never = Scale(tiny.direction(1, bias=-1e6), 0.0, "all_positions")
    faint = Add(FEATURE, 1e-3)
    assert tokens_by_layer(model, ["Hello"], [None], 4) == [9, 9, 9, 9]
    assert tokens_by_layer(model, ["Hello", "Hello"], [None, never], 4) == [9, 9, 9, 9]
    assert tokens_by_layer(model, ["Hello"], [None, faint], 4) == [9, 9, 13, 13]
    assert tokens_by_layer(model, ["Hello", "Help"], [None], 1) == [7, 7, 7, 7]


def test_no_prompts_or_no_arms_give_no_outputs(model):
    assert model.generate([], [None, None]) == [[], []]
    assert model.generate(["Hi"], []) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.generate(["x" * 500], max_new_tokens=12), "501 tokens; with 12 new .* of 512"),
        (lambda m: m.generate("Hi"), "a list of prompts"),
        (lambda m: m.generate(["Hi"], max_new_tokens=0), "above zero"),
        (lambda m: m.generate(["Hi"], [Scale(tiny.direction(4), 0)]), "layer 4, but .* 4 layers"),
        (lambda m: m.generate(["Hi"], [Scale(tiny.direction(-1), 0)]), "from 0 to 3"),
        (lambda m: m.generate(["Hi"], [Scale(tiny.direction(1, width=8), 0)]), "width 8, .* is 64"),
        (lambda m: m.score(["Hi"], [""]), "is empty"),
        (lambda m: m.activations(["Hi"], [0], [3]), "Position 3 lies outside a prompt of 3"),
        (lambda _: Scale(FEATURE, 0, at="last_token"), "Did you mean 'last_prompt_token'"),
        (lambda _: Direction(0, [1.0], [1.0, 2.0]), r"shape \(1,\) and write of shape \(2,\)"),
        (lambda _: Direction(0, [float("nan")], [1.0]), "NaN"),
        (lambda _: Sae(tiny.sae("jumprelu", size=16384)).feature(16384), "16384 is .* has 16384"),
        (lambda _: Sae(tiny.sae("jumprelu"), layer=2), "layer 1 .* not layer 2"),
        (lambda _: Sae(tiny.sae("jumprelu", "blocks.1.attn.hook_q")), "attn.hook_q"),
        (lambda _: Sae(tiny.sae("gated")), "'gated'"),
        (lambda _: Sae.load("no-such-release", "layer_0"), "Could not load the SAE"),
        (lambda _: Model.load("anything", dtype="fp8"), "Unknown dtype 'fp8'"),
        (lambda _: Model.load("anything", device="cuda:99"), "No device 'cuda:99'"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(CausalcheckError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("architecture", "change", "message"),
    [
        ("llama", {"model_type": "mixtral"}, "architecture 'mixtral'"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "'dynamic' rotary"),
        ("llama", {"num_hidden_layers": 5}, "lacks 9 weights"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "bidirectional"),
        ("qwen2", {"is_causal": False}, "bidirectional"),
        ("gpt2", {"add_cross_attention": True}, "sets add_cross_attention"),
        ("mistral", {"layer_types": ["full_attention"] * 4}, "sets layer_types"),
    ],
)
def test_what_cannot_be_run_correctly_is_refused(
    folder_of, tmp_path, architecture, change, message
):
    config = shutil.copytree(folder_of(architecture), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(CausalcheckError, match=message):
        Model.load(config.parent)


@pytest.mark.parametrize(
    ("site", "layer"),
    [("blocks.2.hook_resid_post", 2), ("blocks.2.hook_resid_pre", 1), ("model.layers.2", 2)],
)
def test_an_saes_site_gives_its_layer(site, layer):
    assert Sae(tiny.sae("standard", site)).layer == layer


def test_an_sae_loads_from_a_hub_repository(tmp_path):
    original = tiny.sae("jumprelu")
    original.save_model(tmp_path / "layer_1")

    def download(repo_id, filename, **_):
        assert repo_id == "someone/saes"
        return str(tmp_path / filename)

    loaders = "sae_lens.loading.pretrained_sae_loaders"
    safetensors.torch.save_file(
        {"sparsity": torch.zeros(32)}, tmp_path / "layer_1/sparsity.safetensors"
    )
    with mock.patch(f"{loaders}.hf_hub_download", download):
        feature = Sae.load("someone/saes", "layer_1").feature(3)
    assert feature.sha256 == Sae(original).feature(3).sha256


def test_after_running_out_of_memory_the_batch_shrinks_and_goes_on(folder_of):
    model = Model.load(folder_of("llama"), "float32", cache_gb=1)
    prompts, arms = [f"Prompt {n}" for n in range(30)], [None, Scale(FEATURE, 0.0)]
    expected, scores = model.generate(prompts, arms), model.score(prompts, prompts, arms)
    run, calls = model.network.run, itertools.count()

    def run_or_fail(*arguments):
        if next(calls) in failing:
            raise torch.OutOfMemoryError
        return run(*arguments)

    with mock.patch.object(model.network, "run", run_or_fail):
        failing = {0, 100}
        assert min(len(generation.tokens) for generation in expected[0]) < 49  # done by then
        assert model.generate(prompts, arms) == expected
        failing = {next(calls) + 1}
        torch.testing.assert_close(model.score(prompts, prompts, arms), scores, atol=0, rtol=0)
        assert model.memory.bytes == 2**30, "it did not grow back"
        failing = range(10**9)
        with pytest.raises(CausalcheckError, match="even on a small batch"):
            model.generate(prompts)


def test_a_gpus_tiles_and_key_lengths_give_the_oracles_tokens(folder_of, pair_of):
    sizes = {"packs_weights": False, "tile_rows": 16, "key_multiple": 64}
    arms, oracle = [None, Scale(FEATURE, 0.0, "all_positions")], pair_of("gemma2")[1]
    with mock.patch.multiple("causalcheck.engine.model.hardware.Hardware", **sizes):
        out = Model.load(folder_of("gemma2"), "float32").generate([LONG], arms, max_new_tokens=30)
    assert [row[0].tokens for row in out] == [oracle.generate(LONG, arm, 30) for arm in arms]


def test_a_step_costs_as_many_tensor_operations_for_many_arms_as_for_few(model):
    def operations(count):
        arms = [Add(tiny.direction(1, seed), 1.0) for seed in range(count)]
        steps = []
        for new_tokens in (1, 2):
            with torch.profiler.profile() as profile:
                model.generate(["Hi"], arms, max_new_tokens=new_tokens)
            steps.append(sum(e.name in ("aten::mul", "aten::sum") for e in profile.events()))
        return steps[1] - steps[0]

    assert operations(2) == operations(40) > 0


@pytest.mark.parametrize("shape", [(960, 320), (2560, 960), (64, 11000), (768, 2304), (3072, 768)])
def test_packed_products_keep_their_bits_for_any_rows_and_threads(shape):
    if not Hardware.choose("cpu", "float32").packs_weights:
        pytest.skip("this CPU does not pack weights")
    torch.manual_seed(0)
    linear, rows = torch.nn.Linear(*shape).requires_grad_(False), torch.randn(400, shape[0])
    packed, threads = PackedLinear(linear), torch.get_num_threads()
    with torch.no_grad():
        whole = packed(rows)
        torch.testing.assert_close(whole, linear(rows), atol=1e-4, rtol=0)
        assert all(torch.equal(packed(rows[n : 2 * n]), whole[n : 2 * n]) for n in range(1, 200, 7))
        torch.set_num_threads(threads % 2 + 1)
        other = packed(rows)
        torch.set_num_threads(threads)
    assert torch.equal(other, whole)
    with torch.no_grad(), mock.patch.object(packing, "_convolved", wraps=packing._convolved) as run:
        for _ in range(40):
            packed(rows[:16])
    assert len(run.call_args.args[0]) <= 40, "a few rows are still padded to a large batch"
    torch.testing.assert_close(packed(rows), linear(rows))  # with gradients, from unpacked weights


def test_a_prompt_longer_than_a_step_is_still_fed_once(folder_of):
    model = Model.load(folder_of("llama"), "float32", cache_gb=1e-3)
    arms = [None, *(Add(tiny.direction(1, seed), 1.0) for seed in range(3))]
    assert tokens_by_layer(model, ["a" * 300], arms, 1) == [301, 301, 304, 304]
