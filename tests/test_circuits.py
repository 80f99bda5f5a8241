"""Circuit studies: what their conditions do, against plain Transformers, and what they refuse."""

import json
import shutil
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from causalcheck.engine import (
    CausalcheckError,
    Component,
    Lab,
    Model,
    intervene,
    judge_portion,
    judge_share,
    load_study,
    scan,
)
from causalcheck.engine.run.plan import Sample
from causalcheck.engine.stats.paired_test import PairedTest
from causalcheck.engine.stats.units import Unit

import findings
from test_docs import ROOT

pytestmark = pytest.mark.xdist_group("gpt2")
GPT2, FEW = "openai-community/gpt2", Sample("ioi", limit=3)


@cache
def plain():
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32).eval()
    return model, transformers.AutoTokenizer.from_pretrained(GPT2)


@torch.no_grad()
def hooked(text, edit=lambda layer, heads: None):
    """Log-probabilities, [tokens, vocabulary], and each layer's heads, [tokens, heads, width]."""
    (model, tokenizer), seen = plain(), []

    def hook(_, inputs):
        edit(len(seen), heads := inputs[0][0].view(-1, 12, 64))
        seen.append(heads.clone())

    handles = [block.attn.c_proj.register_forward_pre_hook(hook) for block in model.transformer.h]
    logits = model(tokenizer(text, return_tensors="pt").input_ids).logits[0]
    for handle in handles:
        handle.remove()
    return logits.log_softmax(-1), seen


def both_answers(log_p, example):
    return [float(log_p[-1, plain()[1].encode(answer)[0]]) for answer in example.answers(False)]


def difference(log_p, example):
    return -np.diff(both_answers(log_p, example))[0]


def taking(source, heads, at=-1):
    def edit(layer, values):
        for head in (head for here, head in heads if here == layer):
            values[at, head] = source[layer][at, head]

    return edit


def scores(lab, condition, sample=FEW):
    return lab.measurer.series(sample, condition and condition(lab), "task_score").statistics[:, 0]


@pytest.fixture(scope="module")
def ioi(tmp_path_factory):
    return Lab(load_study("gpt2-ioi"), tmp_path_factory.mktemp("store"))


@pytest.fixture
def lab_with(circuit_study, tmp_path):
    return lambda *keys: Lab(load_study(circuit_study, keys), tmp_path / "store")


def test_the_studys_prompts_have_both_orders_and_names_of_one_token(ioi):
    examples, tokenizer = ioi.examples("ioi"), plain()[1]
    assert (len(examples), len({each.template for each in examples})) == (256, 24)
    for each in examples:
        io, subject = (answer.strip() for answer in each.answers(False))
        words = each.prompt.split()
        assert (words.count(io), words.count(subject)) == (1, 2)
        assert (words.index(io) < words.index(subject)) == (each.template % 2 == 0)
        assert len(tokenizer.encode(f" {io} {subject}")) == 2
        assert not {io, subject} & set(each.counterfactuals["counterfactual"].prompt.split())


def test_a_field_and_the_token_after_it_are_patched_where_they_lie(ioi):
    parts = [Component(heads=["5.5", "6.9"], at="s2"), Component(heads=["4.11"], at="s1+1")]
    expected = []
    for each in ioi.examples(FEW):
        tokens, subject = plain()[1].encode(each.prompt), plain()[1].encode(each.answers(False)[1])
        first, second = np.flatnonzero(np.equal(tokens, subject))
        source = hooked(each.counterfactuals["roles_and_places"].prompt)[1]
        edits = taking(source, [(5, 5), (6, 9)], second), taking(source, [(4, 11)], first + 1)
        expected.append(
            difference(hooked(each.prompt, lambda *a, e=edits: [f(*a) for f in e])[0], each)
        )
    found = scores(ioi, intervene("both", parts, source="roles_and_places"))
    assert found == pytest.approx(expected, abs=1e-3)
    assert np.abs(found - scores(ioi, None)).min() > 0.5


def test_a_knockout_outside_a_circuit_takes_the_mean_over_its_templates_counterfactuals(ioi):
    [example] = ioi.examples(one := Sample("ioi", limit=1))
    alike = [
        each
        for split in ioi.tasks["ioi"].splits
        for each in split
        if each.template == example.template
    ]
    runs = [hooked(each.counterfactuals["counterfactual"].prompt)[1] for each in alike]
    means = torch.stack(list(map(torch.stack, runs))).mean(0)
    tokens, subject = (
        plain()[1].encode(example.prompt),
        plain()[1].encode(example.answers(False)[1]),
    )
    kept = {(9, 9): -1, (8, 6): -1, (5, 5): np.flatnonzero(np.equal(tokens, subject))[1]}

    def edit(layer, values):
        own = values.clone()
        values[:] = means[layer]
        for (here, head), at in kept.items():
            if here == layer:
                values[at, head] = own[at, head]

    parts = [Component(heads=["9.9", "8.6"]), Component(heads=["5.5"], at="s2")]
    [found] = scores(ioi, intervene("outside", parts, "mean", outside=True), one)
    assert (len(alike), found) == (
        12,
        pytest.approx(difference(hooked(example.prompt, edit)[0], example), abs=1e-3),
    )


@pytest.mark.parametrize("metric", ["logit_difference", "probability_difference", "kl_divergence"])
def test_each_metric_when_patched_restored_and_on_the_counterfactual(lab_with, metric):
    answers = ["tasks.ioi.answers=none"] * (metric == "kl_divergence")
    lab, parts = lab_with(f"tasks.ioi.metric={metric}", *answers), [Component(heads=["8.6"])]
    [example] = lab.examples(one := Sample("ioi", limit=1))
    other = example.counterfactuals["counterfactual"].prompt
    (clean, own), (rewritten, source) = hooked(example.prompt), hooked(other)

    def score(log_p):
        if metric == "kl_divergence":
            return float((clean[-1].exp() * (clean[-1] - log_p[-1])).sum())
        right, wrong = both_answers(log_p, example)
        return (
            right - wrong if metric == "logit_difference" else 100 * (np.exp(right) - np.exp(wrong))
        )

    expected = {
        intervene("patched", parts): hooked(example.prompt, taking(source, [(8, 6)]))[0],
        intervene("restored", parts, "restore"): hooked(other, taking(own, [(8, 6)]))[0],
        intervene("rewritten", []): rewritten,
    }
    found = [scores(lab, condition, one)[0] for condition in expected]
    assert found == pytest.approx(list(map(score, expected.values())), abs=2e-3)


def test_a_space_at_the_end_of_the_templates_changes_nothing(lab_with):
    keys = lab_with().study.tasks["ioi"]
    spaced = lab_with(
        f"tasks.ioi.prompt={keys.prompt[0]} ", f"tasks.ioi.counterfactual={keys.counterfactual} "
    )
    edit = intervene("patched", [Component(heads=["8.6"])])
    assert list(scores(spaced, edit)) == list(scores(lab_with(), edit))


def test_random_sets_have_the_kind_size_and_position_of_the_component(lab_with):
    lab, part = lab_with(), Component(heads=["8.6", "7.3"], mlps=[2], at="giver")
    edit, [example, *_] = intervene("patched", [part]), lab.examples("ioi")
    [own], draws = edit(lab).of(example), [edit.drawn(n)(lab).of(example)[0] for n in range(1, 40)]
    for draw in draws:
        assert ([site.kind for site in draw.sites], draw.at) == (["head", "head", "mlp"], own.at)
    assert len({draw.sites for draw in draws}) == 39
    assert edit.drawn(7)(lab_with()).of(example)[0].sites == draws[6].sites


def test_a_scan_of_layers_and_positions_runs_on_discovery_rows_alone(lab_with):
    lab = lab_with("scan={of='layers', top=1}")
    found = scan(lab, "ioi", lab.study.scan)
    grid, rows = np.array(found.heat_map.values), Sample("ioi", is_discovery=True)
    assert found.heat_map.columns == ["first", "second", "giver", "last_prompt_token"]
    # The prompts agree up to the giver, and the last layer's last token decides everything.
    gap = np.mean(scores(lab, intervene("rewritten", []), rows) - scores(lab, None, rows))
    assert (np.abs(grid[:, :2]).max(), grid[-1, 2], grid[-1, 3]) == (
        0,
        0,
        pytest.approx(gap, abs=1e-3),
    )
    assert len(lab.executor.missing(lab.requests(Sample("ioi"), None))) == 48


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["component.heads=[7.10]"], 'in quotes, since as numbers "9.1" and "9.10"'),
        (["component.heads=head seven"], "does not name a layer and an index"),
        (["component.heads=none"], "give its heads, mlps"),
        (["component.at=[]"], "token indices"),
        (["tasks.ioi.answers=none"], "needs answers"),
        (["tasks.ioi.metric=probability"], "answers are for logit_difference"),
        (["tasks.ioi.counterfactual={givr='{receiver}'}"], "Did you mean 'giver'"),
        (["tasks.ioi.prompt=['{giver} a', '{giver} b']"], "as the fields that change"),
        (["tasks.ioi.counterfactual=none", "tasks.ioi.expect=greater"], "Add one to the task ioi"),
        (["interventions.a={says='a', components='b', expect='less'}"], "no component 'b'"),
        (["interventions.a={says='a', source='abc', expect='less'}"], "counterfactual 'abc'"),
        (["interventions.a={says='a'}"], "give either `expect`"),
    ],
)
def test_a_bad_key_is_named(circuit_study, keys, message):
    with pytest.raises(CausalcheckError, match=message):
        load_study(circuit_study, keys)


@pytest.mark.parametrize(
    ("row", "key", "message"),
    [
        (
            "Ann,Xiomara,Ann,Xiomara",
            "at=giver",
            r"Row 1 of ioi does not line up .* \{giver\} has 1 tokens in one and 3",
        ),
        ("Ann,Xiomara,Ann,Xiomara", "at=all_positions", "Row 1 of ioi does not line up"),
        ("Ann,Tom,Ann,Tom", "at=givr", "Row 1 of ioi has no position 'givr'. Did you mean 'giver'"),
        ("Ann,Tom,Ann,Tom", "at=40", "Row 1 of ioi has 12 tokens, and none at"),
        ("Ann,Tom,Ann,Tom", "heads=12.0", "There is no head 12.0"),
        ("Ann,Tom,Ann,Ann", "at=giver", "Row 1 of one.csv has the answers"),
    ],
)
def test_a_row_that_does_not_fit_is_named(lab_with, tmp_path, row, key, message):
    (tmp_path / "one.csv").write_text(f"first,second,giver,receiver\n{row}")
    lab = lab_with(
        f"tasks.ioi.path={tmp_path}/one.csv", "tasks.ioi.discovery_rows=0", f"component.{key}"
    )
    with pytest.raises(CausalcheckError, match=message):
        scores(lab, intervene("patched", lab.study.whole_circuit))
    assert not lab.executor.is_loaded


def test_the_starters_study_and_four_heads_outside_the_circuit(run, command, circuit_study):
    shutil.copy(circuit_study.with_name("names.csv"), "names.csv")
    starter = (ROOT / "reports/starters/circuit/study.toml").read_text()
    Path("study.toml").write_text(starter.replace("required = []", 'required = ["circuit"]'))
    result = run("-k", "random_sets", study="study.toml")
    assert result.verdicts == ["supported"]
    status, output = command("verify", result.folder, "--rerun=12", "--claims-cache=store")
    assert (status, "the same 12 outputs" in output) == (0, True), output
    others = run(
        "-k", "random_sets", study="study.toml", into="others", component__heads="4.3,6.2,8.1,9.3"
    )
    assert (others.status, others.verdicts != ["supported"]) == (1, True)

    with mock.patch.object(Model, "difference_rows", lambda _, rows, *__: [(1.0, 1)] * len(rows)):
        status, output = command("verify", result.folder, "--rerun=40", "--claims-cache=store")
    assert (status, "from counterfactual), example" in output) == (1, True), output

    report = result.report
    report["study"]["component"] = others.report["study"]["component"]
    (result.folder / "report.json").write_text(json.dumps(report))
    status, output = command("verify", result.folder)
    assert (status, "and the study gives patch(head 4.3, head 6.2" in output) == (1, True), output


def measured(before, after, expect="two-sided"):
    test = PairedTest(findings.RULES, expect, 0.2, "", Unit("nats"), gives_shares=True)
    return test.compare("edit", findings.series(before, "baseline"), findings.series(after))


@pytest.mark.parametrize("changed", [1.0, 0.05])
def test_a_shares_interval_covers_the_truth_and_its_rule_errs_within_the_level(changed):
    random, trials, truth = np.random.default_rng(0), 300, 100 * (1 - 0.6 * changed)
    covered = supported = refuted = 0
    for _ in range(trials):
        before = random.gamma(2, 1.5, 60)
        hit = random.random(60) < changed
        found = measured(before, np.where(hit, 0.4 * before + random.normal(0, 1, 60), before))
        covered += found.share.ci[0] <= truth <= found.share.ci[1]
        verdict = judge_share(found, truth, None, 0.05).verdict
        supported, refuted = supported + (verdict == "supported"), refuted + (verdict == "refuted")
    assert covered / trials >= 0.93
    assert max(supported, refuted) / trials <= 0.07


def test_there_is_no_share_of_a_baseline_near_zero():
    before = np.random.default_rng(0).normal(0.1, 1, 60)
    found = measured(before, before - 1)
    assert (found.share, judge_share(found, 0, None, 0.05).verdict) == (None, "inconclusive")


@pytest.mark.parametrize(
    ("portion", "verdict"), [(0.8, "supported"), (0.5, None), (0.2, "refuted")]
)
def test_a_portion_of_the_gap_is_judged_and_one_on_the_line_seldom_is(portion, verdict):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        before, gap = random.normal(3, 1, 60), random.normal(5, 2, 60)
        part = measured(before, before - portion * gap + random.normal(0, 1, 60), "less")
        verdicts.append(
            judge_portion(part, measured(before, before - gap, "less"), 0.5, 0.05).verdict
        )
    assert verdicts.count(verdict or "inconclusive") >= 90
    assert (
        judge_portion(part, measured(before, before + gap, "less"), 0.5, 0.05).verdict
        == "inconclusive"
    )
