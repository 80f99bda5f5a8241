"""The two Gemma studies, with small stand-ins for what cannot be downloaded in a test."""

import csv
import json
import re
import socket
from collections import Counter
from functools import cache
from unittest import mock

import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

from causalcheck.engine import Sae, is_switch, load_study, read_parallel

import gemma

pytestmark = pytest.mark.xdist_group("gemma")
STUDIES = pytest.mark.parametrize("name", ["gemma2", "gemma3"])
SIZES = {
    "data__limit": 20,
    "decoding__max_new_tokens": 2,
    "discovery__rows": 2,
    "claims__scope__random_ablation__limit": 2,
    "claims__scope__recurrence__limit": 4,
    "tasks__ner__rows": 20,
    "tasks__summarization__rows": 20,
    "tasks__summarization__most_characters": 100,
}


@pytest.fixture(scope="module")
def saes_of(tmp_path_factory):
    return cache(lambda name: gemma.save_saes(tmp_path_factory.mktemp("saes"), load_study(name)))


@pytest.fixture(scope="module")
def model_of(tmp_path_factory, wmt24pp):
    folder = tmp_path_factory.mktemp("gemma")
    texts = [text for column in read_parallel(wmt24pp).columns.values() for text in column]
    depths = {"gemma2": 26, "gemma3": 34}
    return cache(lambda name: gemma.save_model(folder / name, name, depths[name], texts))


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", mock.Mock(side_effect=AssertionError("online")))


@STUDIES
def test_the_plan_lists_all_settings_and_downloads_and_loads_nothing(run, name, offline, tmp_path):
    study = load_study(name)
    with mock.patch("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path)):
        output = run("--claims-plan", study=name).output
        selected = run("--claims-plan", "-k", "signature and zh2ja", study=name).output
    assert len(re.findall(r"^\w\w2\w\w_\w\w  .* 862 ", output, re.M)) == len(study.settings) == 23
    assert f"SAE {study.dictionaries.sae} ({len(study.discovery.layers)} parts): about" in output
    assert f"must first download about {15.8 if name == 'gemma2' else 22.8} GB.\n" in output
    assert re.search(r"It should take about [\d,.]+ (hours|days) after the downloads", output)
    for download in (study.model.name, "wmt24pp", "xlsum", "wikiann", "wmt22-comet-da", "lid.176"):
        assert download in output.partition("To download:")[2]
    assert re.findall(r"\n  SAE .*layer_(\d+)", selected) == [str(study.feature.layer)]
    assert not re.search("xlsum|wikiann|lid.176|Discovery", selected)


@pytest.mark.parametrize(
    ("name", "repository"),
    [("gemma2", "google/gemma-scope-2b-pt-res"), ("gemma3", "google/gemma-scope-2-4b-it")],
)
def test_each_release_and_id_is_in_sae_lens_directory(name, repository):
    study = load_study(name)
    release = get_pretrained_saes_directory()[study.dictionaries.sae]
    pattern = re.compile(study.dictionaries.sae_id.format(layer=r"\d+"))
    ids = {study.dictionaries.sae_id.format(layer=layer) for layer in study.discovery.layers}
    assert (release.repo_id, ids) == (repository, set(filter(pattern.fullmatch, release.saes_map)))


@STUDIES
def test_googles_files_are_read_as_jumprelu_without_the_network(name, saes_of, offline):
    study = load_study(name, [f"dictionaries.path={saes_of(name)}"])
    sae = Sae.read(study.dictionaries.source(3))
    weights = {key: torch.tensor(array) for key, array in gemma.sae_weights(3, []).items()}
    hidden = 30 * torch.randn(50, gemma.WIDTH, generator=torch.Generator().manual_seed(0))
    before = hidden @ weights["W_enc"][:, 5] + weights["b_enc"][5]
    assert ((before > 0) & (before < 0.5)).any()
    torch.testing.assert_close(sae.feature(5).activation(hidden), before * (before > 0.5))
    assert (sae.layer, len(sae), sae.feature(5).write.tolist()) == (
        3,
        16384,
        weights["W_dec"][5].tolist(),
    )


def switches(rows):
    """From rows of (feature, scale, change): the features that meet the criterion, by margin."""
    changes = {}
    for feature, scale, change in rows:
        changes.setdefault(feature, {2: [], 0: []})[scale].append(float(change))
    assert [len(each[2]) for each in changes.values()] == [4] * 22
    return [[f for f, c in changes.items() if is_switch(c[2], c[0], mean)] for mean in (1.0, 0.0)]


@pytest.mark.parametrize(
    ("name", "switch", "by_signs"), [("gemma2", (10, 5717), 1), ("gemma3", (20, 2456), 7)]
)
def test_the_criterion_picks_the_papers_switch_from_its_tables(name, switch, by_signs):
    study = load_study(name)
    with study.published.effects.open() as file:
        picked, right_signs = switches(
            ((int(row["layer"]), int(row["feature"])), int(row["scale"]), row["change"])
            for row in csv.DictReader(file)
            if row["metric"] == "comet" and row["role"] != "non_core"
            if row["setting"] in study.discovery.settings
        )
    assert picked == [switch] == [(study.feature.layer, study.feature.index)]
    assert len(right_signs) == by_signs


@STUDIES
def test_no_exact_replication_of_the_switch_falls_short_of_its_smallest_effect(name):
    study = load_study(name)
    with study.published.effects.open() as file:
        changes = [r["change"] for r in csv.DictReader(file) if r["metric"] == "non_translation"]
    least = min(abs(float(change)) for change in changes)
    assert study.statistics.smallest_effect.non_translation == least / 2


@STUDIES
def test_a_whole_study_runs_with_only_sources_and_sizes_changed(
    run, name, model_of, saes_of, comet_of, public_data, lid_176, request
):
    if name == "gemma3" and not request.config.getoption("full_calibration"):
        pytest.skip("takes a minute, and extends gemma2: pass --full-calibration")
    result = run(
        study=name,
        model__name=model_of(name),
        dictionaries__path=saes_of(name),
        data__path=public_data / "wmt24pp",
        tasks__summarization__path=public_data / "xlsum",
        tasks__summarization__languages="zh,ar",
        tasks__ner__path=public_data / "wikiann",
        metrics__comet=comet_of(),
        metrics__fasttext=lid_176,
        **SIZES,
    )
    report, study = result.report, load_study(name)
    assert "error" not in result.verdicts, result.output
    assert not report["partial"]
    assert result.verified()
    assert Counter(claim["claim"] for claim in report["claims"]) == {
        "switch_signature": 46,
        "initiation": 8,
        "discovery": 2,
        "transfer": 2,
        "recurrence": 1,
        "non_core": 1,
        "dose_response": 4,
        "task_specificity": 7,
        "metric_agreement": 2,
        "random_ablation": 16,
        "joint_edits": 4,
        "robustness": 8,
    }
    assert "It finds 22 of the paper's 22" in result.claim("some_features_recur")["reason"]

    # Every published value stands beside a measured one, but for the two missing summary sets.
    effects = [effect for claim in report["claims"] for effect in claim["effects"]]
    shown = {
        (paper["edit"], e["setting"], e["metric"], paper["change"], paper["table"])
        for e in effects
        if (paper := e["published"])
    }
    with study.published.effects.open() as file:
        assert shown == {
            (
                f"({r['layer']}, {r['feature']}) ×{r['scale']}",
                r["setting"],
                r["metric"],
                float(r["change"]),
                r["table"],
            )
            for r in csv.DictReader(file)
            if r["setting"] not in ("summarization_ru", "summarization_vi")
        }
    assert not [
        e for e in effects if e["published"] and re.search("against|template|else", e["name"])
    ]

    [effect] = result.claim("amplifying_raises_quality[en2ar_ar]")["effects"]
    assert (effect["metric"], effect["n"], effect["changed_rows"] > 0) == ("comet", 20, True)
    theirs = effect["percentile"]
    assert theirs["p"] * 1001 == pytest.approx(round(theirs["p"] * 1001))
    assert theirs["disagrees"] == ((effect["p"] < 0.05) != (theirs["p"] < 0.05))
    assert effect["smallest_effect"] == effect["published"]["change"] / 2 < 1

    labels = {}
    for e in (e for e in effects if e["published"]):
        value = e["published"]["edit"], e["setting"], e["metric"]
        labels.setdefault(value, set()).add(e["published"]["measured_is"])
    assert {len(each) for each in labels.values()} == {1}
    assert "edits.at = every_step" in (result.folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def hub(tmp_path, public_data, saes_of, comet_of, monkeypatch):
    """Serves the real repositories' layouts from folders, and notes what is asked for."""
    articles = (public_data / "xlsum/arabic.jsonl").read_text(encoding="utf-8").strip().split("\n")
    archive = tmp_path / "xlsum/data/arabic_XLSum_v2.0.tar.bz2"
    gemma.save_xlsum_archive(archive, "arabic", [json.loads(line) for line in articles])
    parquet = tmp_path / "wikiann/zh/test-00000-of-00001.parquet"
    gemma.save_wikiann_parquet(parquet, public_data / "wikiann/test-zh.tsv")
    folders = {
        ("dataset", "google/wmt24pp"): public_data / "wmt24pp",
        ("dataset", "csebuetnlp/xlsum"): tmp_path / "xlsum",
        ("dataset", "unimelb-nlp/wikiann"): tmp_path / "wikiann",
        ("model", "Unbabel/wmt22-comet-da"): comet_of(),
        ("model", "google/gemma-scope-2b-pt-res"): saes_of("gemma2"),
    }

    def download(repository, file, repo_type, revision, dry_run=False):
        if repository == served.gated:
            raise GatedRepoError("401", response=mock.Mock(headers={}))
        if dry_run:
            return mock.Mock(file_size=1)
        return str((folders[repo_type, repository] / file).resolve(strict=True))

    served = mock.Mock(side_effect=download, gated=None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", served)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return served


def test_the_hubs_layouts_give_what_the_folders_give(run, hub, model_of, public_data, offline):
    selection = "-k", "summarization_ar or ner_zh"
    keys = {"study": "gemma2", "model__name": model_of("gemma2"), **SIZES}
    from_hub = run(*selection, **keys).report["claims"]
    saes = {call.args[1] for call in hub.call_args_list if "scope" in call.args[0]}
    assert saes == {"layer_10/width_16k/average_l0_77/params.npz"}
    assert [claim["effects"][-1]["metric"] for claim in from_hub] == ["entity_f1", "rouge_l"]
    from_folders = run(
        *selection,
        data__path=public_data / "wmt24pp",
        tasks__summarization__path=public_data / "xlsum",
        tasks__ner__path=public_data / "wikiann",
        **keys,
    )
    assert from_folders.report["claims"] == from_hub
    assert from_folders.report["work"]["generated_tokens"] == 0


@pytest.mark.parametrize(
    "gated",
    [
        "google/gemma-2-2b-it",
        "google/gemma-scope-2b-pt-res",
        "Unbabel/wmt22-comet-da",
        "datasets/google/wmt24pp",
        "datasets/unimelb-nlp/wikiann",
    ],
)
def test_what_is_gated_is_named_before_any_model_loads(run, hub, model_of, offline, gated):
    hub.gated = gated.removeprefix("datasets/")
    keys = {} if "2b-it" in gated else {"model__name": model_of("gemma2")}
    refusal = GatedRepoError("401", response=mock.Mock(headers={}))
    with (
        mock.patch("huggingface_hub.snapshot_download", side_effect=refusal),
        mock.patch("causalcheck.engine.Model.__init__", side_effect=AssertionError),
    ):
        result = run("-k", "signature or ner_zh", study="gemma2", **keys)
    assert (result.status, set(result.verdicts)) == (1, {"error"})
    assert result.output.count(f"Accept its licence at https://huggingface.co/{gated},") == 1
    assert "HF_TOKEN" in result.output
