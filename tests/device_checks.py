"""The engine on the simulated device. `test_gpu.py` runs this in a process of its own."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
import transformers

from causalcheck.engine import (
    Ablate,
    Add,
    CausalcheckError,
    Model,
    Patch,
    Project,
    Sae,
    Scale,
    Set,
    SetFeatures,
    Site,
    Steer,
    Transcoders,
    active_features,
    attribute,
    attribution_graph,
)
from causalcheck.engine.features.transcoder import Transcoder
from causalcheck.engine.model import verbs
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sampling import Sampling

import tiny
from simulated_device import DEVICE, simulated

PROMPTS, SOURCES, ANSWERS = ["Hi", "A cat sleeps"], ["Ho", "A dog sleeps"], ["!", " now"]
GEMMA3_4B = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
SHAPES = {
    "gemma2-2b": transformers.Gemma2Config(),
    "gemma3-4b": transformers.Gemma3TextConfig(**GEMMA3_4B, sliding_window=1024),
}
CARD_BYTES, COMET_BYTES = 24 * 10**9, 2_300 * 10**6
PROMPT_TOKENS = [11, 17, 21, 27, 31, 39, 50, 66, 85, 108, 240]  # the deciles of WMT24++


def random_transcoders(layers, width, features=16):
    generator = torch.Generator().manual_seed(0)
    reads, writes = torch.randn(2, features, width, generator=generator) / width**0.5
    zeros = torch.zeros(features)
    return Transcoders(Transcoder(n, "mlp_normalized", reads, zeros, zeros, writes) for n in layers)


def every_verb_and_edit(model):
    feature, vector = tiny.direction(1, strength=4), tiny.direction(2, 1).write
    transcoders = random_transcoders([0, 2], tiny.WIDTH)
    top_k = Sae(tiny.sae("topk", k=8, normalize_activations="layer_norm")).feature(3)
    live = [
        None,
        [Scale(feature, 0.0), Set(top_k, 9.0), Add(transcoders[2].feature(1), 3.0)],
        [Steer(vector, layer=2, strength=9.0), Project(vector)],
        Patch([Site("head", 1, 2), Site("residual", 2)], SOURCES, at="all_positions"),
        Patch([Site("mlp", 1)], SOURCES, along=vector),
        Ablate([Site("neuron", 0, 5), Site("attention", 3)], mean_of=SOURCES),
        SetFeatures(transcoders, [(0, 1, 3, 9.0)], frozen=False),
    ]
    frozen = SetFeatures(transcoders, [(2, 1, 3, 9.0)])
    arms = [*live, frozen, Ablate([Site("head", 1, 0)], direct=True)]
    generate = partial(model.generate, PROMPTS, live, max_new_tokens=3)
    [active] = active_features(model, transcoders, PROMPTS[1:])
    outputs = generate(repetition_penalty=1.2), generate(temperature=0.7, top_p=0.9)
    return outputs, [
        model.score(PROMPTS, ANSWERS, arms),
        model.logit_difference(PROMPTS, ANSWERS, ["?", " then"], arms),
        model.kl_divergence(PROMPTS, arms, ANSWERS),
        model.activations(PROMPTS, [0, 3], "all", live[1], site="mlp_input"),
        active.values,
        attribute(model, transcoders, active, PROMPTS[1], " now").values,
    ]


@pytest.mark.parametrize(("architecture", "kernels"), [("gemma2", True), ("gpt2", False)])
def test_every_verb_and_edit_gives_the_cpus_results(folder_of, architecture, kernels):
    expected = every_verb_and_edit(Model.load(folder_of(architecture), "float32", "cpu"))
    with simulated(kernels=kernels) as card:
        outputs, values = every_verb_and_edit(Model.load(folder_of(architecture), "float32"))
    assert bool(card.products) == kernels
    assert outputs == expected[0]
    torch.testing.assert_close(values, expected[1], atol=2e-4, rtol=1e-4)


def test_it_catches_a_misplaced_tensor_a_wait_and_a_lack_of_memory():
    with simulated(memory=1000) as card:
        there = torch.ones(3, device=DEVICE)
        with pytest.raises(RuntimeError, match="on the host and on the device"):
            there + torch.ones(3)
        assert float(there.sum()) == 3
        assert card.waits.total() == 1
        with pytest.raises(torch.OutOfMemoryError):
            there.repeat(100)


def decoding(model, rows, arms):
    job = model._job(rows, arms)
    return verbs.decode(job, new_tokens=128, penalty=1.1, sampling=Sampling(), label=None)


def random_rows(lengths, arms):
    chance = np.random.default_rng(0)
    prompts = [tuple(chance.integers(3, 200, int(length)).tolist()) for length in lengths]
    return [Row(prompt, arm) for prompt in prompts for arm in range(arms)]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_gemma_studies_work_fits_in_24_gb_in_fp32(tmp_path, shape):
    SHAPES[shape].save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path)
    with simulated(CARD_BYTES, holds_data=False) as card:
        model = Model.load(tmp_path, "float32")
        _comet = torch.empty(COMET_BYTES, dtype=torch.uint8, device=DEVICE)  # loaded after it
        layers, width = range(model.network.depth), model.network.width
        arms = [None, *(Scale(tiny.direction(n, width=width), 0.0) for n in layers[2::3][:8])]
        lengths = np.interp(np.linspace(0, 10, 862), range(11), PROMPT_TOKENS)

        with model.memory.attempt():
            steps = decoding(model, random_rows(lengths, len(arms)), arms)
            sizes = [next(steps)[0]]
            while len(sizes) < 2 or sizes[-1] > sizes[-2]:
                card.waits.clear(), card.products.clear()
                sizes.append(next(steps)[0])
            steps.close()
        assert card.waits.total() <= 2, card.waits
        assert card.products["padding"] < 0.15 * card.products.total(), sizes

        with model.memory.attempt():  # summaries of long articles
            list(islice(decoding(model, random_rows([2000] * 20, 3), arms[:3]), 1))
        discovery = random_rows(lengths[::12], 1)
        model.read(discovery, [[-1]] * len(discovery), layers)
        transcoders = random_transcoders(layers, width)
        probes = [SetFeatures(transcoders, [(n, 1, i, 1.0) for n in layers]) for i in range(16)]
        scored = model.score_rows(random_rows([12] * 16, len(probes)), probes)
        model.next_token(torch.stack([each.state for each in scored[: model.logit_rows]]))
    assert card.times_full == 0
    assert card.peak > 0.8 * CARD_BYTES, "the batch is needlessly small"


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_a_graph_is_the_cpus_and_waits_once_a_position(tmp_path, family):
    folder, transcoders = tiny.save_model(tmp_path, family), random_transcoders([0, 2], tiny.WIDTH)
    expected = attribution_graph(Model.load(folder, "float32", "cpu"), transcoders, "A cat")
    with simulated() as card:
        model = Model.load(folder, "float32")
        card.waits.clear()
        graph = attribution_graph(model, transcoders, "A cat")
    np.testing.assert_allclose(graph.weights, expected.weights, atol=1e-4)
    assert card.waits.total() <= graph.prompt_tokens + 6, card.waits


def test_a_gemma_graph_of_15000_features_fits_in_24_gb_and_a_far_larger_one_is_refused(tmp_path):
    SHAPES["gemma2-2b"].save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path)
    with simulated(CARD_BYTES, holds_data=False) as card:
        model = Model.load(tmp_path, "float32")
        rows, always = torch.zeros(97, model.network.width), (torch.ones(97), torch.zeros(97))
        transcoders = Transcoders(
            Transcoder(layer, "mlp_normalized", rows, *always, rows) for layer in range(26)
        )
        assert len(attribution_graph(model, transcoders, (5,) * 7).features) == 15_132
        with pytest.raises(CausalcheckError, match="The graph of 2,000 tokens needs at least"):
            attribution_graph(model, transcoders, (5,) * 2000)
    assert card.times_full == 0
