"""A shipped pick stands in for the selection rule only where the rule would be asked the same."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import pytest
from test_lab import SMALL_SELECTION

from causalcheck.engine import CausalcheckError, Lab, Model, load_study
from causalcheck.engine.papers.translation.paper import TranslationPaper


def paper_of(store, *keys):
    return Lab(load_study("smol", keys), store).paper(TranslationPaper)


@pytest.mark.parametrize(
    ("key", "is_used"),
    [
        ("model.dtype=bfloat16", True),
        ("settings=en2de_en", True),
        ("data.limit=20", True),
        ("selection.shipped=none", False),
        ("model.name=HuggingFaceTB/SmolLM2-135M-Instruct", False),
        ("feature={layer=12, index=3}", False),
        ("selection.layers=10,12", False),
        ("selection.training.seed=1", False),
        ("selection.discovery_rows=95", False),
        ("data.seed=1", False),
        ("prompts.names.en.fr=Gallic", False),
        ("prompts.chat=true", False),
        ("decoding.max_new_tokens=8", False),
        ("edits.amplify=3", False),
    ],
)
def test_smols_feature_is_for_smols_own_rule(tmp_path, key, is_used):
    assert paper_of(tmp_path, key).has_a_shipped_feature(has_model=False) == is_used


@pytest.fixture(scope="module")
def picked(folder_of, tmp_path_factory):
    """The keys of a small study that ships its pick, and that pick."""
    folder = tmp_path_factory.mktemp("shipped")
    keys = [f"model.name={shutil.copytree(folder_of('llama'), folder / 'model')}", *SMALL_SELECTION]
    keys += ["selection.training.samples=1000", "model.dtype=float32"]
    paper = paper_of(folder / "store", *keys)
    (folder / "feature.json").write_text(paper.picker().to_ship())
    return [*keys, f"selection.shipped={folder}/feature.json"], paper.experiment.chosen[1]


def test_a_shipped_pick_runs_no_model_and_keeps_its_rivals_for_the_controls(picked, tmp_path):
    keys, choice = picked
    with mock.patch.object(Model, "__init__", side_effect=AssertionError):
        lab = paper_of(tmp_path, *keys, "model.dtype=bfloat16").experiment
        assert lab.study_feature.is_stored()
        feature, shipped = lab.chosen
    assert (feature.sha256, lab.picked_from) == (choice.sha256, 4)
    assert replace(shipped, rule=choice.rule) == choice
    assert all(words in shipped.rule for words in ("Shipped", choice.rule, "with float32 on "))


def test_other_weights_under_the_same_name_get_a_pick_of_their_own(picked, tmp_path):
    paper = paper_of(tmp_path, *picked[0])
    shipped = json.loads(paper.study.selection.shipped.read_text())
    assert "model.safetensors" in shipped["model_files"]
    shipped["model_files"]["model.safetensors"] = "0" * 64
    (tmp_path / "other.json").write_text(json.dumps(shipped))
    other = paper_of(tmp_path, *picked[0], f"selection.shipped={tmp_path}/other.json")
    assert (paper.has_a_shipped_feature(), other.has_a_shipped_feature()) == (True, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda shipped: {},
        lambda shipped: shipped | {"vectors": shipped["vectors"][:400]},
        lambda shipped: shipped | {"choice": shipped["choice"] | {"sha256": "0" * 64}},
    ],
)
def test_a_damaged_pick_is_refused(tmp_path, damage):
    shipped = json.loads(load_study("smol").selection.shipped.read_text())
    (tmp_path / "feature.json").write_text(json.dumps(damage(shipped)))
    paper = paper_of(tmp_path, f"selection.shipped={tmp_path}/feature.json")
    with pytest.raises(CausalcheckError, match=r"does not hold a picked feature.*shipped=none"):
        paper.has_a_shipped_feature(has_model=False)


def test_saes_are_still_trained_for_the_claims_that_need_them_from_one_pass(picked, tmp_path):
    lab = paper_of(tmp_path, *picked[0]).experiment
    picking = Lab(lab.study, lab.study.selection.shipped.with_name("store"))
    model = lab.executor.model
    with mock.patch.object(model, "activations", wraps=model.activations) as read:
        for layer in (1, 2):
            ours, theirs = (each.dictionaries.load(layer).feature(0) for each in (lab, picking))
            assert ours.sha256 == theirs.sha256
    assert read.call_count == 1
