"""Sites and their edits: what they mean, what is shared, and what is refused."""

import json
import math
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest
import torch

from causalcheck.engine import CausalcheckError, Model, Set
from causalcheck.engine.model.architecture import Shape
from causalcheck.engine.model.batch import Batch
from causalcheck.engine.model.checkpoint import shape_of
from causalcheck.engine.model.edits import Ablate, Patch, describe, name_of
from causalcheck.engine.model.layer import Layer
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sites import Site

import tiny
from oracle import edits
from site_cases import PROMPTS, REFERENCES, SOURCES, each_site_and_edit

HEAD, MLP = [Site("head", 1, 2)], [Site("mlp", 1)]


def tokens(model, text):
    return model.tokenizer.encode([text], False)[0]


def difference(model, arm, prompts=("Hello",)):
    return model.logit_difference(prompts, ["a"] * len(prompts), ["b"] * len(prompts), [arm])[0]


def test_sites_sort_and_print():
    sites = {Site("mlp", 0), Site("head", 10, 0), Site("head", 9, 6), Site("head", 9, 6)}
    assert list(map(str, sorted(sites))) == ["head 9.6", "head 10.0", "mlp 0"]
    many = Ablate([Site("head", 0, index) for index in range(12)], ["a", "b"], [3, -1])
    assert name_of([Patch(MLP, ["a"], direct=True), many]) == (
        "Patch(mlp 1, last_prompt_token, direct) + Ablate(head 0.0, head 0.1, head 0.2, head 0.3 "
        "and 8 more to the mean of 2 prompts, at [-1, 3])"
    )


def test_a_description_covers_all_that_decides_an_edit():
    arms = [
        Patch(HEAD, [(1, 2)], [-1]),
        Patch(MLP, [(1, 2)], [-1]),
        Patch(HEAD, [(1, 3)], [-1]),
        Patch(HEAD, [[{"role": "user", "content": "Hi"}]], [-1]),
        Patch(HEAD, [(1, 2)], [1]),
        Patch(HEAD, [(1, 2)], [-1], direct=True),
        Patch(HEAD, [(1, 2)], [-1], along=[1, 0]),
        Patch(HEAD, [(1, 2)], [-1], along=[0, 1]),
        Ablate(HEAD, [(1, 2)], [-1]),
        Ablate(HEAD, None, [-1]),
    ]
    assert len({json.dumps(describe(arm)) for arm in arms}) == len(arms)
    assert describe(Patch(HEAD + MLP, [(1, 2)], [0, 1])) == describe(
        Patch(MLP + HEAD, [[1, 2]], (1, 0))
    )


def test_edits_and_shapes_need_no_torch(folder_of):
    code = (
        "import pathlib, sys; from causalcheck.engine.model import checkpoint, edits;"
        "edits.describe(edits.Patch([edits.Site('mlp', 0)], ['a'], along=[1, 2]));"
        "checkpoint.shape_of(pathlib.Path(sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    subprocess.check_call([sys.executable, "-P", "-c", code, folder_of("gpt2")])


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        ({"model_type": "gpt2", "n_layer": 12, "n_head": 12, "n_embd": 768}, Shape(12, 12, 3072)),
        ({"model_type": "gemma3", "text_config": {"num_hidden_layers": 34}}, Shape(34, 8, 9216)),
    ],
)
def test_a_shape_has_the_sizes_that_a_configuration_leaves_out(tmp_path, config, shape):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert shape_of(tmp_path) == shape


@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt2", "float32"), ("gpt_neox", "float32"), ("gemma2", "bfloat16")]
)
def test_results_do_not_depend_on_the_batch(folder_of, family, dtype):
    model = Model.load(folder_of(family), dtype, "cpu")
    arms = list(map(edits, each_site_and_edit(model, SOURCES[:1], REFERENCES)))
    prompts = [tokens(model, f"Mary gave it to {name}") for name in ("Jo", "Ed")]
    rows = [
        Row(p, arm, (70, 71)[: 1 + n]) for arm in range(len(arms)) for n, p in enumerate(prompts)
    ]

    def measure(rows):
        differences = model.difference_rows(rows, [(72,)] * len(rows), arms)
        return list(zip(differences, model.divergence_rows(rows, arms), strict=True))

    together = measure(rows)
    assert [measure([row])[0] for row in rows[::3]] == together[::3]
    model.memory.whole = 20_000
    assert measure(rows) == together


def test_a_gpus_tiles_give_the_same_results(folder_of, pair_of):
    model, sizes = pair_of("gpt2")[0], {"tile_rows": 16, "key_multiple": 64}
    with mock.patch.multiple("causalcheck.engine.model.hardware.Hardware", **sizes):
        tiled = difference(Model.load(folder_of("gpt2"), "float32"), Patch(HEAD, ["Jello"]))
    assert tiled == pytest.approx(difference(model, Patch(HEAD, ["Jello"])), abs=1e-4)


def test_each_prompt_or_row_has_its_own_source_as_text_tokens_or_messages(model):
    expected = [
        difference(model, Patch(MLP, [s]), [p])[0] for p, s in zip(PROMPTS, SOURCES, strict=True)
    ]
    arm = Patch(MLP, [tokens(model, source) for source in SOURCES])
    rows = [Row(tokens(model, prompt), 0, tokens(model, "a")[1:]) for prompt in PROMPTS]
    found = model.difference_rows(rows, [tokens(model, "b")[1:]] * 2, [arm])
    assert [value for value, _ in found] == difference(model, arm, PROMPTS) == expected

    arms = [Patch(MLP, ["Yo"]), Patch(MLP, [[{"role": "user", "content": "Yo"}]])]
    as_text, as_messages = model.logit_difference(["Hi"], ["a"], ["b"], arms, chat=True)
    assert as_text == as_messages


def test_fired_counts_the_positions_that_changed(model):
    last = [Site("neuron", tiny.DEPTH - 1, 0)]  # where only the last token is read
    arms = [
        Patch(HEAD + MLP, ["Hello"], "all_positions"),
        Patch(HEAD, ["Helps"], "all_positions"),
        Patch(last, ["Helps"], "all_positions"),
        Patch(HEAD, ["Helps"], [1, -1], direct=True),
        Ablate(MLP, at="every_step"),
        Ablate(HEAD + last),
    ]
    rows = [Row(tokens(model, "Hello"), arm, (70, 71, 72)) for arm in range(len(arms))]
    found = model.difference_rows(rows, [(73,)] * len(rows), arms)
    assert [fired for _, fired in found] == [0, 2, 2, 1, 3, 7]
    assert model.divergence_rows(rows, arms)[0] == (0, 0)


def test_a_patch_shares_all_before_it_and_the_last_layer_finishes_what_is_read(model):
    def tokens_by_layer(arms):
        counts, forward = Counter(), Layer.finish

        def finish(layer, hidden, *rest):
            counts[model.network.layers.index(layer)] += len(hidden)
            return forward(layer, hidden, *rest)

        network = model.network
        with (
            mock.patch.object(Layer, "finish", finish),
            mock.patch.object(network, "run_to_heads", wraps=network.run_to_heads) as attend,
        ):
            model.logit_difference(["Hello"], ["a"], ["b"], arms)
        return [len(call.args[1]) for call in attend.call_args_list], [counts[1], counts[3]]

    def scan(at, **options):
        return [None, *(Patch([Site("head", 1, i)], ["Helps"], at, **options) for i in range(4))]

    # Tokens that attend in layers 0-1 and in 2-3, and that finish layers 1 and 3.
    assert tokens_by_layer(scan([-1])) == ([6, 6 + 4], [6 + 4, 5])
    assert tokens_by_layer(scan("all_positions")) == ([6, 6 + 8], [6 + 8, 5])
    assert tokens_by_layer(scan([-1], direct=True)) == ([6, 6, 6], [6 + 4, 5])
    assert tokens_by_layer([None, Patch(MLP, ["Hello"], "all_positions")]) == ([6, 6], [6 + 5, 1])


def test_each_source_runs_once_unless_its_values_outgrow_the_cache(folder_of):
    model = Model.load(folder_of("llama"), "float32")
    others = [tokens(model, f"Other {n}") for n in range(6)]
    arms = [Patch(HEAD, [other], "all_positions") for other in others]
    arms += [Ablate(MLP, list(others), [n]) for n in range(1, 4)]
    rows = [Row(tokens(model, f"Prompt{n}"), arm) for n in range(3) for arm in range(len(arms))]

    def runs():
        started, start = Counter(), Batch._start

        def count(batch, indices):
            started.update(batch._job.rows[index].prompt for index in indices)
            start(batch, indices)

        with mock.patch.object(Batch, "_start", count):
            model.score_rows(rows, arms)
        return {started[other] for other in others}

    assert runs() == {1}
    model.memory.whole = 5000
    assert min(runs()) > 1


def test_answers_that_take_a_prompts_last_space_differently_are_scored_from_one_prompt(tmp_path):
    tiny.save_model(tmp_path, "llama", vocab_size=300)
    tiny.save_tokenizer(tmp_path, ["say yes"] * 9, 300)
    model = Model.load(tmp_path, "float32")
    [[found]] = model.logit_difference(["say "], ["yes"], ["!"])
    [[right, wrong]] = model.score(["say", "say"], [" yes", " !"])
    assert (len(right), len(wrong)) == (1, 2)
    assert found == pytest.approx(float(right.sum() - wrong.sum()), abs=1e-5)


def test_an_overflow_is_nan_in_a_row_and_an_error_in_a_table(model):
    arms = [None, Set(tiny.direction(1), 1e39)]
    rows = [Row(tokens(model, "Hi"), arm, (70,)) for arm in (0, 1)]
    for found in (
        model.difference_rows(rows, [(71,)] * 2, arms),
        model.divergence_rows(rows, arms),
    ):
        assert [math.isnan(value) for value, _ in found] == [False, True]
    with pytest.raises(CausalcheckError, match="non-finite"):
        difference(model, arms[1])


def test_longrope_keeps_to_the_context_in_which_it_is_fixed(pair_of):
    with pytest.raises(CausalcheckError, match="context of 128"):
        pair_of("phi3_longrope")[0].generate(["x" * 120], max_new_tokens=10)


def test_no_rows_give_no_results(model):
    assert model.logit_difference([], [], [], [Ablate(HEAD)]) == [[]]
    assert model.kl_divergence(["Hi"], []) == []


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (
            lambda: Patch(HEAD, ["Yo", "Hey"], "all_positions"),
            r"Row 1 \('Hello'\) has 6 .* source has 4",
        ),
        (lambda: Patch(HEAD, ["Yo"], [1]), "Row 1 .* 6 tokens and its source has 3, so"),
        (
            lambda: Patch(HEAD, ["Y"], [-3]),
            "Row 0 .* 3 tokens and its source has 2, which is too few",
        ),
        (lambda: Ablate(HEAD, ["Yo", "Hey"], [1]), "3 tokens and a reference prompt has 4"),
        (lambda: Ablate(HEAD, at=[3]), "Row 0 .* no position 3"),
        (lambda: Patch(HEAD, ["a", "b", "c"]), "3 sources, and there are 2 prompts"),
        (lambda: Patch(HEAD, "Yo"), "source is 'Yo'. Give a list"),
        (lambda: Patch(HEAD, (1, 2)), "Give a list of prompts, even for one"),
        (lambda: Patch(HEAD, [()]), "is no prompt"),
        (lambda: Patch(HEAD, [(0, 259)]), "no token 259"),
        (lambda: Patch(HEAD, [(5,) * 513]), "context of 512"),
        (lambda: Ablate(HEAD, []), r"mean_of is \[\]"),
        (lambda: Ablate(HEAD, at=-1), r"such as \[-1\]"),
        (lambda: Ablate(HEAD, at="last_token"), "Did you mean 'last_prompt_token'"),
        (lambda: Ablate(HEAD, along=torch.ones(64)), "width 64, but head 1.2 has width 16"),
        (lambda: Ablate(MLP, along=torch.zeros(64)), "no direction"),
        (lambda: Ablate(["1.2"]), "names no sites"),
        (lambda: Ablate([Site("mlp", 4)]), "no mlp 4: the model has 4 layers"),
        (lambda: Ablate([Site("head", 0, 4)]), "no head 0.4: the model has 4 heads"),
        (lambda: Ablate([Site("neuron", 0, 128)]), "has 128 neurons"),
        (lambda: Site("heads", 0, 0), "Did you mean 'head'"),
        (lambda: Site("head", 0), "needs an index"),
        (lambda: Site("mlp", 0, 0), "has no index"),
        (lambda: Site("mlp", -1), "layer is -1"),
    ],
)
def test_a_bad_edit_is_named(model, arm, message):
    with pytest.raises(CausalcheckError, match=message):
        difference(model, arm(), ["Hi", "Hello"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.generate(["Hi"], [Ablate(HEAD, direct=True)]), "Leave out direct=True"),
        (lambda m: m.logit_difference(["Hi"], "a", "b"), "lists of right and wrong"),
        (lambda m: m.logit_difference(["Hi"], ["a"], [""]), "is empty"),
        (lambda m: m.difference_rows([Row((5,), 0)], [(6,)], [None]), "answer of row 0 is empty"),
        (lambda m: m.difference_rows([Row((5,), 0, (6,))], [], [None]), "1 rows and 0 wrong"),
        (lambda m: m.activations(["Hi"], [0], site="heads"), "Did you mean 'head'"),
    ],
)
def test_a_bad_call_is_named(model, call, message):
    with pytest.raises(CausalcheckError, match=message):
        call(model)
