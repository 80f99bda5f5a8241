import hashlib
import shutil

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from causalcheck.engine import (
    CausalcheckError,
    ChrF,
    Lab,
    load_study,
    paired_bootstrap,
    read_parallel,
)
from causalcheck.engine.metrics.entity_f1 import ENTITY_F1
from causalcheck.engine.metrics.fasttext import FastTextNonTranslation
from causalcheck.engine.metrics.non_translation import NonTranslation
from causalcheck.engine.metrics.rouge import ROUGE_L

TEXT = st.text("ab 猫。ق\n", max_size=12)


def sacrebleu_score(outputs, references):
    return sacrebleu.CHRF(word_order=2).corpus_score(list(outputs), [list(references)]).score


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5))
def test_chrf_equals_sacrebleus(pairs):
    sums = np.sum(ChrF().statistics(pairs), axis=0)
    assert ChrF().score(sums) == pytest.approx(sacrebleu_score(*zip(*pairs, strict=True)))


def test_a_corpus_effect_and_its_error_agree_with_sacrebleu():
    corpus, metric = read_parallel(load_study().data.path), ChrF()
    references, *systems = (np.array(corpus.texts(code)[:40]) for code in ("fr", "de", "es"))
    statistics = [metric.statistics(list(zip(s, references, strict=True))) for s in systems]
    effect = paired_bootstrap(*statistics, statistic=metric.score)

    def difference(rows):
        german, spanish = (sacrebleu_score(system[rows], references[rows]) for system in systems)
        return spanish - german

    rows = np.arange(40)
    jackknife_se = np.std([difference(rows != left_out) for left_out in rows]) * 39**0.5
    assert effect.estimate == pytest.approx(difference(rows))
    assert effect.se == pytest.approx(jackknife_se, rel=0.05)


@pytest.mark.parametrize("identifier", ["lingua", "fasttext"])
def test_language_id_gives_one_result_each_in_order(identifier, lid_176):
    rows = [
        ("a\nb", "ja"),
        ("", "fr"),
        ("Je voudrais\nune tasse de café.", "fr"),
        ("I would like a cup of coffee.", "fr"),
        ("今日はとても寒いです。", "ja"),
        ("今天天气很冷。", "ja"),
        ("12345", "fr"),
    ]
    metric = NonTranslation(["en", "fr", "ja", "zh"])
    if identifier == "fasttext":
        metric = FastTextNonTranslation(lid_176, "", 0.5)
    statistics = metric.statistics(rows)
    assert [untranslated for untranslated, _ in statistics] == [100, 100, 0, 100, 0, 100, 100]


def test_a_language_that_lingua_lacks_is_refused():
    with pytest.raises(CausalcheckError, match="cannot identify the language 'xx'"):
        NonTranslation(["en", "xx"])


def test_fasttext_counts_a_weak_or_empty_answer_as_no_translation(lid_176):
    rows = [("so", "en"), ("", "en"), ("This is plainly English.", "en")]

    def untranslated(confidence):
        return [row[0] for row in FastTextNonTranslation(lid_176, "", confidence).statistics(rows)]

    assert (untranslated(0.5), untranslated(0.0)) == ([100, 100, 0], [0, 100, 0])


def test_fasttext_is_downloaded_once_and_only_the_true_file_is_kept(lid_176, tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.write_text("a proxy's error page")
    module = "causalcheck.engine.metrics.fasttext"
    monkeypatch.setattr(f"{module}.URL", served.as_uri())
    monkeypatch.setattr(f"{module}.SHA256", hashlib.sha256(lid_176.read_bytes()).hexdigest())

    def metric(*keys):
        lab = Lab(load_study("smol", ["metrics.language_id=fasttext", *keys]), tmp_path / "store")
        return lab.metric("non_translation", "en2fr_en")

    with pytest.raises(CausalcheckError, match=r"give the file as metrics\.fasttext"):
        metric()
    with pytest.raises(CausalcheckError, match="is not a fastText model"):
        metric(f"metrics.fasttext={served}")
    shutil.copy(lid_176, served)
    signature = metric().signature
    served.unlink()
    assert metric().signature == signature


def score(metric, *pairs):
    return metric.score(np.sum(metric.statistics(list(pairs)), axis=0))


ENGLISH = st.lists(st.sampled_from(["The", "the", "cat", "sat,", "on", "2", "mats."])).map(" ".join)


@given(ENGLISH, ENGLISH)
def test_rouge_l_equals_googles_on_english(output, reference):
    expected = RougeScorer(["rougeL"]).score(reference, output)["rougeL"].fmeasure
    assert score(ROUGE_L, (output, reference)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "half", "expected"),
    [
        ("今天天气很冷。", "今天天", 2 / 3),
        ("コーヒーです", "コーヒ", 2 / 3),
        ("ذَهَبَ الولد إلى المدرسة", "ذَهَبَ الولد", 2 / 3),
        ("Кошка сидит на ковре", "кошка КОВРЕ", 2 / 3),
        ("Tôi thích uống trà", "To\u0302i thi\u0301ch", 2 / 3),
        ("किताब मेज़ पर है", "किताब", 2 / 5),
    ],
)
def test_rouge_l_keeps_every_script(text, half, expected):
    assert score(ROUGE_L, (text, text)) == 1
    assert score(ROUGE_L, (half, text)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ("Paris, marie curie.", "Marie Curie\nParis"),
        ("Here they are:\n1. **Person:** Marie Curie\n2. Paris (a city)", "Marie Curie\nParis"),
        ("北京、黃 百 鳴，北京", "黃百鳴\n北京"),
        ("القاهرة، مصر", "مصر\nالقاهرة"),
        ("Paris, Texas", "Paris , Texas"),
    ],
)
def test_entities_are_found_however_a_model_lists_them(output, reference):
    assert score(ENTITY_F1, (output, reference)) == 1


def test_entity_f1_is_pooled_over_sentences():
    precision, recall = 2 / 3, 2 / 4
    pooled = score(ENTITY_F1, ("A, B, X", "A\nB\nC"), ("", "D"), ("", ""))
    assert pooled == pytest.approx(2 * precision * recall / (precision + recall))
