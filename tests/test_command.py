"""`causalcheck render`, `verify` and `compare`, and the files that they read."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from causalcheck.reports import exports
from causalcheck.reports.files import read_report
from causalcheck.reports.renderings import FORMATS
from causalcheck.reports.schema import json_schema

import planted
from hostile import HOSTILE

pytestmark = pytest.mark.xdist_group("command")
ROOT = Path(__file__).parents[1]


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "report")


def edit(folder, change):
    report = json.loads((folder / "report.json").read_bytes())
    change(report)
    (folder / "report.json").write_text(json.dumps(report))


def claim(report, part_of_id):
    return next(claim for claim in report["claims"] if part_of_id in claim["id"])


def test_the_published_schema_is_current_and_holds_every_report(written):
    schema = json.loads((ROOT / "docs/report.schema.json").read_bytes())
    assert schema == json_schema(), "run: causalcheck schema > docs/report.schema.json"
    for file in [written / "report.json", *ROOT.glob("tests/stored/**/report*.json")]:
        jsonschema.validate(json.loads(file.read_bytes()), schema)


def test_pandas_gets_an_effect_from_the_examples(written):
    table = pd.read_parquet(written / "examples.parquet")
    [effect] = claim(json.loads((written / "report.json").read_bytes()), "initiation")["effects"]
    before, after = (table[table.series == effect["evidence"][k]] for k in ("baseline", "treated"))
    assert after.score.mean() - before.score.mean() == pytest.approx(effect["estimate"])
    assert effect["estimate"] != 0
    assert set(before.output) == {planted.FRENCH, planted.CHATTER}
    assert (set(before.arm), len(before)) == ({"baseline"}, effect["n"])


def test_verify_accepts_a_true_report_without_loading_torch(written):
    code = "import sys; from causalcheck.reports.cli import main; print(main(), *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "verify", written], text=True)
    status, *modules = output.splitlines()[-1].split()
    assert (status, "torch" in modules, "taken as stated" in output) == ("0", False, False), output[
        :999
    ]


@pytest.mark.parametrize(("name", "effects"), [("with-examples", 15), ("with-controls", 13)])
def test_of_an_earlier_releases_report_the_estimates_are_verified(command, tmp_path, name, effects):
    folder = shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name)
    status, output = command("verify", folder)
    assert (status, f"estimates of {effects} effects follow" in output) == (0, True)
    last = "Its 5 verdicts were made under earlier rules, and were not checked."
    assert output.splitlines()[-1] == last
    assert command("render", folder)[0] == 0
    assert "made under earlier rules" in (folder / "report.html").read_text(encoding="utf-8")
    edit(folder, lambda report: claim(report, "random")["effects"][0].update(estimate=9.5))
    status, output = command("verify", folder)
    assert (status, "estimate is 9.5" in output) == (1, True)


def flip(claim):
    verdict = "refuted" if claim["verdict"] == "supported" else "supported"
    for part in (claim, *claim["conclusions"]):
        part["verdict"] = verdict


@pytest.mark.parametrize(
    ("id_", "change", "message"),
    [
        ("initiation", lambda c: c["effects"][0].update(estimate=49.9), "estimate is 49.9"),
        ("signature", lambda c: c["effects"][0].update(p=0.0123), "p is 0.0123"),
        ("signature", lambda c: c["effects"][0]["ci"].reverse(), "ci is"),
        ("signature", lambda c: c.update(verdict="error"), "the verdict is error"),
        ("transfer", lambda c: c["effects"].pop(), "it has 1 effects, and the plan 2"),
        ("random", lambda c: c["effects"][0]["control"].update(as_extreme=7), "as_extreme is 7"),
        *((id_, flip, "its conclusions are not") for id_ in ("initiation", "recurrence", "task")),
    ],
)
def test_verify_rejects_a_changed_report(folder, command, id_, change, message):
    edit(folder, lambda report: change(claim(report, id_)))
    status, output = command("verify", folder)
    assert (status, message in output) == (1, True), output


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("score", lambda score: score + 0.001),
        ("statistics", lambda numbers: 2 * numbers),  # the same score
        ("output", lambda text: text + "!"),
        ("cluster", lambda _: "1"),
    ],
)
def test_verify_rejects_one_changed_cell_of_the_examples(folder, command, column, change):
    table = pd.read_parquet(folder / "examples.parquet")
    table.to_parquet(folder / "examples.parquet")
    assert command("verify", folder)[0] == 0
    table.at[5, column] = change(table.at[5, column])
    table.to_parquet(folder / "examples.parquet")
    status, output = command("verify", folder)
    assert (status, table.series[5] in output) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.json", b'{"schema": 3}', "upgrade causalcheck"),
        ("report.json", b"", "is not a report"),
        ("examples.parquet", b"PAR1", "Cannot read the examples"),
    ],
)
def test_a_broken_file_is_named(folder, command, name, content, message):
    (folder / name).write_bytes(content)
    for verb in ("verify", "render"):
        status, output = command(verb, folder)
        assert (status, message in output) == (2, True)


def test_compare_passes_a_repeat_and_catches_regressions(run, planted_study, command):
    run(into="before")
    run("--claims-cache=other", into="repeat")
    assert command("compare", "before", "repeat") == (0, "Found 0 changes and 0 regressions.\n")
    run("-k", "en2fr", into="fewer")
    assert command("compare", "before", "fewer")[0] == 0

    run(feature__vectors=planted_study.with_name("inert.safetensors"), into="inert")
    status, output = command("compare", "before", "inert")
    assert (status, output.count("REGRESSION, verdict"), output.count(", drift")) == (1, 8, 8)
    assert ("provenance: feature.sha256" in output, "on the same rows" in output) == (True, True)
    assert "the baseline of" not in output

    text = planted_study.with_name("corpus.csv").read_text("utf-8")
    Path("other.csv").write_text(text.replace("Je voudrais une tasse", "Zzz"), "utf-8")
    run(data__path="other.csv", into="other")
    status, output = command("compare", "before", "other")
    assert (status, "the baseline of ablated (en2fr_en, chrf++) moved" in output) == (1, True)
    assert "as independent samples" in output


def test_the_recorded_command_repeats_the_run_and_holds_no_secret(run, monkeypatch):
    secrets = ["hf_" + "a1B2" * 8, "correct-horse-battery", "swordfish"]
    monkeypatch.setenv("MY_API_KEY", secrets[1])
    first = run("-k", "de2fr and amplifying", "--junit-xml=j.xml", edits__amplify=3).report
    again = shlex.split(first["command"])[1:]
    pytest.main([*again, "--claims-cache=store", "--import-mode=importlib"])
    assert json.loads(Path("claims-report/report.json").read_bytes())["claims"] == first["claims"]
    assert Path("j.xml").stat().st_size < 2000

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = run(model__name=f"https://me:{secrets[2]}@localhost/{secrets[0]}/{secrets[1]}")
    for name in ("report.json", "report.html"):
        text = (result.folder / name).read_text(encoding="utf-8")
        assert "[removed]" in text
        assert not any(secret in text for secret in secrets)


@pytest.fixture(params=HOSTILE)
def hostile(request, written):
    """A text, and a report with it in every place that a model or a user can fill."""
    text, report = request.param, read_report(written)
    first = report.claims[0]
    example = replace(first.effects[0].examples[0], prompt=text, baseline=text, treated=text)
    effect = replace(first.effects[0], setting=text, name=text, metric=text, examples=[example])
    return text, replace(
        report,
        claims=[replace(first, effects=[effect], reason=text, setting=text)],
        not_run=[],
        study=report.study | {"claims": {"declared": [first.claim]}},
    )


def test_text_stays_text_in_markdown_and_csv(hostile):
    text, report = hostile
    parsed = MarkdownIt("gfm-like", {"linkify": False}).parse(exports.markdown(report))
    cells = [token.children for token in parsed if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert sum("".join(part.content for part in cell) == text for cell in cells) == 5

    for table in (exports.effects_csv(report), exports.outputs_csv(report)):
        [_, row] = csv.reader(table.splitlines())
        assert row.count(f"'{text}" if text[0] == "=" else text) >= 2
        assert not any(cell.startswith("=") for cell in row)


def test_render_writes_every_format_and_opens_a_report_without_examples(folder, command, tmp_path):
    page = (folder / "report.html").read_bytes()
    assert command("render", folder, "--out", tmp_path / "all")[0] == 0
    assert (tmp_path / "all/report.html").read_bytes() == page
    effects = pd.read_csv(tmp_path / "all/effects.csv")
    assert list(effects.estimate) == pytest.approx(
        [e.estimate for e in read_report(folder).effects]
    )
    old = ROOT / "tests/stored/report-1-tables.json"
    assert command("render", old, "--out", tmp_path / "old")[0] == 0
    assert {file.suffix[1:] for file in (tmp_path / "old").rglob("*.*")} == set(FORMATS)
