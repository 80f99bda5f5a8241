import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import CausalcheckError, ChrF, load_study, paired_bootstrap, read_parallel
from causalcheck.engine.metrics.non_translation import NonTranslation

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


def test_language_id_gives_one_result_each_in_order():
    rows = [
        ("a\nb", "ja"),
        ("", "fr"),
        ("Je voudrais\nune tasse de café.", "fr"),
        ("I would like a cup of coffee.", "fr"),
        ("今日はとても寒いです。", "ja"),
        ("今天天气很冷。", "ja"),
        ("12345", "fr"),
    ]
    statistics = NonTranslation(["en", "fr", "ja", "zh"]).statistics(rows)
    assert [untranslated for untranslated, _ in statistics] == [100, 100, 0, 100, 0, 100, 100]


def test_a_language_that_lingua_lacks_is_refused():
    with pytest.raises(CausalcheckError, match="cannot identify the language 'xx'"):
        NonTranslation(["en", "xx"])
