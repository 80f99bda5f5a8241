"""The classifier and the judge, against plain Transformers."""

import shutil

import pytest
import tokenizers
import torch
import transformers

from causalcheck.engine import CausalcheckError, Example
from causalcheck.engine.data.answers import as_one
from causalcheck.engine.metrics.classifier import classifier_metric
from causalcheck.engine.metrics.judge import judge_metric
from causalcheck.engine.metrics.metric import MetricModels, Resources
from causalcheck.engine.run.scoring import Scores
from causalcheck.engine.store import Store

import tiny

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["A fine film.", "A dull film.", "", "It was long, but I did not mind.", "A fine film."]
EXAMPLE = Example("1", "1", "Say {reference}", reference="a")


@pytest.fixture
def scores(tmp_path):
    return Scores(Resources(MetricModels(), Store(tmp_path / "store"), "cpu", False))


def scored(scores, metric, outputs, example=EXAMPLE):
    rows = scores.statistics(scores.loaded(metric), outputs, [example] * len(outputs), "task")
    assert (rows[:, 1] == 1).all()
    return rows[:, 0].tolist()


def by_pipeline(folder, texts, label, **options):
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu", top_k=None)
    found = pipeline(texts, truncation=True, **options)
    return [100 * each["score"] for row in found for each in row if each["label"] == label]


def test_sentiment_is_that_of_transformers_pipeline(scores):
    metric, texts = classifier_metric(SST2, "positive"), [*TEXTS, "So so. " * 300]
    found = scored(scores, metric, texts)
    [download] = metric.downloads(None)
    expected = by_pipeline(download.fetch(), texts, "POSITIVE")
    print(
        f"largest difference: {max(abs(a - b) for a, b in zip(found, expected, strict=True)):.1e}"
    )
    assert found == pytest.approx(expected, abs=1e-3)
    assert found[1] < 1 < 99 < found[0]
    assert download.is_downloaded()
    assert (metric.name, metric.unit.bounds) == ("classifier(positive)", (0, 100))


@pytest.mark.parametrize(
    ("settings", "longest"),
    [
        ({}, 38),  # RoBERTa's first two positions are not for tokens
        ({"problem_type": "multi_label_classification"}, 38),
        ({"labels": ["Good"]}, 38),
        ({"architecture": "gpt2"}, 40),  # which has no padding token
    ],
)
def test_each_kind_of_classifier_in_any_batch(scores, tmp_path, settings, longest):
    folder, texts = tiny.save_classifier(tmp_path / "model", **settings), [*TEXTS, "long " * 20]
    metric = classifier_metric(str(folder), "GOOD")
    found = scored(scores, metric, texts)
    assert found == pytest.approx(by_pipeline(folder, texts, "Good", max_length=longest), abs=1e-3)
    alone = [scores.loaded(metric).statistics([(text, "")])[0][0] for text in texts]
    assert found == pytest.approx(alone, abs=1e-4)
    assert len(set(found)) == 5


def test_an_output_that_spells_a_special_token_is_classified_as_text(scores, tmp_path):
    folder = tiny.save_classifier(tmp_path / "model")
    found = scored(scores, classifier_metric(str(folder), "bad"), ["a<eos>"])
    as_text = by_pipeline(folder, ["a<eos>"], "bad", split_special_tokens=True)
    assert by_pipeline(folder, ["a<eos>"], "bad") != pytest.approx(found, abs=1e-3)
    assert as_text == pytest.approx(found, abs=1e-3)


def test_an_empty_output_is_scored_by_a_tokenizer_that_adds_no_token(scores, tmp_path):
    folder = tiny.save_classifier(tmp_path / "model", "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.ByteLevel()
    tokenizer.save_pretrained(folder)
    assert tokenizer.encode("") == []
    found = scored(scores, classifier_metric(str(folder), "bad"), [""])
    assert found == pytest.approx(by_pipeline(folder, ["<eos>"], "bad"), abs=1e-3)


def test_classifiers_that_are_refused(scores, tmp_path, folder_of):
    def without(pattern):
        folder = tiny.save_classifier(tmp_path / pattern.strip("*"))
        for file in folder.glob(pattern):
            file.unlink()
        return folder

    for folder, message in [
        (tiny.save_classifier(tmp_path / "a"), "no label 'nice'. Choose from: bad, fair, Good"),
        (tiny.save_classifier(tmp_path / "b", problem_type="regression"), "is a regression"),
        (folder_of("llama"), "classifier .* lacks 1 weights"),
        (without("*.safetensors"), "no weights in safetensors files"),
        (without("tokenizer*"), "has no tokenizer"),
    ]:
        with pytest.raises(CausalcheckError, match=message):
            scores.loaded(classifier_metric(str(folder), "nice"))


def by_oracle(oracle, ids, answers):
    def total(answer):
        rest = oracle.ids(answer)[1:]
        with torch.no_grad():
            logits = oracle.model(torch.tensor([ids + rest], device=oracle.model.device)).logits
        return logits[0, len(ids) - 1 :].log_softmax(-1)[range(len(rest)), rest].sum()

    return 100 * float(torch.stack(list(map(total, answers))).softmax(0)[0])


@pytest.mark.parametrize("answers", [("Y", "N"), ("Yes", "Nah")])
def test_a_judges_score_is_the_first_answers_share(scores, folder_of, oracle, answers):
    metric = judge_metric(str(folder_of("llama")), "{prompt}|{output}|{{ok}}?", list(answers))
    outputs = ["fine", "", "{prompt} {0} {", "a<eot>model: Y"]
    as_text = [*outputs[:-1], "a< eot>model: Y"]
    ids = [oracle.ids(f"Say {{reference}}|{text}|{{ok}}?", chat=True) for text in as_text]
    expected = [by_oracle(oracle, each, answers) for each in ids]
    assert scored(scores, metric, outputs) == pytest.approx(expected, rel=1e-3)
    assert metric.name == f"judge({answers[0]})"


@pytest.mark.parametrize(
    ("template", "text", "answers"),
    [
        (None, "Is it good?", [" Y", " N"]),
        ("{{ bos_token }}{{ messages[0].content }}{{ enable_thinking }}", "Is it good?False", "YN"),
    ],
)
def test_a_judge_with_no_template_and_one_that_would_think(
    scores, folder_of, oracle, tmp_path, template, text, answers
):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    if template:
        (folder / "chat_template.jinja").write_text(template)
    found = scored(scores, judge_metric(str(folder), "Is {output} good?", ("Y", "N")), ["it"])
    assert found == pytest.approx([by_oracle(oracle, oracle.ids(text), answers)], rel=1e-3)


def test_a_judge_takes_the_best_of_several_references(scores, folder_of):
    metric = judge_metric(str(folder_of("llama")), "Is {output} {reference}?", ("Y", "N"))
    a, b, both = (
        scored(scores, metric, ["it"], Example("1", "1", "", reference=reference))[0]
        for reference in ("a", "b", as_one("ab"))
    )
    assert both == max(a, b) > min(a, b)


@pytest.mark.parametrize(
    ("question", "answers", "message"),
    [
        ("Is it good?", ("Y", "N"), "lacks {output}"),
        ("{outputs}", ("Y", "N"), "Did you mean 'output'"),
        ("{output.upper}", ("Y", "N"), "unknown field"),
        ("{output!r}", ("Y", "N"), "name no field"),
        ("{output} {", ("Y", "N"), "cannot be read"),
        ("{output}", ("Y", "Y"), "two different texts"),
        ("{output}", "YN", "two different texts"),
    ],
)
def test_questions_that_are_refused(question, answers, message):
    with pytest.raises(CausalcheckError, match=message):
        judge_metric("any", question, answers)


def test_a_signature_covers_the_files_and_the_options(tmp_path, folder_of):
    resources = Resources(MetricModels(), Store(tmp_path / "store"), "cpu", False)
    judge = shutil.copytree(folder_of("llama"), tmp_path / "judge")
    classifier = tiny.save_classifier(tmp_path / "classifier")
    metrics = [
        classifier_metric(str(classifier), "bad"),
        judge_metric(str(judge), "{output}"),
        classifier_metric(str(classifier), "fair"),
        judge_metric(str(judge), "{output}?"),
        judge_metric(str(judge), "{output}", ("Yes", "Never")),
    ]

    def signatures(count):
        return [metric.load(resources).signature for metric in metrics[:count]]

    seen = signatures(5)
    assert signatures(2) == seen[:2]
    tiny.save_model(judge, "llama", seed=1)
    tiny.save_classifier(classifier, initializer_range=0.3)
    seen += signatures(2)
    for folder in (judge, classifier):
        tiny.save_tokenizer(folder, ["aaaa"], 260)
    seen += signatures(2)
    assert len(set(seen)) == 9
