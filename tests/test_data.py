import csv
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import CausalcheckError, load_study, read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.metrics.non_translation import NonTranslation


def read(folder, content, name="corpus.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_parallel(folder / name)


@pytest.mark.parametrize(
    "content",
    [
        "en,zh\nNA,无\n007,七\n",
        "\ufeffen,zh\r\nNA,无\r\n007,七",
        "My corpus\n\nEnglish;Chinese;\nNA;无;\n;;\n007;七;\n",
        '"id"\t"EN"\t"zh-CN"\tcomment\n1\tNA\t无\t\n2\t 007 \t七\tcheck\n',
        "en, zh\nNA, 无\n007, 七\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    corpus = read(tmp_path, content)
    assert (corpus.texts("en"), corpus.texts("zh")) == (["NA", "007"], ["无", "七"])


CELL = st.text('ab猫,;" \n\u2028', min_size=1, max_size=8).filter(lambda text: text == text.strip())


@given(
    rows=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t")
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "corpus.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("en", "zh"), *rows])
    corpus = read_parallel(path)
    assert list(zip(corpus.texts("en"), corpus.texts("zh"), strict=True)) == rows


def test_quotation_marks_in_a_plain_tsv_stay_text(tmp_path):
    corpus = read(tmp_path, 'en\tfr\n"Go," he said.\t"Va\nStop"\tArrête\n')
    assert corpus.texts("en") == ['"Go," he said.', 'Stop"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("en,zh\na,b\nc\n", "line 3 has 1 cells, but the header has 2"),
        ("en,zh\nYes, please,好\n", "line 2 has 3 cells"),
        ("en,zh\na,b\nc,\n", "line 3 has no 'zh' text"),
        ("id,en,zh\n1,a,b\n1,c,d\n", "line 3 repeats the id '1' of line 2"),
        ('en,zh\n"a,b\nc,d\n', "line 2 cannot be read"),
        ("en,zh,Chinese\na,b,c\n", "two 'zh' columns"),
        ("en,zh_CN,zh_TW\na,b,c\n", "several kinds of 'zh': zh_cn, zh_tw"),
        ("en,fr\na,b\n", "has no 'zh' texts"),
        ("source,target\na,b\n", "no header that names two languages"),
        ("en,zh\n", "holds no rows"),
        ("en,zh\na,你好\n".encode("gbk"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(CausalcheckError, match=message):
        read(tmp_path, content).texts("zh")


def save_wmt(folder, language, ids):
    rows = [
        {
            "lp": f"en-{language}",
            "document_id": f"document {id_ // 2}",
            "segment_id": id_,
            "is_bad_source": id_ == 0,
            "source": f"source\u2028{id_}",
            "target": f"{language}\n{id_}",
        }
        for id_ in ids
    ]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    (folder / f"en-{language}.jsonl").write_text("\n".join(lines), encoding="utf-8")


def test_wmt_files_join_on_the_segment(tmp_path):
    save_wmt(tmp_path, "ja_JP", [0, 1, 2])
    save_wmt(tmp_path, "zh_CN", [2, 0, 1])
    corpus = read_parallel(tmp_path)
    assert corpus.texts("en") == ["source\u20281", "source\u20282"]
    assert corpus.texts("zh") == ["zh_CN\n1", "zh_CN\n2"]
    assert corpus.documents == ["document 0", "document 1"]


@pytest.mark.parametrize(("ids", "message"), [([1], "'zh_cn' file lacks"), ([1, 2, 2], "repeats")])
def test_wmt_files_that_disagree_are_refused(tmp_path, ids, message):
    save_wmt(tmp_path, "ja_JP", [1, 2])
    save_wmt(tmp_path, "zh_CN", ids)
    with pytest.raises(CausalcheckError, match=message):
        read_parallel(tmp_path)


def test_a_line_that_is_not_a_wmt_row_is_named(tmp_path):
    with pytest.raises(CausalcheckError, match=r"line 2 is not a WMT24\+\+ row \(segment_id"):
        read(tmp_path, '\n{"lp": "en-ja_JP"}', "EN-JA.JSONL")


def test_the_real_wmt24pp_splits_as_in_the_paper_and_samples_across_documents(wmt24pp):
    corpus = read_parallel(wmt24pp)
    discovery, evaluation = split(corpus, 98, seed=42)
    assert (len(discovery), len(evaluation)) == (98, 862)
    assert sorted(discovery + evaluation) == list(range(960))
    assert max(Counter(corpus.documents[row] for row in evaluation[:100]).values()) == 1
    assert len(corpus.texts("ar_EG")) == 960


@pytest.mark.parametrize("language", load_study().metrics.languages)
def test_the_shipped_corpus_is_distinct_and_in_its_languages(language):
    study = load_study()
    texts = read_parallel(study.data.path).texts(language)
    assert len(set(texts)) == len(texts) == study.data.discovery_rows + 192
    rows = NonTranslation(study.metrics.languages).statistics([(text, language) for text in texts])
    assert sum(untranslated for untranslated, _ in rows) / len(rows) < 3
