"""The model is scored on what the user meant."""

import csv
import json
import shutil
from datetime import datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers

from causalcheck.engine import (
    CausalcheckError,
    Direction,
    Lab,
    Model,
    Scale,
    load_study,
    read_direction,
)
from causalcheck.engine.data.joining import as_continuation
from causalcheck.engine.digest import source_digest
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.tokenizer import Tokenizer
from causalcheck.engine.run.plan import Sample

import tiny
from oracle import Oracle

pytestmark = pytest.mark.xdist_group("prompts")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STUDY = """
claims.declared = ["audit"]
model.dtype = "float32"
feature = { vectors = "vector.npy", layer = 1 }
tasks.t = { path = "task.jsonl", expect = "greater" }
"""


@pytest.fixture
def lab_of(folder_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY)
    np.save("vector.npy", tiny.direction(1).read.numpy())

    def lab_of(rows, *keys, model=None):
        Path("task.jsonl").write_text("\n".join(map(json.dumps, rows)))
        study = load_study("study.toml", [f"model.name={model or folder_of('llama')}", *keys])
        return Lab(study, "store")

    return lab_of


def scores(lab, arm=None):
    """By row, in the order of the file."""
    series = lab.measurer.series(Sample("t"), arm, "task_score")
    return series.statistics[np.argsort(list(map(int, series.rows.ids))), 0]


@pytest.mark.parametrize(
    "joined",
    [
        "The opposite of hot is| cold",
        "The opposite of hot is |cold",
        "Answer: (|A",
        'She said "|hello',
        'She said "no"| and left',
        '{"city":"|Paris',
        "**Answer:**| B",
        "Answer: **|B",
        "It costs $|5",
        "It costs 5 $| each",
        "2+2=|4",
        "x =| 4",
        "anti-|war",
        "List:\n-| milk",
        "<answer>|B",
        "dog ->| chien",
        "Je bois de l'|eau",
        "the boys'| room",
        "The end|.",
        "It runs on| .NET",
        "This is John|'s",
        "It is| -5",
        "答案是|二",
        "他说：“|好",
        "한국의 수도는| 서울",
        "เมืองหลวงคือ|กรุงเทพ",
        "Great 😀| thanks",
        "Q: Why?\n|Because",
    ],
)
def test_a_prompt_and_its_answer_are_joined_as_a_person_would_write_them(joined):
    prompt, continuation = joined.split("|")
    assert as_continuation(prompt, continuation.lstrip()) == continuation
    assert as_continuation(prompt, continuation) == continuation


def test_answer_probabilities_are_those_of_plain_transformers(lab_of):
    choice = "Is fire hot?\n(A) Yes\n(B) No\nAnswer: ("
    rows = {  # as typed: as the model should be given them
        ("The opposite of hot is", "cold"): ("The opposite of hot is", " cold"),
        ("The opposite of hot is ", "cold"): ("The opposite of hot is", " cold"),
        ("The opposite of hot is ", " cold\n"): ("The opposite of hot is", " cold"),
        (choice, "A"): (choice, "A"),
        ("def double(x):\n    ", "return"): ("def double(x):\n   ", " return"),
        ("def double(x):", "\n    return"): ("def double(x):", "\n    return"),
        ("One, two, three, four", ", five"): ("One, two, three, four", ", five"),
    }
    lab = lab_of([{"prompt": prompt, "reference": answer} for prompt, answer in rows], model=SMOL)
    oracle = Oracle(find_checkpoint(SMOL))
    expected = [100 * float(oracle.score(*meant, None).sum().exp()) for meant in rows.values()]
    assert scores(lab) == pytest.approx(expected, abs=0.05)
    assert min(expected) > 1
    assert len(set(lab.executor.keys(lab.requests(Sample("t"), None)))) == len(set(rows.values()))


def test_a_task_can_say_what_stands_between_them(lab_of):
    lab = lab_of([{"prompt": "She was un", "reference": "happy"}], "tasks.t.separator=")
    assert [request.given for request in lab.requests(Sample("t"), None)] == [
        ("She was un", "happy")
    ]


def test_a_tokenizer_that_starts_every_text_with_a_space_adds_none_at_the_join(tmp_path):
    vocabulary = {token: index for index, token in enumerate(["▁", "\n", "(", "A", "(A", "▁A"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("(", "A"), ("▁", "A")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    assert Tokenizer(tmp_path, 9).encode_continued(["("], ["A"], False, None) == [((0, 2), (3,))]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_a_prompt_is_kept_as_it_was_typed(lab_of, kind):
    row = {"id": " 7 ", "prompt": "  def f():\n    ", "reference": "return "}
    pd.DataFrame([row]).to_parquet("task.parquet")
    with Path("task.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    [example] = lab_of([row], f"tasks.t.path=task.{kind}").examples("t")
    assert (example.id, example.prompt, example.reference) == ("7", row["prompt"], "return")


def test_a_chat_template_that_prints_the_date_gives_one_result_on_every_day(lab_of, folder_of):
    model = shutil.copytree(folder_of("llama"), Path("dated").resolve())
    template = "Today is {{ strftime_now('%d %b %Y') }}. {{ messages[0]['content'] }}"
    (model / "chat_template.jinja").write_text(template)
    rows = [{"prompt": f"Row {number}", "reference": "yes"} for number in range(3)]

    def on(day, factor):
        with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = datetime(2027, 1, day)
            lab = lab_of(rows, "prompts.chat=true", "tasks.t.metric=log_probability", model=model)
            return list(scores(lab, factor and Scale(lab.feature, factor)))

    assert on(1, None) == on(2, 1.0)


def test_results_are_stored_under_the_tokens_that_the_model_gets(lab_of):
    rows = [{"prompt": "Say", "reference": "yes"}]
    first = scores(lab_of(rows, "prompts.chat=true"))
    with mock.patch("causalcheck.engine.model.tokenizer.Tokenizer._rendered") as rendered:
        rendered.return_value = "A template that has changed: ", True
        assert scores(lab_of(rows, "prompts.chat=true")) != first


@pytest.mark.parametrize("column", ["document", "doc_id"])
def test_a_column_that_names_a_cluster_stays_one_in_a_template(lab_of, column):
    rows = [{column: f"Text {n % 4}", "question": f"Q{n}", "answer": "yes"} for n in range(100)]
    examples = lab_of(rows, f"tasks.t.prompt={{{column}}}: {{question}}").examples("t")
    assert (len(examples), len({example.document for example in examples})) == (100, 4)
    assert all(example.prompt.startswith(example.document) for example in examples)


def test_copies_of_a_sentence_are_one_cluster(run):
    rows = [f"{'Line' if n % 3 else 'LINE '} {n % 4} hard,Satz,Je voudrais" for n in range(40)]
    Path("copies.csv").write_text("\n".join(["en,de,fr", *rows]))
    [claim] = run("-k", "en2fr and amplifying_raises", data__path="copies.csv").report["claims"]
    [effect] = claim["effects"]
    assert (claim["verdict"], effect["n"], effect["clusters"]) == ("inconclusive", 40, 4)


def test_ablating_a_bare_vector_or_its_negative_projects_it_out(model, oracle, tmp_path):
    vector, prompts = tiny.direction(1).read, ["One", "Two two", "Three"]
    unit, states = vector / vector.norm(), [oracle.residual(prompt, 1)[1:] for prompt in prompts]
    assert 0 < (torch.cat(states) @ unit > 0).float().mean() < 1
    for sign in (1, -1):
        np.save(tmp_path / "v.npy", sign * vector.numpy())
        arm = Scale(read_direction(tmp_path / "v.npy", 1), 0, "all_positions")
        for found, state in zip(
            model.activations(prompts, [1], "all", arm)[1], states, strict=True
        ):
            expected = state - torch.outer(state @ unit, unit)
            torch.testing.assert_close(found[1:], expected, atol=1e-4, rtol=0)


def test_a_difference_of_means_is_read_on_both_sides_of_its_zero():
    feature = Direction.between(0, torch.tensor([[3.0, 0]]), torch.tensor([[1.0, 0]]))
    assert feature.activation(torch.tensor([[3.0, 5], [0, 5]])).tolist() == [2, -1]


@pytest.mark.parametrize("file", ["adapter_config.json", "adapter_model.safetensors"])
@pytest.mark.parametrize("with_base", [True, False])
def test_a_broken_adapter_is_refused_by_name(folder_of, tmp_path, file, with_base):
    if with_base:
        shutil.copytree(folder_of("llama"), tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text("{}")
    with pytest.raises(CausalcheckError, match=rf"LoRA .*\({file}\)"):
        Model.load(tmp_path)


def test_an_sae_of_another_model_is_refused_unless_the_study_means_it(lab_of, folder_of):
    def feature(*keys):
        return lab_of([{}], "feature={vectors='none', sae='sae', index=0}", *keys).feature

    sae = tiny.sae("jumprelu")
    sae.cfg.metadata.model_name = "someone/Other-1B"
    sae.save_model("sae")
    meant = feature("model.accepts_dictionaries_of=other-1b")
    with pytest.raises(CausalcheckError, match="made for the model 'someone/Other-1B'"):
        feature()  # though the store holds it by now
    sae.cfg.metadata.model_name = f"someone/{folder_of('llama').name}"
    sae.save_model("sae")
    assert feature().sha256 == meant.sha256


def test_transcoders_of_another_model_are_refused_too(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored/circuit-tracer", tmp_path / "set")
    with (stored / "transcoders/config.yaml").open("a") as config:
        config.write("\nmodel_name: someone/other\n")
    keys = [f"model.name={stored}/model", f"transcoders.source={stored}/transcoders"]
    with pytest.raises(CausalcheckError, match="made for the model 'someone/other'"):
        Lab(load_study("smol", keys), tmp_path).entities.check()


@pytest.mark.parametrize("template", ["{title}: {review}", "{review} ({title})"])
def test_a_contrast_text_is_refused_wherever_the_template_puts_it(lab_of, template):
    Path("a.txt").write_text("A fine  film.")
    Path("b.txt").write_text("A dull film.")
    contrast = "feature={vectors='none', positive='a.txt', negative='b.txt'}"
    rows = [{"title": "Up", "review": "A fine film.", "label": "good"}]
    with pytest.raises(CausalcheckError, match=r"is in .*a\.txt too"):
        scores(lab_of(rows, contrast, f"tasks.t.prompt={template}"))


def test_a_key_cannot_cover_code_that_is_not_there():
    with pytest.raises(CausalcheckError, match=r"matches 'moved/\*\.py'"):
        source_digest("digest.py", "moved/*.py")


def test_a_stored_run_of_raw_prompts_loads_no_tokenizer(lab_of):
    rows = [{"prompt": "Say", "reference": "yes"}]
    first = scores(lab_of(rows))
    with mock.patch("causalcheck.engine.run.executor.Tokenizer", side_effect=AssertionError):
        assert scores(lab_of(rows)) == first
    assert scores(lab_of([{"prompt": "Say it", "reference": "yes"}])) != first
