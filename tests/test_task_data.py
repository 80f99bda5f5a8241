"""The data of the other tasks."""

import pytest

from causalcheck.engine import CausalcheckError, Lab, load_study
from causalcheck.engine.data.entities import read_entities
from causalcheck.engine.data.items import Item, find_file
from causalcheck.engine.data.summaries import read_summaries

import gemma

COLUMNS = "Marie\tB-PER\nCurie\tI-PER\nleft\tO\nWarsaw\tB-LOC\nParis\tB-LOC\n\nNobody\tO\n"


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS,
        "\ufeff\r\n" + COLUMNS.replace("\n", " \r\n").replace("\t", " ").rstrip(),
        "-DOCSTART- -X- O\n\n" + COLUMNS.replace("\t", " NNP B-NP "),
    ],
)
def test_entities_are_read_from_columns(tmp_path, text):
    (tmp_path / "en.tsv").write_bytes(text.encode())
    assert read_entities(tmp_path / "en.tsv", "en") == [
        Item("Marie Curie left Warsaw Paris", "Marie Curie\nWarsaw\nParis"),
        Item("Nobody", ""),
    ]


@pytest.mark.parametrize("name", ["test-zh", "dev-ja", "test-ar", "test-ru", "test-vi"])
def test_wikiann_reads_alike_from_columns_and_parquet(public_data, tmp_path, name):
    columns, language = public_data / "wikiann" / f"{name}.tsv", name[-2:]
    gemma.save_wikiann_parquet(tmp_path / "test.parquet", columns)
    items = read_entities(columns, language)
    assert items == read_entities(tmp_path / "test.parquet", language)
    names = [(name, item.text) for item in items for name in item.reference.split("\n") if name]
    assert (len(items), len(names)) == (100, columns.read_text(encoding="utf-8").count("\tB-"))
    assert all(name in text for name, text in names)
    if language == "zh":
        assert items[0] == Item("香港著名電影從業員、監製黃百鳴", "黃百鳴")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("en.tsv", "Marie\tB-PER\nCurie\n", "en.tsv, line 2 is not a token with its tag"),
        ("en.parquet", "not Parquet", "Give a Parquet file with tokens"),
        ("en.jsonl", '{"text": "a", "summary": "b"}\n{"text": "a"}', "line 2 is not an article"),
        ("en.jsonl", '{"text": "a", "summary": " "}', "line 1 is not an article"),
        ("en.tar.bz2", "cut short", "Download it again"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(CausalcheckError, match=message):
        read_entities(path, "en") if name.endswith(("tsv", "parquet")) else read_summaries(path)


def test_a_languages_file_is_found_by_name_and_never_guessed(tmp_path):
    names = [
        "Arabic.jsonl",
        "ru/train.parquet",
        "ru/test-0.parquet",
        "chinese_simplified_test.jsonl",
    ]
    (tmp_path / "ru").mkdir()
    for name in [*names, "chinese_traditional_test.jsonl", "._Arabic.jsonl"]:
        (tmp_path / name).touch()
    assert [find_file(tmp_path, code, "task") for code in ("ar", "ru")] == [
        tmp_path / "Arabic.jsonl",
        tmp_path / "ru/test-0.parquet",
    ]
    with pytest.raises(CausalcheckError, match="several files for 'zh': chinese_simplified"):
        find_file(tmp_path, "zh", "task")
    with pytest.raises(CausalcheckError, match="no file for the language 'vi'"):
        find_file(tmp_path, "vi", "task")


@pytest.mark.parametrize("setting", ["summarization_en", "ner_en"])
def test_smol_ships_a_hundred_distinct_rows_of_each_task(tmp_path, setting):
    examples = Lab(load_study("smol"), tmp_path).examples(setting)
    assert len({example.document for example in examples}) == 100
    assert all(example.source in example.prompt and example.reference for example in examples)
