"""Drawn tokens follow the model and depend on their seed alone; chat follows the template."""

from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

from causalcheck.engine import CausalcheckError, Model, Patch, Site
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.edits import Steer
from causalcheck.engine.model.gumbel import draw, gumbel_noise
from causalcheck.engine.model.sampling import Sampling
from causalcheck.engine.model.tokenizer import Tokenizer

import tiny

VECTOR = torch.randn(tiny.WIDTH, generator=torch.Generator().manual_seed(0))
PROMPTS = [f"Prompt {'number ' * n}{n}" for n in range(6)]
DRAWN = {"max_new_tokens": 12, "temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.2}


def streamed(model, prompts, arms, pairs, samples, sampling, new_tokens, penalty=1.0):
    steps = model.stream(prompts, arms, pairs, new_tokens, penalty, False, None, sampling, samples)
    return [each for _, each in sorted(item for step in steps for item in step.items())]


def warped(logits, temperature, top_p):
    """Probabilities, by Transformers' own rules."""
    return transformers.TopPLogitsWarper(top_p)(None, logits.double() / temperature).softmax(-1)


def fit(tokens, probabilities):
    """The chi-squared test's p-value, with rare tokens pooled."""
    counts, expected = np.bincount(tokens, minlength=len(probabilities)), probabilities.numpy()
    assert not counts[expected == 0].any()
    expected = expected * len(tokens)
    cell = np.where(expected >= 5, np.arange(len(counts)), expected.argmin())
    counts, expected = (np.bincount(cell, each) for each in (counts, expected))
    return stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.7, 1.0), (0.7, 0.9), (1.5, 0.3)])
def test_tokens_fit_the_softmax(model, oracle, temperature, top_p):
    count, sampling = 10_000, Sampling(temperature, top_p)
    outputs = streamed(model, ["Hi"], [None], [(0, 0)] * count, range(count), sampling, 1)
    tokens = [each.tokens[0] for each in outputs]
    with torch.no_grad():
        logits = oracle.model(torch.tensor([oracle.ids("Hi")]).to(oracle.model.device)).logits
    logits = logits[:, -1].cpu()
    p = fit(tokens, warped(logits, temperature, top_p)[0])
    print(f"p = {p:.2f}")
    assert p > 0.01
    assert fit(tokens, warped(logits, 1.25 * temperature, 1.0)[0]) < 1e-6


def test_noise_is_gumbel_and_unrelated_across_tokens_positions_samples_prompts_and_seeds():
    cases = [(0, (5, 6), 0), (1, (5, 6), 0), (0, (5, 7), 0), (0, (5, 6), 1)]
    keys = np.array([Sampling(seed=seed).noise_key(*rest) for seed, *rest in cases]).repeat(2)
    noise = gumbel_noise(keys, np.array([2, 3] * 4), 50_000, torch.device("cpu")).numpy()
    assert stats.kstest(noise.flatten(), "gumbel_r").pvalue > 0.01
    related = np.corrcoef(np.concatenate([noise[:, 1:], noise[:, :-1]])) - np.eye(16)
    assert np.abs(related).max() < 0.02  # 4.5 standard errors


@pytest.mark.parametrize("top_p", [1e-9, 0.2, 0.9, 0.999])
def test_top_p_picks_the_best_token_of_the_sorted_nucleus(top_p):
    logits = 3 * torch.randn(200, 500, generator=torch.Generator().manual_seed(0))
    keys, positions = np.arange(200), np.zeros(200, int)
    noise = gumbel_noise(keys, positions, 500, logits.device)
    expected = (warped(logits, 1.3, top_p).log() + noise).argmax(-1)
    assert draw(logits, keys, positions, Sampling(1.3, top_p)).tolist() == expected.tolist()


def test_each_step_draws_from_its_own_penalized_logits_with_its_own_noise(model, oracle):
    ids = oracle.ids("Hello")
    key = np.array([Sampling(seed=3).noise_key(tuple(ids), 2)])

    def noisy(tokens, logits):
        noise = gumbel_noise(key, np.array([tokens.shape[1]]), logits.shape[1], logits.device)
        return warped(logits, 0.8, 0.9).log() + noise

    given = torch.tensor([ids], device=oracle.model.device)
    expected = oracle.model.generate(
        given, max_new_tokens=12, repetition_penalty=1.2, logits_processor=[noisy]
    )
    [[found]] = model.generate(["Hello"], seed=3, sample=2, **DRAWN)
    assert list(found.tokens) == expected[0, len(ids) :].tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_sample_changes_with_the_batch_or_the_cache(folder_of, dtype):
    model = Model.load(folder_of("llama"), dtype)
    cramped = Model.load(folder_of("llama"), dtype, cache_gb=1e-4)
    arms = [None, Steer(VECTOR, 1, 0.5), Steer(VECTOR, 2, -1, "all_positions")]
    pairs = [(arm, prompt) for _ in range(2) for arm in range(3) for prompt in range(6)]
    how = pairs, [0] * 18 + [1] * 18, Sampling(0.8, 0.9), 12, 1.2
    together = streamed(model, PROMPTS, arms, *how)
    assert streamed(cramped, PROMPTS, arms, *how) == together
    assert cramped.largest_batch < model.largest_batch == 36
    assert model.generate(PROMPTS[4:5], arms[1:2], sample=1, **DRAWN) == [[together[18 + 6 + 4]]]
    assert len({each.tokens for each in together[:6] + together[18:24]}) == 12


def test_arms_stay_paired_and_a_strength_of_zero_repeats_the_baseline(model):
    arms = [None, Steer(VECTOR, 1, 0), Steer(VECTOR, 1, 1e-4), Steer(VECTOR, 1, 2)]
    baseline, idle, slight, strong = model.generate(PROMPTS, arms, **DRAWN)
    assert idle == baseline != model.generate(PROMPTS, seed=1, **DRAWN)[0]
    texts = [[each.tokens for each in arm] for arm in (baseline, slight, strong)]
    assert texts[0] == texts[1] != texts[2]
    assert model.generate(PROMPTS, top_p=0.5, seed=7, sample=3, max_new_tokens=5) == (
        model.generate(PROMPTS, max_new_tokens=5)
    )


def test_samples_of_a_prompt_share_its_prefill(model):
    with mock.patch.object(model.network, "_up_to_last", wraps=model.network._up_to_last) as run:
        outputs = streamed(model, ["Hello"], [None], [(0, 0)] * 50, range(50), Sampling(0.3), 2)
    firsts = {each.tokens[0] for each in outputs if len(each.tokens) > 1}
    assert [len(call.args[1]) for call in run.call_args_list] == [6, len(firsts)]
    assert 1 < len(firsts) < 50


def test_an_overflow_in_one_arm_spares_the_others_samples(model):
    arms, sampling = [Steer(VECTOR * 1e30, 1, 1e30), None], Sampling(0.8, 0.9)
    broken, spared = streamed(model, ["Hi"], arms, [(0, 0), (1, 0)], None, sampling, 12, 1.2)
    assert (broken.stop, [[spared]]) == ("non_finite", model.generate(["Hi"], **DRAWN))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature is -1"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"top_p": 0}, "top_p is 0"),
        ({"top_p": 90}, "top_p is 90"),
        ({"seed": None}, "seed is None"),
        ({"sample": -1}, "Count samples from 0"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(CausalcheckError, match=message):
        model.generate(["Hi"], **options)


TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: "
    "{% generation %}{{ message.content | trim }}{% endgeneration %}<eot>{% endfor %}"
    "{% if add_generation_prompt %}assistant: "
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
SYSTEM, USER, ANSWER = (
    {"role": role, "content": content}
    for role, content in (("system", "Be kind."), ("user", "Hi"), ("assistant", "Well,"))
)


@pytest.fixture
def tokenizers_of(tmp_path):
    """The engine's and Transformers', with the given template."""

    def both(template=TEMPLATE):
        plain = tiny.save_tokenizer(tmp_path)
        (tmp_path / "chat_template.jinja").unlink()
        plain.chat_template = template
        plain.save_pretrained(tmp_path)
        return Tokenizer(tmp_path, tiny.CONTEXT), plain

    return both


def test_chat_options_give_the_tokens_of_apply_chat_template(tokenizers_of):
    tokenizer, plain = tokenizers_of()
    fresh, continued = {"add_generation_prompt": True}, {"continue_final_message": True}
    quiet = {"enable_thinking": False}
    for prompt, chat, messages, how in [
        ("Hi", Chat(), [USER], fresh),
        ("Hi", Chat("Be kind."), [SYSTEM, USER], fresh),
        ([SYSTEM, USER], Chat("Be rude."), [SYSTEM, USER], fresh),
        ([USER, ANSWER, USER], Chat("Be kind."), [SYSTEM, USER, ANSWER, USER], fresh),
        ("Hi", Chat("Be kind.", "Well,"), [SYSTEM, USER, ANSWER], continued),
        ([USER, ANSWER], False, [USER, ANSWER], continued),
        ([USER, ANSWER], Chat(prefill="No"), [USER, ANSWER], continued),
        ("Hi", Chat(options=quiet), [USER], fresh | quiet),
    ]:
        expected = plain.apply_chat_template(messages, **how)["input_ids"]
        assert tokenizer.encode([prompt], chat) == [tuple(expected)]
    [tokens] = tokenizer.encode(["Hi"], Chat(prefill="Well, ", options=quiet))
    assert tokenizer.decode(tokens) == "user: Hiassistant: <think></think>Well, "


def test_a_prompt_is_located_though_the_system_prompt_and_the_prefill_repeat_it(tokenizers_of):
    tokenizer, _ = tokenizers_of()
    chat = Chat("an ant", "an ant")
    tokens, spans = tokenizer.locate(" ant", "!", chat)
    assert tokens[:-1] == tokenizer.encode([" ant"], chat)[0]
    start = [span.start for span in spans].index(1)
    assert tokenizer.decode(tokens[:start]) == "system: an antuser: "


def test_a_prefill_is_the_end_of_the_prompt_in_every_verb(model):
    chat, whole = Chat(prefill="Well,"), "<bos>user: {}<eot>model: Well,".format

    def results(prompt, source, chat):
        arms = [Steer(VECTOR, 1, 2, "last_prompt_token"), Patch(Site("mlp", 1), [source])]
        return (
            model.generate([prompt], arms, max_new_tokens=3, chat=chat),
            model.logit_difference([prompt], [" a"], [" b"], arms, chat=chat),
            model.kl_divergence([prompt], arms, chat=chat),
            model.activations([prompt], [2], arm=arms, chat=chat)[2][0].tolist(),
        )

    assert results("Hi", "Yo", chat) == results(whole("Hi"), whole("Yo"), False)


def test_a_chat_is_a_value():
    options = {"tools": [{"name": "a"}]}
    chat = Chat(options=options)
    options["tools"].clear()
    assert len({chat, Chat(options={"tools": [{"name": "a"}]}), Chat(options=options)}) == 2
    assert Chat()


NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('Not supported') }}{% endif %}"


@pytest.mark.parametrize(
    ("template", "prompt", "chat", "message"),
    [
        (NO_SYSTEM + TEMPLATE, "Hi", {"system": "a"}, "takes no system prompt: Not supported"),
        (NO_SYSTEM + TEMPLATE, [SYSTEM, USER], {}, "refuses the prompt that starts 'Hi'"),
        (tiny.CHAT_TEMPLATE, "Hi", {"system": "a"}, "leaves a message out"),
        (TEMPLATE, "Hi", {"options": {"thinking": 0}}, "'thinking'. Did you mean 'enable_thinking"),
        (TEMPLATE, "Hi", {"options": {"add_generation_prompt": False}}, "never uses the option"),
        (tiny.CHAT_TEMPLATE, "Hi", {"options": {"content": 1}}, "It has no options"),
        (TEMPLATE, "Hi", {"options": ["enable_thinking"]}, "names with plain values"),
        (TEMPLATE, "Hi", {"prefill": None}, "Give each as a text"),
        (TEMPLATE, [ANSWER], {}, "Put a user's message before it"),
        (None, "Hi", {"prefill": "a"}, "has no chat template"),
    ],
)
def test_chat_refusals(tokenizers_of, template, prompt, chat, message):
    with pytest.raises(CausalcheckError, match=message):
        tokenizers_of(template)[0].encode([prompt], Chat(**chat))
