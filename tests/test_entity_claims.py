"""The claims about entities, through pytest: on a planted circuit, and on a small Gemma 2."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from causalcheck.engine import Lab, load_study
from causalcheck.engine.papers.entities.entities import Entities

import gemma
import planted_entities

STORED = Path(__file__).parent / "stored" / "circuit-tracer"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return planted_entities.save_study(tmp_path_factory.mktemp("entities"))


@pytest.fixture
def entities(run, study):
    def entities(selection, transcoders="leaky", *arguments, **keys):
        source = study.with_name(transcoders)
        return run("-k", selection, *arguments, study=study, transcoders__source=source, **keys)

    return entities


@pytest.mark.parametrize(
    ("transcoders", "verdict"), [("leaky", "supported"), ("circuit", "refuted")]
)
def test_planted_leakage_is_detected_and_its_absence_is_not(entities, transcoders, verdict):
    result = entities("leakage and [en]", transcoders)
    assert result.verdicts == [verdict] * 2
    [table] = result.claim("large_doses")["tables"]
    last = dict(zip(table["columns"], table["rows"][-1], strict=True))
    expected = 50 if verdict == "supported" else 0
    leaked = float(last["other script"]), float(last["other language"])
    assert leaked == pytest.approx((expected, expected), abs=0.5)
    assert (
        verdict == "refuted"
        or "gegen (de)\N{POP DIRECTIONAL ISOLATE} 50.00" in last["most leaked tokens"]
    )


def test_calibration_and_the_working_range(entities):
    [claim] = entities("small_doses and [en]").report["claims"]
    assert claim["verdict"] == "supported"
    assert {row[1] for row in claim["tables"][0]["rows"]} == {"×1, ×2"}
    assert entities("small_doses and [en]", "circuit").verdicts == ["refuted"]  # nothing destroys


def test_the_report_says_when_the_conclusion_depends_on_the_protocol(entities):
    result = entities("induce", "circuit")
    english, french = (claim["reason"] for claim in result.report["claims"])
    assert result.verdicts == ["supported"] * 2
    assert "gives the same verdict" in english
    assert (
        "depends on the protocol: by the published one (by index, no rival), it is inconclusive"
        in french
    )
    assert "<mark>depends on the protocol" in (result.folder / "report.html").read_text("utf-8")


def test_facts_that_the_model_does_not_know_are_counted_and_shown(entities, study, tmp_path):
    text = study.with_name("pairs.csv").read_text("utf-8")
    (tmp_path / "pairs.csv").write_text(text.replace("Personne,Paris", "Personne,Rome", 6), "utf-8")
    keys = {"entities__pairs": "pairs.csv", "entities__discovery_pairs": 0}
    result = entities("(get_their or confidence) and [fr]", "circuit", **keys)
    claim = result.claim("get_their")
    assert "In fr, the model knows 26 of 32 facts." in claim["reason"]
    assert Counter(row[3] for row in claim["tables"][0]["rows"]) == {"yes": 26, "no": 6}
    assert "prefers a wrong answer for 6 pairs" in result.claim("confidence")["reason"]
    nothing = entities("induce and [en]", entities__knows=1)
    assert (nothing.verdicts, nothing.status) == (["inconclusive"], 0)
    assert "knows 0 of 24" in nothing.output


def test_the_papers_test_stands_beside_ours_if_the_study_asks(entities):
    asked, plain = (
        entities("induce and [en]", statistics__test=test).report["claims"][0]
        for test in ("percentile", "studentized")
    )
    assert "In en, the model knows 24 of 24 facts." in plain["reason"]
    assert "for the relations and templates of these pairs" in plain["reason"]
    assert [e["percentile"] for e in plain["effects"]] == [None] * 3
    assert asked["effects"][0]["percentile"] == {"p": 1 / 1001, "disagrees": False}
    assert [e["p"] for e in asked["effects"]] == [e["p"] for e in plain["effects"]]


def test_copies_of_a_pair_count_once(entities, study, tmp_path):
    header, *rows = study.with_name("pairs.csv").read_text("utf-8").splitlines()
    copies = [f"{number}-{row}" for number in range(10) for row in rows[:8]]
    (tmp_path / "pairs.csv").write_text("\n".join([header, *copies]), "utf-8")
    keys = {"entities__pairs": "pairs.csv", "entities__discovery_pairs": 0}
    result = entities("separation and [en]", **keys)
    assert result.verdicts == ["inconclusive"] * 2
    sizes = {(e["n"], e["clusters"]) for c in result.report["claims"] for e in c["effects"]}
    assert sizes == {(40, 4)}


def test_results_do_not_depend_on_the_selection_the_store_or_the_workers(entities, monkeypatch):
    some = "not [fr] or narrower or position"  # one language, but for the claims that span them
    everything = entities(some).report["claims"]
    assert "error" not in [claim["verdict"] for claim in everything]
    assert (
        entities(some, "leaky", "-n2", "--claims-cache=two", fresh_process=True).report["claims"]
        == everything
    )
    alone = entities("(sparse and not [fr]) or narrower", "leaky", "--claims-cache=other").report[
        "claims"
    ]
    assert all(claim in everything for claim in alone)
    monkeypatch.setattr("causalcheck.engine.model.batch.Batch.step", None)
    assert entities(some).report["claims"] == everything


def test_a_graph_is_tested_as_a_feature_set(run, study, tmp_path):
    keys = {"model__name": STORED / "model", "entities__graphs__jordan": STORED / "graph.json"}
    keys |= {"study": study, "transcoders__source": STORED / "transcoders"}
    [claim] = run("-k", "jordan", **keys).report["claims"]
    counts = dict(claim["tables"][0]["rows"])
    assert (claim["setting"], counts["logit"], int(counts["inhibitory edges"]) > 0) == (
        "jordan",
        "1",
        True,
    )
    assert f"of the graph's {counts['cross layer transcoder']} features" in claim["reason"]

    other = shutil.copytree(STORED / "transcoders", tmp_path / "other")
    shutil.copy(other / "layer_3.safetensors", other / "layer_0.safetensors")
    result = run("-k", "jordan", **keys | {"transcoders__source": other})
    assert (result.verdicts, "does not fit this study" in result.output) == (["error"], True)


def test_transcoders_are_trained_once_and_never_on_an_evaluation_pair(
    folder_of, tmp_path, monkeypatch
):
    keys = [
        f"model.name={folder_of('llama')}",
        "transcoders.layers=0,2",
        "transcoders.corpus_rows=8",
    ]
    study = load_study("smol", [*keys, "transcoders.training={features=32, k=4, samples=20000}"])
    lab = Lab(study, tmp_path).entities
    tokenizer, seen = lab._executor.model.tokenizer, []
    encode = tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda texts, chat: seen.extend(texts) or encode(texts, chat)
    )
    quality = lab.loaded.trained
    for language in study.entities.languages:
        used = [
            [
                p.before + p.unknown + p.after in "".join(seen)
                for p in lab.pairs(language, discovery=d)
            ]
            for d in (True, False)
        ]
        assert used == [[True] * 36, [False] * 72]
    assert all(
        0.1 < each.variance_explained < 1 and 3 < each.active_features < 5 for each in quality
    )
    monkeypatch.setattr("causalcheck.engine.papers.entities.dictionaries._train", None)
    assert Entities(study, lab._executor).loaded.trained == quality


def test_gemma2_entities_runs_end_to_end_in_both_formats(run, tmp_path):
    study = load_study("gemma2-entities")
    texts = study.entities.pairs.read_text("utf-8").split("\n")
    model = gemma.save_model(tmp_path / "model", "gemma2", 26, texts)
    (tmp_path / "set").mkdir()
    shutil.copy(STORED / "transcoders/config.yaml", tmp_path / "set")
    for layer, id_ in enumerate(study.transcoders.ids):
        weights = gemma.sae_weights(layer, [])
        weights["b_enc"][:48] = 0.4  # so that each fires on some tokens
        (tmp_path / "scope" / id_).mkdir(parents=True)
        np.savez(tmp_path / "scope" / id_ / "params.npz", **weights)
        weights["W_enc"] = np.ascontiguousarray(weights["W_enc"].T)
        weights["activation_function.threshold"] = weights.pop("threshold")
        safetensors.numpy.save_file(weights, tmp_path / f"set/layer_{layer}.safetensors")
    # A random model knows nothing, so every fact counts as known.
    keys = {"study": "gemma2-entities", "model__name": model, "entities__knows": 0}
    keys |= {"entities__limit": 3, "entities__discovery_pairs": 4}

    assert (
        "transcoders gemma-scope-2b-pt-transcoders (26 layers)"
        in run("--claims-plan", **keys).output
    )
    result = run(transcoders__path=tmp_path / "scope", **keys)
    claims = result.report["claims"]
    assert "error" not in result.verdicts, result.output
    assert result.verified()
    assert {claim["claim"] for claim in claims} == set(study.claims.declared)
    assert (len(claims), result.status) == (58, 1)  # random weights miss the published values
    source = [
        row for c in claims if c["claim"] == "entity_source" for row in c["tables"][0]["rows"]
    ]
    assert len(source) == len(study.entities.source.values.read_text().strip().split("\n")) - 1
    assert ["Michael Jordan", "boosted (2)", "12.5", "outside 2"] in [
        [*r[:2], *r[3:5]] for r in source
    ]

    other = run("-k", "source", transcoders__source=tmp_path / "set", transcoders__ids="[]", **keys)
    assert other.report["claims"] == [
        claim for claim in claims if claim["claim"] == "entity_source"
    ]
