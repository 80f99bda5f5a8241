from pathlib import Path

import pytest

from causalcheck.engine import CausalcheckError, Lab, load_study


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
        ("feature.index=3", "either sae and index, or vectors and layer"),
        ("selection=none", r"name a \[feature\]"),
        ("selection.discovery_rows=0", "greater than 0"),
        ('prompts.templates.en=["{txt}"]', "Did you mean 'text'?"),
        ('prompts.templates.en=["{text.__class__}"]', "unknown placeholder"),
        ('prompts.templates.en=["Translate!"]', "needs a plain {text}"),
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
        ("", "'settings' is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(CausalcheckError, match=message):
        load_study(tmp_path / "mine.toml")


def test_a_sentences_templates_stay_in_one_cluster(tmp_path):
    one = Lab(load_study("smol"), tmp_path).examples("zh2ja_zh")
    every = Lab(load_study("smol", ["prompts.per_row=all"]), tmp_path).examples("zh2ja_zh")
    assert (len(one), len(every), len({example.document for example in every})) == (192, 576, 192)
    assert set(one) < set(every)
    assert len({example.prompt.replace(example.source, "") for example in one}) == 3
