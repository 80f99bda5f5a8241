from pathlib import Path

import pytest

from causalcheck.engine import CausalcheckError, Lab, load_study
from causalcheck.engine.study.published import PublishedEffects


def test_a_file_extends_a_bundled_study_with_paths_from_its_own_folder(tmp_path):
    text = '\ufeffextends = "smol"\r\n[data]\r\npath = "mine.csv"\r\nlimit = "none"\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode())
    study, smol = load_study(tmp_path / "mine.toml"), load_study("smol")
    assert (study.name, study.data.path, study.data.limit) == ("mine", tmp_path / "mine.csv", None)
    assert (study.data.discovery_rows, study.selection) == (96, smol.selection)


def test_overrides_take_their_keys_types():
    overrides = ["data.limit=64", "model.revision=007", "settings=en2de_en, zh2en_zh"]
    overrides += ["prompts.chat=true", "selection.layers=[3, 4]", "data.path=2024"]
    study = load_study("smol", overrides)
    assert (study.data.limit, study.model.revision, study.prompts.chat) == (64, "007", True)
    assert (study.settings, study.selection.layers) == (["en2de_en", "zh2en_zh"], [3, 4])
    assert study.data.path == Path.cwd() / "2024"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modle.name=x", "'modle' is not a key. Did you mean 'model'?"),
        ("selection.training.feature=3", "Did you mean 'selection.training.features'?"),
        ("data.limt=none", "Did you mean 'data.limit'?"),
        ("data.limit", "Write KEY=VALUE"),
        ("data.limit=many", "'data.limit' cannot be 'many'"),
        ("data.limit=0", "greater than 0"),
        ("edits.at=everywhere", "'last_prompt_token', 'every_step' or 'all_positions'"),
        ("edits.amplify=inf", "finite"),
        ("settings=zh-ja", "'zh-ja' is not a setting"),
        ("settings=zh2ja_ru", "needs prompts.templates.ru"),
        ("statistics.resamples=19", "can never give p < 0.05. Use at least 20"),
        ("claims.required=initation", "Did you mean 'initiation'?"),
        ("feature.index=3", "either sae and index; or"),
        ("selection=none", r"name a \[feature\]"),
        ("selection.discovery_rows=0", "greater than 0"),
        ('prompts.templates.en=["{txt}"]', "Did you mean 'text'?"),
        ('prompts.templates.en=["{text.__class__}"]', "unknown placeholder"),
        ('prompts.templates.en=["Translate!"]', "needs a plain {text}"),
        ("claims.scope.recurrence.limt=3", "Did you mean 'claims.scope.recurrence.limit'?"),
        ("claims.scope.recurence.limit=3", "Did you mean 'recurrence'?"),
        ("controls.draws=19", "greater than or equal to 39"),
        ("statistics.level=0.01", "39 control draws can never give p < 0.01"),
        ("dose_response.high=3", "must all be above 3"),
        ("tasks.ner.languages=en,zh", "needs templates.zh"),
        ("dictionaries={sae='x', sae_id='layer_3'}", "needs a plain {layer}"),
        ("data.path=none", "need a corpus. Set data.path, or data.hub"),
        ("statistics={test='percentile', percentile_resamples=19}", "Use at least 20"),
        ("tasks.t={path='t.csv', bounds=[0, 1]}", "apply only to your own function"),
        ("tasks.t={path='t.csv', metric='m.py:f', bounds=[1, 0]}", "are no range"),
        ("tasks.t={path='t.csv', metric='m.py:f', bounds=5}", "the lowest and the highest"),
        ("format=2", "'format' cannot be '2'"),
    ],
)
def test_a_bad_key_or_value_is_named(override, message):
    with pytest.raises(CausalcheckError, match=message):
        load_study("smol", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "extends itself"),
        ("settings = [", "not valid TOML"),
        ("", "'claims' is missing"),
        ("claims.declared = []\nmodel.name = 'm'", "'settings' is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(CausalcheckError, match=message):
        load_study(tmp_path / "mine.toml")


def test_resamples_must_reach_the_level_after_the_correction_for_transfer():
    load_study("smol", ["statistics.level=0.01", "claims.declared=initiation"])  # no control
    load_study("gemma2", ["statistics.resamples=99"])
    with pytest.raises(CausalcheckError, match=r"correction for 5 tests\. Use at least 100"):
        load_study("gemma3", ["statistics.resamples=99"])


HEADER = "table,role,layer,feature,setting,scale,metric,change"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nT1,switch,1,7,en2fr_en,0.5,comet,-0.125\n",
        f"\ufeffMy paper\r\n\r\n{HEADER.upper().replace(',', ';')}\r\n"
        "T1;Switch;1;7;en2fr_en;0,5;COMET;−0,125\r\n;;;;;;;\r\n",
    ],
)
def test_published_effects_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "paper.csv").write_bytes(text.encode())
    found = PublishedEffects(tmp_path / "paper.csv").find((1, 7), "en2fr_en", 0.5, "comet")
    assert (found.table, found.change, found.baseline) == ("T1", -0.125, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ('"1,234"', "line 2 has a bad 'change'"),
        ("1,5", "line 2 has 9 cells"),
        ("1\nT2,switch,1,7,en2fr_en,2,comet,3", "line 3 repeats the feature, setting"),
    ],
)
def test_an_ambiguous_published_effect_is_refused(tmp_path, change, message):
    (tmp_path / "paper.csv").write_text(f"{HEADER}\nT1,switch,1,7,en2fr_en,2,comet,{change}\n")
    with pytest.raises(CausalcheckError, match=message):
        PublishedEffects(tmp_path / "paper.csv")


def test_a_sentences_templates_stay_in_one_cluster(tmp_path):
    one = Lab(load_study("smol"), tmp_path).examples("zh2ja_zh")
    every = Lab(load_study("smol", ["prompts.per_row=all"]), tmp_path).examples("zh2ja_zh")
    assert (len(one), len(every), len({example.document for example in every})) == (192, 576, 192)
    assert set(one) < set(every)
    assert len({example.prompt.replace(example.source, "") for example in one}) == 3
