"""The result store's keys, and the picking of a feature."""

import shutil
import sqlite3
from dataclasses import replace
from unittest import mock

import pytest

from causalcheck.claims.conditions import amplified
from causalcheck.engine import CausalcheckError, Lab, Model, load_study, read_parallel
from causalcheck.engine.metrics.chrf import CHRF
from causalcheck.engine.run.plan import Condition, Plan, Sample, Step
from causalcheck.engine.run.work import prepare
from causalcheck.engine.store import Store

import tiny


@pytest.fixture
def generated(tmp_path, folder_of):
    """Runs one edited arm of a tiny study, and says how many tokens were not stored."""
    shutil.copytree(folder_of("llama"), tmp_path / "model")
    tiny.sae("jumprelu").save_model(tmp_path / "sae")
    keys = [f"model.name={tmp_path}/model", f"feature.sae={tmp_path}/sae", "feature.index=0"]
    keys += ["model.dtype=float32", "data.limit=2", "decoding.max_new_tokens=1"]

    def generated(*overrides):
        lab = Lab(load_study("smol", [*keys, *overrides]), tmp_path / "store")
        lab.outputs("en2fr_en", amplified(lab))
        return lab.executor.generated_tokens

    assert generated() == 2
    return generated


@pytest.mark.parametrize(
    "override",
    [
        "feature.index=1",
        "edits.amplify=3",
        "edits.at=all_positions",
        "model.dtype=bfloat16",
        'prompts.templates.en=["{text}!"]',
        "prompts.chat=true",
        "decoding.repetition_penalty=1.2",
        "decoding.max_new_tokens=2",
    ],
)
def test_a_changed_key_misses_the_store(generated, override):
    assert generated(override) >= 2


def test_changed_files_at_the_same_path_miss_the_store(generated, tmp_path):
    tiny.save_model(tmp_path / "model", "llama", seed=1)
    assert generated() == 2
    tiny.sae("jumprelu", seed=1).save_model(tmp_path / "sae")
    assert generated() == 2
    (tmp_path / "model" / "chat_template.jinja").write_text("{{ messages[0]['content'] }}")
    assert generated() == 2


@pytest.mark.parametrize("name", ["version", "source_digest"])
def test_another_library_or_engine_misses_the_store(generated, name):
    with mock.patch(f"causalcheck.engine.run.executor.{name}", return_value="other"):
        assert generated() == 2


def test_what_cannot_change_a_result_hits_the_store_and_loads_no_model(generated, tmp_path):
    moved = shutil.copytree(tmp_path / "model", tmp_path / "moved")
    with mock.patch.object(Model, "__init__", side_effect=AssertionError):
        assert generated(f"model.name={moved}", "model.cache_gb=0.1", "statistics.seed=1") == 0
    assert generated("data.limit=5") == 3


def test_each_distinct_text_is_scored_once(planted_study, tmp_path):
    lab, scorer = Lab(load_study(planted_study), tmp_path), mock.Mock(wraps=CHRF.statistics)
    metric, examples = replace(CHRF, statistics=scorer), lab.examples("en2fr_en")
    for arm in (None, amplified(lab), None):
        texts = [output.text for output in lab.outputs("en2fr_en", arm)]
        lab.scores.statistics(metric, texts, examples, "en2fr_en")
    assert [len(call.args[0]) for call in scorer.call_args_list] == [48, 24]


def test_a_damaged_or_newer_store_is_named_and_left_alone(tmp_path):
    Store(tmp_path)
    sqlite3.connect(tmp_path / "results.sqlite").execute(
        "PRAGMA user_version = 99"
    ).connection.close()
    with pytest.raises(CausalcheckError, match="has format 99"):
        Store(tmp_path)
    (tmp_path / "results.sqlite").write_text("not a database, " * 20)
    with pytest.raises(CausalcheckError, match=r"results\.sqlite cannot be used"):
        Store(tmp_path)
    assert (tmp_path / "results.sqlite").read_text().startswith("not a database")


SMALL_SELECTION = [
    "data.discovery_rows=12",
    "selection.discovery_rows=12",
    "decoding.max_new_tokens=6",
    "selection.layers=1,2",
    "selection.training={features=32, k=4, samples=30000}",
]


def test_selection_trains_saes_once_and_never_sees_an_evaluation_row(folder_of, tmp_path):
    study = load_study("smol", [f"model.name={folder_of('llama')}", *SMALL_SELECTION])
    lab = Lab(study, tmp_path / "first")
    tokenizer = lab.executor.model.tokenizer
    with mock.patch.object(tokenizer, "encode", wraps=tokenizer.encode) as encode:
        feature, choice = lab.chosen
    seen = "".join(prompt for call in encode.call_args_list for prompt in call.args[0])
    corpus = read_parallel(study.data.path)
    evaluated = {example.id for example in lab.examples("en2fr_en")}
    rows = zip(corpus.ids, corpus.texts("en"), corpus.texts("fr"), strict=True)
    used = {id_ for id_, *texts in rows if any(text in seen for text in texts)}
    assert len(used) == 12
    assert not used & evaluated

    merits = [c.amplify_gain + c.ablate_loss for c in choice.candidates]
    assert (len(merits), merits[0]) == (4, max(merits))
    assert (feature.name, feature.layer) == (choice.candidates[0].name, choice.candidates[0].layer)
    assert all(0.2 < sae.variance_explained < 1 for sae in choice.dictionaries)
    assert all(2 < sae.active_features < 6 for sae in choice.dictionaries)

    assert Lab(study, tmp_path / "second").chosen[1] == choice
    with mock.patch.object(Model, "__init__", side_effect=AssertionError):
        assert Lab(study, tmp_path / "first").feature.sha256 == choice.sha256


def plan_of(setting):
    return Plan([Step(Sample(setting), [Condition.of(amplified)])])


def test_evaluating_on_rows_that_picked_the_feature_is_refused(folder_of, tmp_path):
    copy = shutil.copy(load_study().data.path, tmp_path)
    keys = [f"model.name={folder_of('llama')}", f"data.path={copy}", "data.discovery_rows=95"]
    with pytest.raises(CausalcheckError, match="both pick the feature and evaluate it"):
        prepare(Lab(load_study("smol", keys), tmp_path), plan_of("zh2ja_zh"))
    with pytest.raises(CausalcheckError, match="both pick the feature and evaluate it"):
        Lab(load_study("smol", keys), tmp_path).outputs("zh2ja_zh", None)


def test_selection_finds_a_planted_switch(planted_study, tmp_path):
    keys = ["feature=none", "data.discovery_rows=16", "selection.settings=en2fr_en"]
    keys += ["selection.layers=1", "selection.features_per_layer=0"]
    lab = Lab(load_study(planted_study, [*keys, 'selection.other_tasks=["{text} ?"]']), tmp_path)
    assert lab.feature.write[0] == pytest.approx(1)


def test_a_long_prompt_is_found_before_any_sae_is_trained(folder_of, tmp_path):
    corpus = tmp_path / "long.csv"
    corpus.write_text("en,fr\n" + "".join(f"{'word ' * 200}{n},mot\n" for n in range(20)))
    keys = [f"model.name={folder_of('llama')}", f"data.path={corpus}", *SMALL_SELECTION]
    with pytest.raises(CausalcheckError, match="context of 512"):
        prepare(Lab(load_study("smol", keys), tmp_path), plan_of("en2fr_en"))
    assert not (tmp_path / "dictionaries").exists()


def test_a_copy_of_a_discovery_row_is_not_evaluated(tmp_path):
    def sources(copies):
        rows = [f"{text},Phrase {n}" for n, text in enumerate(copies)]
        (tmp_path / "corpus.csv").write_text("\n".join(["en,fr", *rows]))
        keys = [f"data.path={tmp_path}/corpus.csv", "data.discovery_rows=10", "settings=en2fr_en"]
        lab = Lab(load_study("smol", keys), tmp_path / "store")
        both = lab.tasks["en2fr_en"].typical(), lab.examples("en2fr_en")
        return [[example.source.lower() for example in each] for each in both]

    texts = [f"{word} {n}" for word in ("Sentence", "SENTENCE") for n in range(30)]
    discovery, evaluation = sources(texts)
    assert sorted(evaluation) == sorted(t.lower() for t in texts if t.lower() not in discovery)
    assert len(evaluation) < 50
    with pytest.raises(CausalcheckError, match="repeats a discovery row"):
        sources(["Sentence"] * 30)
