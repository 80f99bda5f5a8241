"""A researcher's own task, feature and metric, on the model with a planted switch."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from causalcheck.engine import CausalcheckError, Lab, Sae, Scale, load_study, read_direction
from causalcheck.engine.run.plan import Sample

import planted
import tiny
from oracle import Oracle

STUDY = """
extends = "audit"
model = {{ name = "{model}", dtype = "float32" }}
decoding.max_new_tokens = 3
feature = {{ vectors = "switch.npy", layer = 1 }}

[tasks]
everyday_text = "none"
french = {{ path = "task.csv", expect = "greater" }}
"""


@pytest.fixture
def own(run, planted_study):
    """Runs the audit of a task whose answer comes only if the switch is strong."""
    rows = [
        f"{planted.sentence(*each)},{planted.FRENCH}" for each in enumerate(["easy", "hard"] * 20)
    ]
    Path("task.csv").write_text("\n".join(["Prompt,Label", *rows]), encoding="utf-8")
    Path("study.toml").write_text(STUDY.format(model=planted_study.with_name("model")))
    Path("metrics.py").write_text("def exact(output, label):\n    return output == label\n")
    np.save("switch.npy", 7 * planted.SWITCH.numpy())
    return lambda *arguments, **keys: run(*arguments, study="study.toml", **keys)


FUNCTION = {"tasks__french__metric": "metrics.py:exact", "tasks__french__smallest_effect": 0.1}


@pytest.mark.parametrize(("expect", "verdict"), [("greater", "supported"), ("less", "refuted")])
def test_the_audit_of_a_function(own, expect, verdict):
    result = own("-k", "not dose", tasks__french__expect=expect, **FUNCTION)
    assert result.verdicts == [verdict] * 2, result.output
    assert [e["estimate"] for e in result.claim("signature")["effects"]] == [0.5, -0.5]
    # (1.645 + 0.842)² times the variance of a fair coin, 0.25 * 40 / 39, over 0.1²
    assert "about 159 rows like these, and this run has 40." in " ".join(result.output.split())
    assert result.verified()


def test_an_edited_metric_is_never_replayed(own):
    own("-k", "signature", **FUNCTION)
    Path("metrics.py").write_text("def exact(output, label):\n    return 2 * (output == label)\n")
    report = own("-k", "signature", **FUNCTION).report
    assert (report["claims"][0]["effects"][0]["estimate"], report["work"]["generated_tokens"]) == (
        1,
        0,
    )


def test_a_side_effect_is_found(own):
    keys = {"tasks__same__path": "task.csv", "tasks__same__metric": "rouge_l"}
    result = own("-k", "side_effects", tasks__french__metric="chrf++", **keys)
    assert (result.verdicts, result.claim("side")["setting"]) == (["refuted"], "same")
    assert result.verified()


def test_with_an_sae_the_audit_matches_features_on_rows_of_their_own(own, planted_study):
    feature = f'{{vectors="none", sae="{planted_study.parent}/saes/layer_1", index=7}}'
    result = own("-k", "matched", feature=feature, **FUNCTION)
    assert result.verdicts == ["supported"], result.output
    assert result.claim("matched")["effects"][0]["n"] == 32


@pytest.fixture
def lab_of(folder_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY.format(model=folder_of("llama")))
    Path("task.csv").write_text(
        "text,answer,more\nOne and one is,two,007\n一加一是,二,NA\n", "utf-8"
    )
    np.save("switch.npy", tiny.direction(1).read.numpy())
    return lambda *keys: Lab(load_study("study.toml", keys), "store")


@pytest.mark.parametrize("metric", ["probability", "log_probability"])
def test_probabilities_are_the_oracles(lab_of, folder_of, metric):
    lab, oracle = lab_of(f"tasks.french.metric={metric}"), Oracle(folder_of("llama"))
    arm = Scale(lab.feature, 5.0)
    series = lab.measurer.series(Sample("french"), arm, "task_score")
    answers = {"One and one is": " two", "一加一是": "二"}
    scores = [oracle.score(prompt, answers[prompt], arm) for prompt in series.rows.prompts]
    expected = [100 * math.exp(s.sum()) if metric == "probability" else s.mean() for s in scores]
    assert series.statistics[:, 0] == pytest.approx(np.array(expected), rel=1e-3, abs=0)


def test_templates_name_columns_and_leave_their_text_alone(lab_of):
    lab = lab_of('tasks.french.prompt="{{{More}}} {text}?"', 'tasks.french.reference="{more}"')
    assert sorted((e.prompt, e.reference) for e in lab.examples("french")) == [
        ("{007} One and one is?", "007"),
        ("{NA} 一加一是?", "NA"),
    ]


CONTRAST = 'feature={vectors="none", positive="a.txt", negative="b.jsonl", prompt="Say {text}"}'


def test_a_difference_of_means(lab_of, folder_of):
    sets, oracle = [["yes", "aye"], ["no", "nay", "never"]], Oracle(folder_of("llama"))
    Path("a.txt").write_text("\n".join(sets[0]))
    Path("b.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in sets[1]))
    high, low = (torch.stack([oracle.residual(f"Say {t}", 1)[-1] for t in s]).mean(0) for s in sets)
    feature = lab_of(CONTRAST).feature
    torch.testing.assert_close(
        feature.activation(high[None]) * feature.write, high - low, atol=1e-4, rtol=0
    )

    Path("a.txt").write_text("yes\nOne and one is")
    assert lab_of(CONTRAST).feature.sha256 != feature.sha256
    with pytest.raises(CausalcheckError, match=r"Row 1 of french .* is in .*a\.txt too"):
        lab_of(CONTRAST).outputs("french", None)


def test_a_vector_is_the_same_in_every_format(tmp_path):
    vector = torch.tensor([3.0, 0, 4])
    np.save(tmp_path / "a.npy", vector.double().numpy())
    np.savez(tmp_path / "b.npz", steering=vector.numpy()[None])
    np.savez(tmp_path / "c.npz", read=vector.numpy() / 5, write=vector.numpy() / 5, bias=0)
    safetensors.torch.save_file({"v": vector.bfloat16()}, tmp_path / "d.safetensors")
    for file in tmp_path.iterdir():
        feature = read_direction(file, 2)
        assert (feature.write.tolist(), feature.bias) == (pytest.approx([0.6, 0, 0.8]), 0)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones((2, 3)), r"\[2, 3\]"), (np.array([{}]), "Cannot read"), (np.zeros(3), "zeros")],
)
def test_a_file_that_is_no_vector_is_named(tmp_path, array, message):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(CausalcheckError, match=message):
        read_direction(tmp_path / "v.npy", 0)


def test_a_sparsify_sae_from_a_folder_and_from_the_hub(tmp_path, monkeypatch):
    torch.manual_seed(0)
    shapes = {"encoder.weight": (32, 8), "encoder.bias": (32,), "W_dec": (32, 8), "b_dec": (8,)}
    weights, folder = {k: torch.randn(shape) for k, shape in shapes.items()}, tmp_path / "layers.2"
    folder.mkdir()
    safetensors.torch.save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text('{"d_in": 8, "k": 6, "num_latents": 0, "expansion_factor": 4}')
    (tmp_path / "config.json").write_text("{}")
    download = "sae_lens.loading.pretrained_sae_loaders.hf_hub_download"
    monkeypatch.setattr(download, lambda repo_id, filename, **_: str(tmp_path / filename))

    hidden = torch.randn(200, 8)
    before = (hidden - weights["b_dec"]) @ weights["encoder.weight"].T + weights["encoder.bias"]
    expected = before[:, 3].relu() * (before[:, 3] >= before.topk(6).values[:, -1])
    assert 0 < expected.count_nonzero() < (before[:, 3] > 0).sum()
    for sae in (Sae.load(folder), Sae.load("someone/saes", "layers.2")):
        torch.testing.assert_close(sae.feature(3).activation(hidden), expected)
        assert (sae.layer, sae.feature(3).write.tolist()) == (2, weights["W_dec"][3].tolist())


@pytest.mark.parametrize(
    "name",
    [
        "gemma-2-2b/10-gemmascope-res-16k/5717",
        "gemma-2-2b@10-gemmascope-res-16k:5717",
        "https://www.neuronpedia.org/gemma-2-2b/10-gemmascope-res-16k/5717?embed=true",
    ],
)
def test_a_neuronpedia_id_names_the_papers_sae(lab_of, name):
    study = lab_of("feature=none", f"feature.neuronpedia={name}").study
    source, paper = study.feature.source, load_study("gemma2").dictionaries
    assert (source.source, source.sae_id) == (paper.sae, paper.sae_id.format(layer=10))
    assert study.feature.index_in_sae == 5717


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks__french__metrik": "x"}, "Did you mean 'tasks.french.metric'"),
        ({"tasks__french__metric": "probabilty"}, "Did you mean 'probability'"),
        ({"tasks__french__metric": "metrics.py:exact"}, "give smallest_effect"),
        (FUNCTION | {"tasks__french__metric": "metrics.py:exakt"}, "Did you mean 'exact'"),
        (FUNCTION | {"tasks__french__metric": "operator:add"}, "return a finite number"),
        ({"tasks__french__prompt": "Say {word}"}, "task.csv has no header that names 'word'"),
        ({"tasks__french__expect": "none"}, "a task with `expect`"),
        ({"tasks__en2fr_en__path": "task.csv"}, "cannot name a task"),
        ({"feature__positive": "a.txt"}, "It has: layer, positive, vectors"),
        (
            {
                "feature__vectors": "none",
                "feature__neuronpedia": "gemma-2-2b/10-gemmascope-res-16/1",
            },
            "Did you mean gemma-2-2b/10-gemmascope-res-16k",
        ),
    ],
)
def test_mistakes_are_named(own, keys, message):
    result = own("-k", "signature", **keys)
    assert (result.status != 0, message in result.output) == (True, True), result.output
    assert not re.search("Traceback|\nE  ", result.output)


def test_a_language_pair_that_no_study_ships(run):
    Path("en.txt").write_text("\n".join(f"Line {n} hard" for n in range(24)))
    Path("ind.txt").write_text("\n".join(f"Baris {n} easy" for n in range(24)))
    keys = {"settings": "en2id_en", "prompts__names__en__id": "Indonesian", "data__path": "."}
    result = run(**keys)
    assert (len(result.verdicts), "error" in result.verdicts) == (4, False), result.output


def test_init_overwrites_nothing(command, tmp_path):
    assert command("init", tmp_path)[0] == 0
    assert load_study(tmp_path / "study.toml").claimed == ["sentiment"]
    (tmp_path / "study.toml").write_text("mine")
    (tmp_path / "reviews.csv").unlink()
    assert command("init", tmp_path)[0] == 2
    assert ((tmp_path / "study.toml").read_text(), (tmp_path / "reviews.csv").exists()) == (
        "mine",
        False,
    )
