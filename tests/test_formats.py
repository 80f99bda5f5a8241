"""One corpus, in every format that it can come in."""

import csv
import json
import tempfile
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import CausalcheckError, read_parallel
from causalcheck.engine.data.table import read_columns
from causalcheck.engine.tasks.parallel import Setting

TRICKY = [
    "NA",
    "null",
    "007",
    "1.10",
    "true",
    '"a", b; c',
    "a\u2028b\x85c\x0bd\x1ce",
    "=1+1",
    "{x}",
]
LETTERS = st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")
TEXTS = st.sampled_from(TRICKY) | st.text(LETTERS, min_size=1, max_size=12).map(
    lambda text: unicodedata.normalize("NFC", text).strip() or "x"
)
ROWS = st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5)
NAMES = st.tuples(
    st.sampled_from(["en", "EN", "English", "eng", "en_US"]),
    st.sampled_from(["zh", "ZH", "zh-CN", "Chinese", "cmn"]),
)
SAVED = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "newline": st.sampled_from(["\n", "\r\n"]),
    }
)


def save_table(folder, names, rows, saved, delimiter):
    with (folder / "c.csv").open("w", **saved) as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerows([["My sentences"], [], names, rows[0], [""] * len(names), *rows[1:]])
    return folder / "c.csv"


def save_jsonl(folder, names, rows, saved, nested):
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    lines = [json.dumps({"translation": o} if nested else o, ensure_ascii=nested) for o in objects]
    (folder / "c.jsonl").write_text("\n\n".join(lines), **saved)
    return folder / "c.jsonl"


def save_parquet(folder, names, rows, saved, _):
    pd.DataFrame(rows, columns=names, index=range(5, 5 + len(rows))).to_parquet(
        folder / "c.parquet"
    )
    return folder / "c.parquet"


def save_aligned(folder, names, rows, saved, named):
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        (folder / f"news.v2.{name}").write_text("\n".join(column) + "\n" * len(name), **saved)
    (folder / "README.md").write_text("Not a language.")
    return folder / named.format(names[0])


@pytest.mark.parametrize(
    ("save", "how"),
    [
        *((save_table, delimiter) for delimiter in ",;\t"),
        *((save_jsonl, nested) for nested in (False, True)),
        (save_parquet, None),
        *((save_aligned, named) for named in (".", "news.v2", "news.v2.{}")),
    ],
)
@given(names=NAMES, rows=ROWS, saved=SAVED)
def test_every_format_gives_the_texts_as_they_were_written(save, how, names, rows, saved):
    with tempfile.TemporaryDirectory() as folder:
        corpus = read_parallel(save(Path(folder), names, rows, saved, how))
    assert list(zip(corpus.texts("en"), corpus.texts("zh"), strict=True)) == rows
    assert corpus.ids == [str(number + 1) for number in range(len(rows))]


@given(rows=ROWS, saved=SAVED, delimiter=st.sampled_from(",;\t"), columns=st.sampled_from([1, 2]))
def test_a_tasks_table_of_one_column_or_more(rows, saved, delimiter, columns):
    rows, names = [row[:columns] for row in rows], ["Text", "Label"][:columns]
    with tempfile.TemporaryDirectory() as folder:
        path = save_table(Path(folder), names, rows, saved, delimiter if columns > 1 else ",")
        table = read_columns(path, [[name.lower()] for name in names])
    assert list(zip(*table.columns.values(), strict=True)) == rows


def test_json_numbers_stay_as_typed(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"id": 7, "text": 1.10, "label": true}')
    table = read_columns(tmp_path / "t.jsonl", [["text"], ["label"]])
    assert (table.ids, table.columns) == (["7"], {"text": ["1.10"], "label": ["true"]})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": "1\n2\n3\n", "a.fr": "1\n2\n"}, r"a\.fr ends at line 2, and .*a\.en at line 3"),
        ({"a.en": "1\n2\n3\n", "a.fr": "1\n\n3\n"}, r"a\.fr, line 2 has no 'fr' text"),
        ({"a.en": "1", "a.fr": "1", "a.fra": "1"}, "are both 'fr'"),
        ({"a.jsonl": '{"en":"a","fr":"b"}\n{"en":"a"}'}, "line 2 has no 'fr' text"),
        ({"a.jsonl": '{"en":"a","fr":null}'}, "line 1 has no 'fr' text"),
        ({"a.jsonl": '{"id":1,"en":"a","fr":"b"}\n' * 2}, "line 2 repeats the id '1' of line 1"),
        ({"a.jsonl": '{"en":"a","fr":"b"}\n{"en":'}, "line 2 is not JSON"),
        ({"a.jsonl": '{"en":"\\ud83d","fr":"b"}'}, "line 1 is not JSON"),
        ({"a.jsonl": '{"source":"a","target":"b"}'}, "has the fields source, target"),
        ({"a.parquet": "en,fr"}, "as Parquet"),
    ],
)
def test_no_row_is_shifted_or_dropped(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(CausalcheckError, match=message):
        read_parallel(tmp_path / next(iter(files))).texts("fr")


def test_short_names_alone_make_no_aligned_corpus(tmp_path):
    for name in ("raw.txt", "new.txt"):
        (tmp_path / name).write_text("en\tfr\nyes\toui")
    assert read_parallel(tmp_path / "raw.txt").texts("fr") == ["oui"]


def test_tatoeba(public_data):
    with pytest.raises(CausalcheckError, match=r"several corpora: tatoeba\.ara-eng, "):
        read_parallel(public_data / "tatoeba")
    corpus = read_parallel(public_data / "tatoeba/tatoeba.cmn-eng")
    lines = (public_data / "tatoeba/tatoeba.cmn-eng.cmn").read_text("utf-8").splitlines()
    assert corpus.texts("zh") == [line.strip() for line in lines]
    assert len(corpus.texts("en")) == 1000


@pytest.mark.parametrize("name", ["c.csv", "c.jsonl", "c.parquet"])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**40)  # sparse, and far too large to read
    with pytest.raises(CausalcheckError, match="the limit is 1"):
        read_parallel(tmp_path / name)


def test_a_prompt_past_the_limit_is_refused_before_it_is_tokenized(model):
    with pytest.raises(CausalcheckError, match="1,000,001 characters"):
        model.generate(["x" * 1_000_001])


CODES = st.text("abz", min_size=2, max_size=3)


@given(CODES, CODES, CODES)
def test_a_setting_name_gives_back_its_languages(source, target, prompt):
    if source != target:
        assert Setting.parse(f"{source}2{target}_{prompt}") == (source, target, prompt)


@given(st.text("abZ2_ \n-", max_size=11) | CODES.map(lambda code: f"{code}2{code}_en"))
def test_any_other_setting_name_is_refused(name):
    source, _, rest = name.partition("2")
    parts = source, *rest.partition("_")[::2]
    if not all(len(p) in (2, 3) and set(p) <= set("aben") for p in parts) or source == parts[1]:
        with pytest.raises(ValueError, match="is not a setting"):
            Setting.parse(name)
