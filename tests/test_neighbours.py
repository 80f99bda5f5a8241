"""The user's own files, secrets and test suites, beside ours."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from causalcheck.engine import CausalcheckError
from causalcheck.engine.store import Store

import planted
import tiny
from runs import CLAIMS

STORED = Path(__file__).parent / "stored"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_pruning_deletes_only_what_the_store_made(tmp_path, command):
    def train(folder):
        folder.mkdir()
        (folder / "weights").write_text("1 2 3")

    ours = Store(tmp_path).dictionary("0123456789abcdef", "layer_1", train)
    tiny.sae("standard").save_model(tmp_path / "dictionaries/mine")
    tiny.sae("standard").save_model(tmp_path / "dictionaries/fedcba9876543210/layer_1")
    shutil.copytree(ours.parent, tmp_path / "dictionaries/a-copy")
    shutil.copytree(ours, ours.with_name("another copy"))
    for folder in (tmp_path / "dictionaries").iterdir():
        os.utime(folder, (0, 0))
    before = contents(tmp_path / "dictionaries")
    assert "mine" not in command("store", "show", "--claims-cache", tmp_path)[1]
    assert command("store", "prune", "--claims-cache", tmp_path, "--unused-days=30")[0] == 0
    assert before.keys() - contents(tmp_path / "dictionaries").keys() == {ours / "weights"}


@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_users_own_database_is_not_taken_for_a_store(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.executescript(f"CREATE TABLE results (run, loss); PRAGMA user_version = {version}")
    before = contents(tmp_path)
    with pytest.raises(CausalcheckError, match="is not a result store of causalcheck"):
        Store(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.html", "report.json", "examples.parquet"])
def test_a_run_refuses_to_overwrite_a_users_file_before_any_work(run, name):
    pd.DataFrame({"prompt": ["Mine"]}).to_parquet(name)
    before = contents(".")
    result = run(into=".")
    assert (result.status, f"{name} is not a file that causalcheck wrote" in result.output) == (
        4,
        True,
    )
    assert contents(".") == before


def test_a_report_shares_its_folder_and_render_overwrites_nothing(run, command):
    for name in ("summary.md", ".lock", "last-good", "notes.txt"):
        Path(name).write_text("Mine.")
    mine = contents(".")
    assert run("-k", "en2fr", into=".").status == 0
    assert run(into=".", data__path="absent.csv").status == 1
    assert run(into=".").verified()
    status, output = command("render", ".")
    assert (status, "summary.md is not a file that causalcheck wrote" in output) == (2, True)
    assert not Path("effects.csv").exists()
    assert command("render", ".", "--format=csv")[0] == 0
    assert mine.items() <= contents(".").items()


def test_a_narrower_run_keeps_the_earlier_report_whole_and_apart(run, command):
    folder = run().folder
    command("render", folder)
    whole = {p.name: p.read_bytes() for p in folder.rglob("[!.]*.*")}
    result = run("-k", "en2fr")
    [kept] = (folder / "earlier-reports").iterdir()
    assert f"The earlier report is kept in {kept}." in result.output
    assert {path.name: path.read_bytes() for path in kept.rglob("*.*")} == whole
    assert (len(whole), len(list(folder.glob("figures/*")))) == (10 + 2 * 4, 0)
    assert not (folder / "summary.md").exists()

    run("-k", "en2fr", data__limit=20)  # the same claims, of another experiment
    assert len(list(kept.parent.iterdir())) == 2
    command("render", folder)
    with (folder / "effects.tex").open("a") as table:
        table.write("% For the paper.")
    run(data__limit=20)  # which says all of that again, but for what the user added
    assert len(list(kept.parent.iterdir())) == 3
    assert [path.name for path in (kept.parent / "renderings").iterdir()] == ["effects.tex"]


def test_two_failures_and_an_upgrade_lose_no_report(run, command):
    folder = shutil.copytree(STORED / "with-controls", Path("claims-report"))
    earlier = [(folder / "report.json").read_bytes()]
    for _ in range(2):
        run(data__path="absent.csv")
        run(data__limit=20 + len(earlier))
        earlier.append((folder / "report.json").read_bytes())
    assert set(earlier) <= set(contents(folder).values())


def test_merge_and_render_never_mix_two_reports(run, command):
    run("-k", "en2fr", into="first")
    second = run("-k", "de2fr", into="second").report
    assert command("render", "first", "--out=second")[0] == 2
    command("render", "first", "--out=tables")
    assert command("render", "second", "--out=tables", "--format=md")[0] == 0
    command("render", "second", "--out=fresh")
    assert Path("tables/summary.md").exists()
    for left in (*Path("tables").glob("*.*"), *Path("tables").glob("figures/*")):
        assert left.read_bytes() == Path("fresh", left.relative_to("tables")).read_bytes()

    command("render", "second")
    assert command("merge", "first", "--out=second")[0] == 0
    [kept] = Path("second/earlier-reports").iterdir()
    assert json.loads((kept / "report.json").read_bytes()) == second
    assert not Path("second/summary.md").exists()


SECRETS = {
    "API_KEY_2": "k2-key-value",
    "DB_PASS": "hunter2",
    "GITHUB_PAT": "personal-access-value",
    "SECRET_KEY_BASE": "with \\ and ' in it",
    "PGPASSWORD": "staple-horse-battery",
    "MY_SERVICE": "a1b2c3d4e5f6a7b8c9d0e1f2a3b4",
}


def everything_written(result):
    table = pd.read_parquet(result.folder / "examples.parquet").to_csv()
    files = [result.folder / "report.json", result.folder / "report.html", Path("junit.xml")]
    return "".join([table, *(file.read_text(encoding="utf-8") for file in files)])


@pytest.mark.parametrize(
    "indent", ["", "def score(output, reference):\n    "], ids=["load", "call"]
)
def test_no_secret_that_an_error_quotes_is_written(run, planted_study, monkeypatch, indent):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    values = f"[os.environ[name] for name in {list(SECRETS)}]"
    Path("m.py").write_text(f"import os\n{indent}print({values}); raise KeyError({values})")
    keys = {"study": planted_study.with_name("audit.toml"), "tasks__french__metric": "m.py:score"}
    result = run("-k", "test_dose", "--junit-xml=junit.xml", "-o", "junit_logging=all", **keys)
    written = everything_written(result)
    assert (result.verdicts, "[removed]" in written) == (["error"], True)
    assert [value for value in SECRETS.values() if value[:6] in written] == []


def test_a_secret_in_the_data_stays_out_of_the_examples(run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "voudrais")  # which the model then repeats
    rows = [f"voudrais {planted.sentence(n, 'easy')},Satz,{planted.FRENCH}" for n in range(24)]
    Path("corpus.csv").write_text("\n".join(["en,de,fr", *rows]), encoding="utf-8")
    result = run("-k", "en2fr", "--junit-xml=junit.xml", data__path="corpus.csv")
    assert "voudrais" not in everything_written(result)
    monkeypatch.delenv("API_TOKEN")
    assert result.verified()


OTHER_PROJECT = {
    "pytest.ini": "[pytest]\nstudy = smol\nmarkers = claim",
    "conftest.py": """
import pytest

def pytest_addoption(parser):
    parser.addoption("--study")
    parser.addini("study", "our own")

@pytest.fixture
def trial(request):
    return request.config.getoption("study"), request.config.getini("study")

def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.line(f"{config.option.dist} {sorted(vars(config.option))}")
""",
    "claims/test_theirs.py": """
import pytest

@pytest.mark.claim("insurance")
def test_passes(trial):
    assert trial == ("theirs", "smol")

@pytest.mark.claim("initiation")
def test_fails(trial):
    assert not trial
""",
}


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_another_project_runs_as_it_would_without_the_package(tmp_path, workers):
    (tmp_path / "claims").mkdir()
    for name, text in OTHER_PROJECT.items():
        (tmp_path / name).write_text(text)
    arguments = "claims", "--study=theirs", "-q", "--tb=no", *workers
    with_us, without = (
        pytest_in(tmp_path, *arguments, *more) for more in ([], ["-pno:causalcheck"])
    )
    assert with_us[0] == without[0] == 1
    assert with_us[1].splitlines()[:-1] == without[1].splitlines()[:-1]
    assert "1 failed, 1 passed" in with_us[1]


def test_in_a_project_that_asks_another_trial_fixture_is_left_alone(run):
    fixture = "import pytest\n@pytest.fixture\ndef trial():\n    return 1\n"
    Path("test_theirs.py").write_text(fixture + OTHER_PROJECT["claims/test_theirs.py"])
    result = run("-k", "fails", target="test_theirs.py")
    assert (result.status, "1 failed" in result.output, result.folder.exists()) == (1, True, False)


SAMPLE = """
import pytest
from causalcheck.claims.conditions import amplified

@pytest.mark.claim("initiation", [amplified])
def test_one(trial):
    assert trial.effect(amplified, on="non_translation", expect="less").verdict == "supported"

@pytest.mark.claim("initiation", [amplified])
def test_two(trial):
    assert trial.effect(amplified, on="quality", expect="greater").verdict == "supported"
"""


def test_a_claim_asks_for_the_plugin_by_itself_and_gets_the_default_study(tmp_path):
    (tmp_path / "test_mine.py").write_text(SAMPLE)
    status, output = pytest_in(tmp_path, "--collect-only", "-q", "--strict-markers")
    assert (status, "test_one[zh2ja_zh]" in output) == (0, True), output


def test_a_store_that_exists_elsewhere_does_not_hide_the_projects_settings(planted_study, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "store").mkdir()
    (tmp_path / "project/pytest.toml").write_text(f"[pytest]\nstudy = '{planted_study}'")
    (tmp_path / "project/test_mine.py").write_text(SAMPLE)
    arguments = "--collect-only", "-q", "--claims-cache", tmp_path / "store"
    status, output = pytest_in(tmp_path / "project", *arguments)
    assert (status, output.count("test_one[de2fr_en]")) == (0, 1), output


@pytest.mark.parametrize(
    ("arguments", "target", "left_out"),
    [
        (["-k", "not initiation"], CLAIMS, "4 of the study's 8 claims"),
        ([], CLAIMS / "test_initiation.py", "4 of the study's 8 claims"),
        ([], "test_mine.py::test_one[en2fr_en]", "11 of the study's 12 claims"),
    ],
    ids=["keyword", "file", "node id"],
)
def test_a_partial_run_says_so_everywhere(run, command, arguments, target, left_out):
    Path("test_mine.py").write_text(SAMPLE)
    result = run(*arguments, target=target)
    page = (result.folder / "report.html").read_text(encoding="utf-8").replace("&#39;", "'")
    status, verified = command("verify", result.folder)
    assert (status, len(result.report["not_run"])) == (0, int(left_out.split()[0]))
    for text in (result.output, page, verified):
        assert f"This run is partial: it leaves out {left_out}" in text
