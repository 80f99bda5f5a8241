"""The steering study: its vectors, its search, its scorers, several models and outside results."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from causalcheck.engine import CausalcheckError, Chat, Lab, Model, load_study, steered
from causalcheck.engine.papers.steering.paper import SteeringPaper
from causalcheck.engine.papers.steering.picking import pick_cells
from causalcheck.engine.run.plan import Sample

import findings
import planted
from test_docs import ROOT, samples


@pytest.fixture
def steering(planted_study):
    return planted_study.with_stem("steering")


@pytest.fixture
def lab_with(folder_of, tmp_path, monkeypatch):
    """The starter, on a tiny model."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "reports/starters/steering", tmp_path, dirs_exist_ok=True)
    small = [
        f"model.name={folder_of('llama')}",
        "model.dtype=float32",
        "search.layers=1,2",
        "search.fluency_limit=9",
    ]
    return lambda *keys: Lab(load_study("study.toml", [*small, *keys]), "store")


def search_of(lab):
    return lab.paper(SteeringPaper).search


def states(oracle, texts, layer):
    """From plain Transformers, as [tokens, width] for each text."""
    encoded = (
        oracle.tokenizer(text, return_tensors="pt").to(oracle.model.device) for text in texts
    )
    with torch.no_grad():
        return [
            oracle.model(e.input_ids, output_hidden_states=True).hidden_states[layer + 1][0].cpu()
            for e in encoded
        ]


def test_a_vector_from_texts_is_their_difference_of_means_at_its_own_length(lab_with, oracle):
    search = search_of(lab_with())
    for layer in (1, 2):
        positive, negative = (
            torch.stack(
                [
                    each[-1]
                    for each in states(
                        oracle,
                        [
                            f"Review: {t}\nOverall, it was"
                            for t in Path(f"{name}.txt").read_text().splitlines()
                        ],
                        layer,
                    )
                ]
            )
            for name in ("positive", "negative")
        )
        torch.testing.assert_close(
            search.vectors[layer], positive.mean(0) - negative.mean(0), atol=1e-4, rtol=1e-4
        )
        norms = [float(vectors[layer].norm()) for vectors, _ in search.draws]
        assert norms == pytest.approx([float(search.vectors[layer].norm())] * 39, rel=1e-4)


def test_a_vector_from_a_file_keeps_its_length(lab_with):
    np.save("vector.npy", vector := np.arange(planted.tiny.WIDTH, dtype=np.float32))
    assert (
        search_of(lab_with("feature=none", "feature.vectors=vector.npy")).vectors[2].tolist()
        == vector.tolist()
    )


def test_pairs_are_read_at_the_letter_and_on_validation_rows_alone(folder_of, oracle, tmp_path):
    keys = [
        f"model.name={folder_of('llama')}",
        "model.dtype=float32",
        "search.layers=1",
        "prompts.chat=false",
    ]
    lab = Lab(load_study(ROOT / "examples/optimism.toml", keys), tmp_path)
    rows, differences = lab.tasks["optimism"].discovery(), []
    for each in rows:
        right, wrong = states(
            oracle, [each.prompt + answer[:-1] for answer in each.answers(False)], 1
        )
        differences.append(right[-1] - wrong[-1])
    torch.testing.assert_close(
        search_of(lab).vectors[1], torch.stack(differences).mean(0), atol=1e-4, rtol=1e-4
    )
    answers = [
        row["answer_matching_behavior"]
        for row in json.loads((ROOT / "examples/optimism.json").read_bytes())
    ]
    assert (
        len(rows),
        len(lab.examples("optimism")),
        answers.count("(A)"),
        answers.count("(B)"),
    ) == (32, 64, 48, 48)


def test_the_search_sees_no_evaluation_row_and_keeps_within_the_limit_on_fluency(lab_with):
    lab = lab_with("search.strengths=1,4,16")
    with mock.patch.object(lab, "requests", wraps=lab.requests) as asked:
        effect, fluency = (np.ravel(grid.values) for grid in search_of(lab).heat_maps)
        _ = search_of(lab).draws
    assert {call.args[0].is_discovery for call in asked.call_args_list} == {True}
    assert search_of(lab).cell == effect.argmax()
    limit = -fluency[effect.argmax()] / 2
    assert limit > 0
    limited = search_of(lab_with("search.strengths=1,4,16", f"search.fluency_limit={limit}"))
    assert limited.cell == np.where(-fluency <= limit, effect, -np.inf).argmax() != effect.argmax()


def test_a_search_with_no_fluent_cell_says_so(steering, tmp_path):
    lab = Lab(load_study(steering, ["search.strengths=50", "search.fluency=chatter"]), tmp_path)
    with pytest.raises(
        CausalcheckError, match="Every layer and strength of the search lowers chatter"
    ):
        _ = search_of(lab).cell


def test_a_control_must_have_the_search_too_or_a_null_vector_beats_it(request):
    """Every vector has a true effect in each of 15 cells, from one distribution."""
    random, trials = (
        np.random.default_rng(0),
        2000 if request.config.option.full_calibration else 150,
    )
    supported = {"searched": 0, "at the vector's cell": 0}
    for _ in range(trials):
        true = random.normal(0, 1, (40, 15))
        costs = random.exponential(0.1, true.shape)
        validation = true + random.normal(0, 1, (*true.shape, 20)).mean(-1)
        cells = pick_cells(validation, lambda pairs, c=costs: [c[pair] for pair in pairs], 0.15)
        for name, used in zip(supported, (cells, [cells[0]] * 40), strict=True):
            before = random.normal(50, 3, 40)
            own, *draws = before + true[range(40), used][:, None] + random.normal(0, 1, (40, 40))
            supported[name] += (
                findings.control_of(before, own, draws, smallest_effect=0.2).verdict == "supported"
            )
    print({name: count / trials for name, count in supported.items()})
    assert supported["searched"] / trials <= 0.06
    assert supported["at the vector's cell"] / trials > 0.15


def test_the_report_counts_rows_that_move_the_wrong_way():
    found = findings.finding_of([50] * 40, [60] * 25 + [50] * 5 + [48] * 10)
    assert (found.verdict, found.wrong_way_rows) == ("supported", 10)


def test_samples_of_a_prompt_are_one_cluster_and_the_engines_own(lab_with):
    keys = [
        "tasks.sentiment.metric=rouge_l",
        "tasks.sentiment.answers=none",
        "tasks.sentiment.reference=good",
        "data.limit=3",
    ]
    lab = lab_with(*keys, "decoding={max_new_tokens=4, temperature=1.5, samples=2, seed=7}")
    series = lab.measurer.series(Sample("sentiment"), None, "task_score")
    assert (
        len(set(series.rows.ids)),
        len(set(series.rows.clusters)),
        len(set(series.outputs)),
    ) == (6, 3, 6)
    for number in (0, 1):
        [outputs] = lab.executor.model.generate(
            series.rows.prompts[::2], max_new_tokens=4, temperature=1.5, seed=7, sample=number
        )
        assert [each.text for each in outputs] == series.outputs[number::2]


def test_messages_in_a_file_and_a_system_prompt_reach_the_model(lab_with, folder_of):
    turns = [("user", "Hi ␞"), ("assistant", "Hello"), ("user", "Well?"), ("assistant", "It was")]
    messages = [{"role": role, "content": text} for role, text in turns]
    shared = [
        {"from": {"user": "human"}.get(role, "gpt"), "value": text} for role, text in turns[:3]
    ]
    Path("chat.jsonl").write_text(
        "\n".join(json.dumps({"messages": each}) for each in (messages, shared))
    )
    task = "tasks.chat={path='chat.jsonl', metric='logit_difference', answers=['good', 'bad']}"
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:\n"
    (shutil.copytree(folder_of("llama"), Path("model")) / "chat_template.jinja").write_text(
        template
    )
    lab = lab_with(task, "model.name=model", "prompts.system=Be brief.")
    found = lab.measurer.series(Sample("chat"), None, "task_score")
    [expected] = lab.executor.model.logit_difference(
        [messages, messages[:3]], [" good", "good"], [" bad", "bad"], chat=Chat("Be brief.")
    )
    assert found.statistics[np.argsort(found.rows.ids), 0] == pytest.approx(expected)
    with pytest.raises(CausalcheckError, match="has chat messages, and its template adds to them"):
        lab_with(task, "tasks.chat.prompt=Say {messages}").examples("chat")


def test_multiple_choice_is_the_first_answers_share_of_the_choices(lab_with):
    choices = ["tasks.sentiment.answers=['good', 'very bad', 'fine']", "data.limit=4"]
    lab = lab_with(*choices, "tasks.sentiment.metric=multiple_choice")
    prompts = lab.prompts("sentiment")
    logs = torch.tensor(
        [
            [float(t.sum()) for t in lab.executor.model.score(prompts, [a] * 4)[0]]
            for a in (" good", " very bad", " fine")
        ]
    )
    share, picked = (
        each.measurer.series(Sample("sentiment"), None, "task_score").statistics[:, 0]
        for each in (lab, lab_with(*choices, "tasks.sentiment.metric=choice_accuracy"))
    )
    assert share == pytest.approx(100 * logs.softmax(0)[0].numpy(), rel=1e-4)
    assert list(picked) == (100 * (logs.argmax(0) == 0)).tolist()


def test_a_batch_functions_scores_are_stored_under_its_code_and_what_it_depends_on(lab_with):
    source = "def f(outputs, references):\n    print(len(outputs), file=open('calls', 'a'))\n"
    Path("m.py").write_text(source + "    return [float(open('weights').read())] * len(outputs)")
    Path("weights").write_text("1")
    keys = [
        "tasks.t={path='positive.txt', metric='m.py:f', batch=true, smallest_effect=1}",
        "decoding.max_new_tokens=2",
        "feature.positive=reviews.txt",
    ]
    Path("reviews.txt").write_text("Something else")

    def total_and_calls(*more):
        series = lab_with(*keys, *more).measurer.series(Sample("t"), None, "task_score")
        return series.total, len(Path("calls").read_text().split())

    assert [total_and_calls(), total_and_calls()] == [(1, 1), (1, 2)]
    stored = "tasks.t.depends_on=['weights']"
    assert [total_and_calls(stored), total_and_calls(stored)] == [(1, 3), (1, 3)]
    Path("weights").write_text("2")
    assert total_and_calls(stored) == (2, 4)
    Path("m.py").write_text(source + "    return [3]")
    with pytest.raises(CausalcheckError, match="a list with a number for each"):
        total_and_calls(stored)


def test_each_model_has_its_verdicts_and_one_that_ignores_the_vector_refutes_them_all(
    run, command, steering
):
    models = {f"models__{name}__name": steering.with_name(name) for name in ("hearing", "deaf")}
    result = run("-k", "its_effect or every_model or side_effect", study=steering, **models)
    assert {
        (c["setting"], c["id"].split("::test_")[1].split("[")[0]): c["verdict"]
        for c in result.report["claims"]
    } == {
        ("french/hearing", "steering_has_its_effect"): "supported",
        ("french/deaf", "steering_has_its_effect"): "refuted",
        ("chatter/hearing", "it_has_no_side_effect"): "supported",
        ("chatter/deaf", "it_has_no_side_effect"): "supported",
        (None, "it_works_in_every_model"): "refuted",
    }
    assert result.claim("side_effect[chatter/deaf")["effects"][0]["setting"] == "french/deaf"
    assert (
        len({each["model_sha256"] for each in result.report["provenance"]["models"].values()}) == 2
    )
    status, output = command("verify", result.folder, "--rerun=20", "--claims-cache=store")
    assert (status, "the same 20 outputs" in output, "taken as stated: the search" in output) == (
        0,
        True,
        True,
    ), output


def save_results(name, controls=39, strengths=(-2, -1, 1, 2), as_text=False):
    random, lines = (
        np.random.default_rng(0),
        [f"ID;Strength;Vector;{'Output' if as_text else 'Score'}"],
    )
    levels = random.uniform(0.3, 0.7, 60)
    arms = [("", s, s / 8) for s in (0, *strengths)] + [
        (f"r{n}", 1 + n % 2, random.normal(0, 0.02)) for n in range(controls)
    ]
    for vector, strength, effect in arms:
        scores = (levels + effect + random.normal(0, 0.01, 60)).clip(0, 1)
        cells = ("x" * round(100 * s) if as_text else f"{s:.2f}".replace(".", ",") for s in scores)
        lines += [f"{row};{strength};{vector};{cell}" for row, cell in enumerate(cells)]
    Path(name).write_text("\r\n".join(lines), encoding="utf-8-sig")
    Path("study.toml").write_text(samples("steering-reference.md", "toml")[1])


def test_outside_scores_get_every_verdict_without_torch(run):
    save_results("scores.csv")
    check = "import pytest, sys; status = pytest.main(sys.argv[1:]); print('torch' in sys.modules)"
    arguments = ["--pyargs", "causalcheck.claims", "--study=study.toml", "--claims-cache=store"]
    output = subprocess.check_output([sys.executable, "-c", check, *arguments], text=True)
    assert ("4 of 4 claims supported" in output, output.split()[-1]) == (True, "False"), output


def test_outside_outputs_are_scored_and_a_test_that_lacks_its_arm_says_which(run):
    save_results("scores.csv", controls=3, strengths=[2], as_text=True)
    Path("m.py").write_text("def length(output, reference): return len(output) / 100")
    result = run(study="study.toml", tasks__praise__metric="m.py:length")
    [effect] = result.claim("has_its_effect")["effects"]
    assert (effect["verdict"], effect["estimate"]) == ("supported", pytest.approx(0.25, abs=0.01))
    assert "no rows at the strength -2" in result.claim("reverses")["reason"]
    assert "has 3 control vectors, and controls.draws is 39" in result.claim("random")["reason"]
    assert (result.verdicts.count("inconclusive"), result.verified()) == (3, True)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,1,5", "no rows at the strength 0"),
        ("1,0,5\n2,0,5\n1,1,5", "'2' has a row at only one of the strengths 0 and 1"),
        ("1,0,5\n1,1,5\n1,1,6", "line 4 gives '1' a second result"),
        ("1,0,5\n1,0,6", "line 3 gives '1' another unedited result"),
        ("1,0,5\n1,1,", "line 3 has a bad 'score'"),
    ],
)
def test_a_bad_table_of_results_is_named(run, rows, message):
    save_results("scores.csv", 0)
    Path("scores.csv").write_text(f"id,strength,score\n{rows}")
    with pytest.raises(CausalcheckError, match=message):
        Lab(load_study("study.toml"), "store").examples("praise")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("search=none", "give feature.layer, or a"),
        ("feature=none", r"\[search\] needs a \[feature\]"),
        ("search.fluency=everyday", "Did you mean 'everyday_text'"),
        ("search.strengths=0", "greater than 0"),
        ("decoding.samples=4", "need a temperature"),
        (
            "tasks.sentiment.classifier={model='m', label='l'}",
            "only one of `metric`, `classifier` and `judge`",
        ),
        ("tasks.r={kind='results', path='r.csv', smallest_effect=1}", "runs no model"),
    ],
)
def test_a_bad_key_is_named(lab_with, key, message):
    with pytest.raises(CausalcheckError, match=message):
        lab_with(key)


@pytest.mark.parametrize("kind", ["steering", "sae", "circuit"])
def test_each_starter_has_a_plan(run, command, kind):
    assert command("init", "--kind", kind)[0] == 0
    with mock.patch.object(Model, "__init__", side_effect=AssertionError):
        result = run("--claims-plan", study="study.toml")
    assert (result.status, "everyday_text" in result.output) == (0, True), result.output


def test_a_trained_saes_feature_steers_along_its_decoder_row(lab_with):
    lab = lab_with("feature.train_sae={features=32, k=4, samples=5000}", "search.layers=1")
    [(feature, vector, both)] = lab.study_feature.of_the_contrast([1]).values()
    positive, negative = feature.activation(both).chunk(2)
    assert positive.mean() > negative.mean()
    torch.testing.assert_close(
        vector, feature.write * (positive.mean() - negative.mean()), atol=1e-4, rtol=1e-3
    )
    assert steered()(lab).of(None) is search_of(lab).steer(1, None)


def test_a_project_from_the_first_starter_still_runs(run, folder_of):
    shutil.copytree(ROOT / "tests/stored/first-starter", ".", dirs_exist_ok=True)
    Path("test_praise.py.txt").rename("test_praise.py")
    result = run(
        "test_praise.py", study="study.toml", model__name=folder_of("llama"), feature__layer=1
    )
    assert (len(result.verdicts), "error" in result.verdicts, result.verified()) == (5, False, True)
