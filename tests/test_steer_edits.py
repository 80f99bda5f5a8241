"""Steer and Project, against plain hooks."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from causalcheck.engine import Add, CausalcheckError, Direction, Model, Site
from causalcheck.engine.digest import digest
from causalcheck.engine.features.direction import SublayerFeature
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import Project, Steer, describe, name_of

import tiny
from oracle import Change, Push, SiteOracle, edits
from site_cases import PROMPTS, SOURCES, assert_parity

ONE, OTHER = torch.randn(2, tiny.WIDTH, generator=torch.Generator().manual_seed(0))


def each_push(one, other, low, depth):
    return [
        [],
        [Push({low: one}, "last_prompt_token", 2.0)],
        [Push({low: one, depth - 1: other}, "every_step", -0.5)],
        [Push({low: other}, "all_positions", 1.0)],
        [Push({low: one}, [1, -2], 1.5)],
        [Push(dict.fromkeys(range(depth), one), "all_positions")],
        [Push({low: one, low + 1: other}, [-1])],
        [Push({low: one + other}, "every_step", 1.0), Push({low: one}, "every_step")],
        [Push({low: one}, "every_step"), Push({low: one + other}, "every_step", 1.0)],
    ]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_differences_and_greedy_tokens_on_a_small_model(folder_of, family):
    model, oracle = Model.load(folder_of(family), "float32"), SiteOracle(folder_of(family))
    others = [Change([Site("residual", 1)], [-1], SOURCES), Add(tiny.direction(1), 2.0)]
    arms = [*each_push(ONE, OTHER, 1, tiny.DEPTH), [Push({1: ONE}, "every_step"), *others]]
    assert_parity(model, oracle, PROMPTS, ["a", " yes"], ["b", " no"], arms, new_tokens=4)


def test_differences_on_smollm2():
    folder = find_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
    model, oracle = Model.load(folder, "float32"), SiteOracle(folder)
    prompts = [f"{review}. Overall, it was" for review in ("Lovely", "Awful", "It works")]
    good, bad, plain = torch.cat(model.activations(prompts, [18])[18])
    arms = each_push(good - bad, good - plain, 18, 30)[:-1]
    found = model.logit_difference(prompts[2:], [" good"], [" bad"], list(map(edits, arms)))
    right, wrong = oracle.ids(" good bad")
    logs = torch.cat([oracle.log_probabilities(prompts[2], [], arm) for arm in arms])
    expected = logs[:, right] - logs[:, wrong]
    gap = (torch.tensor(found)[:, 0] - expected).abs().max()
    print(f"largest difference: {gap:.1e}")
    assert gap < 2e-3
    assert (expected[1:] - expected[0]).abs().min() > 1e-2


def test_a_vector_keeps_its_length_and_a_projection_takes_either_sign(model):
    def states(arm):
        return model.activations(["Hello there"], range(tiny.DEPTH), "all", arm)

    clean, steered = states(None), states(Steer(ONE, 2, -3, at=[2]))
    shift = torch.zeros_like(clean[2][0]).index_copy(0, torch.tensor([2]), -3 * ONE[None])
    torch.testing.assert_close(steered[2][0] - clean[2][0], shift)
    along = torch.stack([each[0][1:] @ ONE for each in clean.values()])
    assert along.min() < -1 < 1 < along.max()
    for [state] in states(Project(5 * ONE)).values():
        assert (state[1:] @ ONE).abs().max() < 1e-3 < (state[0] @ ONE).abs()  # BOS is spared


def test_each_verb_takes_them_and_no_result_depends_on_the_other_arms(model):
    arms = list(map(edits, each_push(ONE, OTHER, 1, tiny.DEPTH)))
    for verb in (
        lambda arms: model.kl_divergence(PROMPTS, arms),
        lambda arms: [[s.tolist() for s in a] for a in model.score(PROMPTS, ["ab", "c"], arms)],
        lambda arms: model.generate(PROMPTS, arms, max_new_tokens=3),
    ):
        together = verb(arms)
        assert together == [verb([arm])[0] for arm in arms]
        assert together[0] not in together[1:]
    fired = [arm[0].fired for arm in together]
    assert fired[:5] == [0, 1, 3, len(PROMPTS[0]) + 2, 2]


def test_a_strength_of_zero_changes_nothing_and_costs_nothing(model):
    def work(arms):
        with mock.patch.object(
            model.network, "_up_to_last", wraps=model.network._up_to_last
        ) as run:
            outputs = model.generate(PROMPTS, arms, max_new_tokens=3)
        return outputs[-1], [(call.args[0], len(call.args[1])) for call in run.call_args_list]

    idle = Steer(ONE, [0, 2], 0, "all_positions")
    assert work([None, idle]) == work([None]) != work([None, Steer(ONE, 2)])
    assert describe(idle) == describe(None)


def test_a_key_covers_what_an_edit_does_and_not_how_it_was_given():
    same = [
        Steer(ONE, 1),
        Steer(ONE.double().numpy(), [np.int64(1)], 1, name="praise"),
        Steer(ONE.clone().requires_grad_(), 1),
        Steer(Direction(3, OTHER, ONE), 1),
        Steer({1: ONE.tolist()}),
        Steer({1: ONE, 2: OTHER}, 1),
    ]
    assert len({digest(describe(each)) for each in same}) == 1
    unlike = [Steer(OTHER, 1), Steer(ONE, 2), Steer(ONE, 1, 2), Steer(ONE, 1, at=[-1])]
    unlike += [Steer(ONE, [1, 2]), Project(ONE, 1, "every_step"), Project(ONE), Project(ONE, 0)]
    assert len({digest(describe(each)) for each in [same[0], *unlike]}) == 1 + len(unlike)


def test_names():
    assert name_of(Steer(ONE, 12, 2.0)) == "Steer(vector at layer 12, 2, every_step)"
    assert name_of([Steer(ONE, [3, 1], -0.5, [-1], "joy"), Project(ONE)]) == (
        "Steer(joy at layers [1, 3], -0.5, at [-1]) + Project(vector at every layer, all_positions)"
    )
    assert name_of(Project(ONE, range(9))) == "Project(vector at layers 0 to 8, all_positions)"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: Steer(ONE), "has no layer"),
        (lambda: Steer(ONE, -1), "counted from 0"),
        (lambda: Project(ONE, []), "one layer or a list"),
        (lambda: Steer(ONE, 4, 0), "would need layer 4"),
        (lambda: Steer({1: ONE}, 2), "no vector for layer 2"),
        (lambda: Steer(ONE, 1, float("nan")), "finite strength"),
        (lambda: Steer(ONE / 0, 1), "NaN or infinity"),
        (lambda: Steer(ONE[None], 1), r"shape \(1, 64\)"),
        (lambda: Steer("vector.pt", 1), "Give a tensor"),
        (lambda: Project(ONE[:5]), "has width 5"),
        (lambda: Project(0 * ONE), "is zero"),
        (lambda: Steer(ONE, 1, at="last"), "Unknown position"),
        (lambda: Project(ONE, at=[3]), "Position 3 lies outside a prompt of 3 tokens"),
    ],
)
def test_refusals(model, edit, message):
    with pytest.raises(CausalcheckError, match=message):
        model.generate(["Hi"], [edit()], max_new_tokens=1)


def test_a_feature_of_the_heads_is_no_direction_of_the_residual_stream():
    parts = {"index": 0, "center": 0 * ONE, "normalization": "none"}
    with pytest.raises(CausalcheckError, match="a layer's heads"):
        Steer(SublayerFeature(1, ONE, ONE, point="head", **parts), 1)


def test_edits_options_and_scorers_can_be_described_without_torch():
    code = """
import sys
from causalcheck.engine.metrics import classifier, judge
from causalcheck.engine.model import chat, edits, sampling, tokenizer
edits.describe(edits.Steer([1.0], 1)), chat.Chat(), sampling.Sampling()
classifier.classifier_metric("a", "b"), judge.judge_metric("a", "{output}")
print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
