"""--claims-plan: its arithmetic, and what it counts and leaves out."""

import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.progress import duration
from causalcheck.engine.run import cost
from causalcheck.engine.run.speed import Speed
from causalcheck.engine.sizes import GEMMA2, MODELS, Size

import planted_entities

SPEED = Speed(operations=1e11, weights=1e10, fp32_operations=1e11, host_operations=1e11)


def matrices(model):
    """Learned positions are looked up, and never multiplied."""
    return sum(
        w.numel() for name, w in model.named_parameters() if w.ndim > 1 and "wpe" not in name
    )


@pytest.fixture
def plan(run, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def plan(*arguments, speed=SPEED, **keys):
        with mock.patch.object(Speed, "of", return_value=speed):
            return run("--claims-plan", *arguments, **keys).output

    return plan


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3", "gpt2", "gpt_neox", "phi3"])
def test_a_configuration_gives_the_number_of_weights(folder_of, family):
    model = AutoModelForCausalLM.from_pretrained(folder_of(family))
    decoder, output = model.get_decoder(), model.get_output_embeddings().weight
    untied = output.numel() * (output is not decoder.get_input_embeddings().weight)
    assert ModelDownload(str(folder_of(family))).dimensions().weights == matrices(decoder) + untied


def test_the_bundled_sizes_agree_with_transformers_and_with_their_files():
    with torch.device("meta"):  # the class's defaults are Gemma 2 2B's
        gemma = AutoModelForCausalLM.from_config(AutoConfig.for_model("gemma2"))
    assert GEMMA2.weights == matrices(gemma)
    for name, (model, size) in MODELS.items():
        if "SmolLM2" in name:
            assert size.bytes == pytest.approx(2 * model.weights, rel=0.02)


def test_time_is_arithmetic_over_speed_and_a_small_cache_costs_more():
    effort = cost.reading(1000, 50)
    expected = 2 * 50_000 * GEMMA2.layer_weights / 1e11 / cost.EFFICIENCY
    assert cost.seconds(effort, GEMMA2, SPEED, 1e9) == pytest.approx(expected)
    outputs = cost.generating(1000, 100)
    roomy, cramped = (cost.seconds(outputs, GEMMA2, SPEED, tokens) for tokens in (1e9, 100))
    assert cramped > 5 * roomy


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (3, "10 seconds"),
        (58, "1 minute"),
        (1234, "21 minutes"),
        (27_000, "7.5 hours"),
        (1e7, "120 days"),
    ],
)
def test_a_duration_has_the_unit_that_fits(seconds, text):
    assert duration(seconds) == f"about {text}"


def test_a_size_says_whether_it_is_an_estimate():
    sizes = Size(727_051_918), Size(5_228_000_000, True), Size(9, True)
    assert list(map(str, sizes)) == ["0.73 GB", "about 5.2 GB", "under 0.01 GB"]


def test_with_nothing_downloaded_smol_gets_its_size_memory_and_time(plan, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("causalcheck.engine.text.WIDTH", 100)
    output = plan(study="smol", model__dtype="float32").partition(" items\n")[2]
    assert output.startswith("\nThe run must first download 0.73 GB.\nIt needs about ")
    assert max(map(len, output.replace(str(tmp_path), "").split("\n"))) <= 100
    for work in ("Discovery", "small SAEs", "32 small transcoders", "about entities", "graphs"):
        assert re.search(f"{work}.*: about", output), work
    assert "Picking the feature" not in output
    slower = replace(SPEED, operations=1e9)
    output = plan("-k", "fr2en", study="smol", speed=slower, selection__shipped="none")
    assert re.search(r"Picking the feature among 6 candidates: about [\d.]+ hours", output)


def test_too_little_memory_or_disk_is_said(plan, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("psutil.virtual_memory", lambda: mock.Mock(total=8e9, available=8e9))
    monkeypatch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=9e9))
    output = plan(study="gemma2-entities", model__device="cpu")
    assert "The downloads need 18.3 GB" in output
    assert "(this machine has 8.0 GB). That is too little" in output


def test_a_scan_is_counted_until_it_has_run_on_these_files(plan, run, circuit_study):
    keys = {"study": circuit_study, "claims__declared": "scan", "scan__of": "heads"}
    pending = r"Scanning \d+ sites on \w+: (a few|about)"
    assert re.search(pending, plan(**keys))
    run(**keys)
    assert re.search(r"Scanning \d+ sites on \w+: stored", plan(statistics__level=0.1, **keys))
    assert re.search(pending, plan(scan__top=2, **keys))


def test_claims_about_entities_are_counted_less_those_that_have_run(plan, run):
    Path("entities").mkdir()
    study = planted_entities.save_study(Path("entities").resolve())

    def runs():
        [count] = re.findall(r"entities \(about ([\d,]+) runs", plan(study=study))
        return int(count.replace(",", ""))

    before = runs()
    run("-k", "separation", study=study)
    assert "The claims about entities: stored" in plan("-k", "separation", study=study)
    assert 0 < runs() < before
