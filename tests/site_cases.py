"""Arms with every kind of site and edit, and their comparison with the oracle."""

import torch

from causalcheck.engine import Add
from causalcheck.engine.model.sites import Site

import tiny
from oracle import Change, edits

# Longer than the small models' sliding window.
PROMPTS = ["Mary gave it to Jo", "The cat sat on it"]
SOURCES = ["Mary took it to Al", "A dog ran past it"]
REFERENCES = ["Some other prompt!", "And one more of it", "A short one"]


def each_site_and_edit(model, sources, references):
    """The first arm is empty."""
    network, random = model.network, torch.Generator().manual_seed(0)
    low, last = network.depth // 2 - 1, network.depth - 1
    heads = [Site("head", low, 1), Site("head", low, 3), Site("head", last, 2)]
    neurons = [Site("neuron", low, index) for index in range(0, network.shape.neurons, 3)]
    residual, attention, mlp = ([Site(kind, low)] for kind in ("residual", "attention", "mlp"))
    vector, of_head = (
        torch.randn(n, generator=random) for n in (network.width, network.head_width)
    )
    return [
        [],
        [Change(residual, [-2], sources)],
        [Change(residual, "every_step", references[-1:], along=vector)],
        [Change(residual, [-3], mean_of=references)],
        [Change(attention, "last_prompt_token", sources)],
        [Change(attention, "all_positions")],
        [Change(mlp, [2, -1], sources)],
        [Change(mlp, "all_positions", mean_of=references)],
        [Change(heads, "all_positions", sources)],
        [Change(heads, "every_step", mean_of=references)],
        [Change([Site("head", low, i) for i in range(4)], "all_positions", along=of_head)],
        [Change(neurons, "all_positions", sources)],
        [Change(neurons, [-1])],
        [Change(heads, [-1], sources, direct=True)],
        [Change(mlp, "all_positions", direct=True)],
        [
            Change(heads + attention, [-3, -1], mean_of=references),
            Add(tiny.direction(low, width=network.width), 2.0),
            Change(heads[:1] + neurons + [Site("mlp", last)], [1, -1], sources),
        ],
    ]


def assert_parity(model, oracle, prompts, right, wrong, arms, new_tokens=3):
    found = torch.tensor(model.logit_difference(prompts, right, wrong, list(map(edits, arms))))
    cases = list(enumerate(zip(prompts, right, wrong, strict=True)))
    expected = torch.tensor([[oracle.difference(*c, arm, n) for n, c in cases] for arm in arms])
    print(f"largest difference: {(found - expected).abs().max():.1e}")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    effects = (expected[1:] - expected[0]).abs().amax(1)
    assert (effects > 2e-3).all(), f"an edit did too little to be tested: {effects}"

    live = [arm for arm in arms if not any(getattr(each, "direct", False) for each in arm)]
    out = model.generate(prompts, list(map(edits, live)), max_new_tokens=new_tokens)
    number = len(prompts) - 1
    assert [row[number].tokens for row in out] == [
        oracle.greedy(prompts[number], arm, new_tokens, number) for arm in live
    ]
