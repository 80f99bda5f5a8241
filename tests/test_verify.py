"""`causalcheck verify` against a forger, who edits a true report and then makes its page again."""

import json
import re
import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from causalcheck.engine import CausalcheckError
from causalcheck.engine.digest import digest
from causalcheck.reports.evidence import Examples, encode, join
from causalcheck.reports.html import render_html
from causalcheck.reports.schema import Report
from causalcheck.reports.verify import verify

import planted
from runs import CLAIMS, command_line

pytestmark = pytest.mark.xdist_group("verify")
OWN_CLAIM = """
import pytest
from causalcheck.claims.conditions import ablated, amplified

@pytest.mark.claim("mine", [amplified, ablated])
def test_mine(trial):
    trial.measure(amplified, on="quality", expect="greater")
    assert trial.effect(ablated, on="quality", expect="greater").verdict == "supported"
"""
KEYS = {
    "claims__declared": "audit,mine",
    "feature": "{sae='none', index='none', vectors='switch.safetensors', layer=1}",
    "tasks__french__rows": 32,
    "statistics__resamples": 200,
}


@pytest.fixture(scope="module")
def project(planted_study, tmp_path_factory):
    """A true report of the audit, which holds, and of a claim of the user's, which does not."""
    folder = shutil.copytree(planted_study.parent, tmp_path_factory.mktemp("verify") / "project")
    (folder / "test_mine.py").write_text(OWN_CLAIM)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert pytest.main(command_line(".", target=CLAIMS, study="audit.toml", **KEYS)) == 0
    return folder


@pytest.fixture
def folder(project, tmp_path):
    return shutil.copytree(project / "claims-report", tmp_path / "report")


def claim(report, name):
    return next(claim for claim in report["claims"] if f"::test_{name}[" in claim["id"])


def planned(report, name):
    return report["plan"]["claims"][claim(report, name)["id"]]


def forge(folder, change):
    report = json.loads((folder / "report.json").read_bytes())
    change(report)
    (folder / "report.json").write_text(json.dumps(report))
    page = render_html(Report.from_json(json.dumps(report)), Examples(folder / "examples.parquet"))
    (folder / "report.html").write_text(page, encoding="utf-8")


def test_a_true_report_passes_and_says_what_was_taken_as_stated(folder, command):
    status, output = command("verify", folder)
    assert status == 0, output
    assert (
        "the design of a claim that is not bundled, for\n  test_mine.py::test_mine[french]\n"
        in output
    )
    assert "test_audit.py" not in output
    assert "partial" not in output


# Each of these changes the plan as well, wherever that would give it away.


def fewer_draws(report):
    effect, plan = (
        claim(report, "random_directions")["effects"][0],
        planned(report, "random_directions"),
    )
    for draws in (
        effect["evidence"]["draws"],
        effect["control"]["draw_changes"],
        plan["effects"][0]["draws"],
    ):
        del draws["random direction 39"]


def one_draw_twice(report):
    effect, plan = (
        claim(report, "random_directions")["effects"][0],
        planned(report, "random_directions"),
    )
    for draws in (effect["evidence"]["draws"], plan["effects"][0]["draws"]):
        draws["random direction 39"] = draws["random direction 1"]


def without_a_claim(report):
    del report["plan"]["claims"][claim(report, "dose")["id"]]
    report["claims"].remove(claim(report, "dose"))


def without_any_claim(report):
    report["claims"], report["plan"]["claims"] = [], {}


def without_an_effect(report):
    for part in (claim(report, "signature"), planned(report, "signature")):
        del part["effects"][1], part["conclusions"][1]


def with_anothers_effects(report):
    for find in (claim, planned):
        for name in ("effects", "conclusions"):
            find(report, "random_directions")[name] = find(report, "signature")[name]
    claim(report, "random_directions")["p"] = claim(report, "signature")["p"]


def another_smallest_effect(report):
    for find in (claim, planned):
        find(report, "mine")["effects"][0]["smallest_effect"] = 0.01


def another_level(level):
    def change(report):
        for find in (claim, planned):
            find(report, "dose")["conclusions"][0]["arguments"]["level"] = level

    return change


def another_setting(report):
    for part in (planned(report, "signature"), claim(report, "signature")):
        part["setting"] = "other"


def without_a_rule(report):
    for find in (claim, planned):
        find(report, "dose")["conclusions"] = [
            {"verdict": "supported", "rule": None, "arguments": {}}
        ]


def another_hypothesis(report):
    for find in (claim, planned):
        find(report, "dose")["hypothesis"] = "The feature is the only cause."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (fewer_draws, "it has 38 distinct draws, and the study asks for 39"),
        (one_draw_twice, "it has 38 distinct draws"),
        (without_a_claim, "test_dose[french]: the study makes this claim, and the report leaves"),
        (without_any_claim, "the study makes this claim"),
        (lambda r: r["claims"].remove(claim(r, "mine")), "lists it 0 times, and the plan 1"),
        (without_an_effect, "measures more than the 1 effects"),
        (with_anothers_effects, "test_random_directions[french]: in the plan, effects.1.name"),
        (another_smallest_effect, "smallest_effect is 0.01, and the study gives 0.2"),
        (another_level(0.2), "the level 0.2, and the study 0.05"),
        (another_level(0.04), "arguments.level is 0.04, and the study gives 0.05"),
        (lambda r: r["study"]["tasks"]["french"].update(expect="less"), "alternative is greater"),
        (lambda r: r["study"]["edits"].update(amplify=3.0), "treated.name is Scale("),
        (lambda r: r["study"]["data"].update(seed=1), "In the plan, seeds is"),
        (another_setting, "setting is other, and the study gives french"),
        (without_a_rule, "conclusions.1.rule is None, and the study gives judge_at_least"),
        (another_hypothesis, "hypothesis is The feature is the only cause."),
        (lambda r: r.update(schema=1), "says that it has schema 1"),
        (lambda r: r.update(plan=None), "has no plan"),
    ],
)
def test_a_forgery_is_named(folder, command, change, message):
    forge(folder, change)
    status, output = command("verify", folder)
    assert (status, message in output) == (1, True), output


def test_a_page_that_is_not_the_reports_is_found(folder, command):
    page = (folder / "report.html").read_text(encoding="utf-8")
    other = Report.from_json((Path(__file__).parent / "stored/report-1.json").read_bytes())
    plot = re.sub(r'(#m-disc" x=")[\d.]+', r"\g<1>1", page, count=1)
    unsigned = re.sub('<meta name="generator".*', "", page)
    for text, message in {
        page.replace("refuted", "supported"): "is not the page that this release makes",
        render_html(other): "is not the page that this release makes",
        plot: "is not the page that this release makes",
        unsigned: "written by an earlier release, whose pages this release cannot check",
        re.sub('"causalcheck [^"]*"', '"causalcheck 9.1"', page): "written by causalcheck 9.1",
    }.items():
        assert text != page
        (folder / "report.html").write_text(text, encoding="utf-8")
        status, output = command("verify", folder)
        assert (status, message in " ".join(output.split())) == (1, True)
        assert "verdicts follow from its evidence" in output
    assert command("render", folder)[0] == command("verify", folder)[0] == 0


def test_a_report_without_its_statistics_is_named(folder, command):
    report = json.loads((folder / "report.json").read_bytes())
    del report["study"]["statistics"]
    (folder / "report.json").write_text(json.dumps(report))
    for verb in ("verify", "render"):
        status, output = command(verb, folder)
        assert (status, "it lacks its name, settings, claims, model or statistics" in output) == (
            2,
            True,
        )


def test_the_auditors_own_study_and_data_are_checked(project, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "auditor"))
    keys = [f"--study-set={key.replace('__', '.')}={value}" for key, value in KEYS.items()]

    def check(*more):
        return command("verify", "claims-report", "--study=audit.toml", *keys, *more)

    assert check()[0] == 0, check()[1]
    status, output = check("--study-set=controls.draws=99")
    assert (status, "controls.draws is 39, and your copy gives 99" in output) == (1, True)
    Path("task.csv").write_text(
        Path("task.csv").read_text("utf-8").replace("hard", "easy"), "utf-8"
    )
    status, output = check()
    assert (status, "its rows are not those of your study's data" in output) == (1, True)


@pytest.mark.parametrize("metric", ["rouge_l", "log_probability"])
def test_a_rerun_finds_outputs_that_the_model_never_gave(run, planted_study, command, metric):
    keys = {"study": planted_study.with_name("audit.toml"), "tasks__french__metric": metric}
    selection = "-k", "test_signature or test_random or test_matched"
    true = run(*selection, into="true", **keys)
    status, output = command("verify", true.folder, "--rerun=40", "--claims-cache=store")
    assert (status, "The model gives the same 40 outputs" in output) == (0, True), output

    def other_way_round(self, activation):
        return (1 - self.value) * activation

    with pytest.MonkeyPatch.context() as patch:  # every hash and number follows from the outputs
        patch.setattr("causalcheck.engine.Scale.change", other_way_round)
        invented = run("-k", "test_signature", "--claims-cache=forged", into="invented", **keys)
    assert invented.verified()
    status, output = command("verify", invented.folder, "--rerun=999", "--claims-cache=forged")
    assert (status, "and the model gives" in output) == (1, True), output


def test_outputs_are_scored_again(folder, command):
    examples, text = (
        Examples(folder / "examples.parquet"),
        (folder / "report.json").read_text("utf-8"),
    )
    true = examples.series(
        claim(json.loads(text), "signature")["effects"][0]["evidence"]["treated"]
    )
    forged = replace(true, outputs=[planted.CHATTER] * len(true.outputs))
    join([folder / "examples.parquet", encode([forged])], folder / "both")
    (folder / "both").replace(folder / "examples.parquet")
    (folder / "report.json").write_text(text.replace(true.id, forged.id), "utf-8")
    assert "are not those of its outputs" in command("verify", folder)[1]


def test_parts_that_different_versions_of_a_metric_scored_are_not_merged(
    run, planted_study, command
):
    keys = {"study": planted_study.with_name("audit.toml"), "tasks__french__metric": "m.py:score"}
    Path("m.py").write_text(
        "from helper import WEIGHT\ndef score(a, b):\n    return WEIGHT * (a == b)"
    )
    for weight, name in ((1, "signature"), (2, "dose")):
        Path("helper.py").write_text(f"WEIGHT = {weight}")
        result = run("-k", f"test_{name}", into=name, **keys)
        assert max(e["treated"] for e in result.report["claims"][0]["effects"]) == weight
    status, output = command("merge", "signature", "dose", "--out=both")
    assert (status, "differ in the metric of french" in output) == (2, True)


def places_in(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, child in list(children):
        # Draws and examples are all alike, and would take most of the sample.
        if not (str(key).startswith("random direction") and key != "random direction 1"):
            yield (*path, key)
            yield from places_in(child, (*path, key))


def changed(value):
    if isinstance(value, bool | None):
        return not value
    if isinstance(value, int | float):
        return value + (1 if isinstance(value, int) else 0.25)
    if isinstance(value, str):
        others = {
            "supported": "refuted",
            "refuted": "supported",
            "greater": "less",
            "less": "greater",
        }
        return others.get(value, f"{value}x")
    return [*value, *value[:1]] if isinstance(value, list) else {}


def decided(report):
    """All that a reader takes from it: the claims, their verdicts, and their effects' numbers."""
    wording = ("reason", "at_limit", "metric_signature")
    return [
        (
            c.id,
            c.verdict,
            c.p,
            [{k: v for k, v in vars(e).items() if k not in wording} for e in c.effects],
        )
        for c in report.claims
    ], sorted(claim.id for claim in report.not_run)


def assert_caught(true, examples, path, is_dropped):
    report = deepcopy(true)
    parent = report
    for key in path[:-1]:
        parent = parent[key]
    if is_dropped:
        del parent[path[-1]]
    else:
        parent[path[-1]] = changed(parent[path[-1]])
    try:
        text = json.dumps(report)
        for effect in (e for e in Report.from_json(text).effects if e.evidence):
            made_of = effect.evidence.baseline, effect.evidence.treated, effect.evidence.draws
            text = text.replace(
                effect.evidence.id, digest(effect.name, *made_of, effect.alternative)[:12]
            )
        forged = Report.from_json(text)
        if verify(forged, examples).mismatches:
            return
        render_html(forged, examples)
    except ValidationError, CausalcheckError:  # which the command words, and exits on
        return
    original = Report.from_json(json.dumps(true))
    assert sorted(decided(forged)[0]) == sorted(decided(original)[0])
    assert decided(forged)[1] == decided(original)[1]


@pytest.fixture(scope="module")
def true(project):
    folder = project / "claims-report"
    return json.loads((folder / "report.json").read_bytes()), Examples(folder / "examples.parquet")


@settings(max_examples=120)
@given(data=st.data(), is_dropped=st.booleans())
def test_no_change_of_one_field_gets_past_verify(true, data, is_dropped):
    assert_caught(*true, data.draw(st.sampled_from(list(places_in(true[0])))), is_dropped)


def test_every_such_change(true, request):
    if not request.config.getoption("full_calibration"):
        pytest.skip("needs --full-calibration")
    for path in (places := list(places_in(true[0]))):
        for is_dropped in (False, True):
            assert_caught(*true, path, is_dropped)
    print(f"\n{2 * len(places):,} forgeries")
