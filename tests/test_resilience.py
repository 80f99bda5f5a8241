"""However a run is split or broken off, the results are those of one plain run."""

import json
import random
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
from execnet import XSpec

from causalcheck.engine import CausalcheckError
from causalcheck.engine.store import FORMAT, Store
from causalcheck.fixtures.workers import SEAT, give_seat

import tiny
from runs import command_line, finish, start

pytestmark = pytest.mark.xdist_group("resilience")
ROWS = 2 * 3 * 32  # settings, arms and prompts
PUT = "causalcheck.engine.store:Store.put"
STEP = "causalcheck.engine.model.batch:Batch.step"


@pytest.fixture(scope="module")
def study(tmp_path_factory, folder_of):
    """A random model, whose outputs any change of rounding could alter, in many small batches."""
    folder, feature = tmp_path_factory.mktemp("study"), tiny.direction(1, strength=4, bias=3)
    safetensors.torch.save_file({"read": feature.read, "write": feature.write}, folder / "f")
    (folder / "study.toml").write_text(f"""
        extends = "smol"
        settings = ["en2fr_en", "fr2en_en"]
        claims = {{ declared = ["switch_signature", "transfer"], scope = "none" }}
        model = {{ name = "{folder_of("llama")}", dtype = "float32", cache_gb = 0.0007 }}
        feature = {{ vectors = "f", layer = 1 }}
        data.limit = 32
        decoding.max_new_tokens = 10
    """)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def plain(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    places = f"--claims-cache={folder}/store", f"--claims-report={folder}"
    assert pytest.main(command_line(*places, study=study)) == 0
    report = read(folder)
    assert all(effect["changed_rows"] for c in report["claims"] for effect in c["effects"])
    return report


def read(folder="claims-report"):
    return json.loads(Path(folder, "report.json").read_bytes())


def tokens(report):
    return report["work"]["generated_tokens"]


def test_ten_kills_lose_only_the_batches_in_flight(run, study, plain):
    chance = random.Random(0)
    moments = [(STEP, chance.randint(1, 25), chance.uniform(0, 0.02)) for _ in range(4)]
    moments += [(PUT, chance.randint(1, 3), chance.uniform(0, 0.002)) for _ in range(3)]
    chance.shuffle(moments)
    moments += [("causalcheck.fixtures.trial:Trial._found", 2, chance.uniform(0, 0.05))]
    moments += [("causalcheck.reports.files:join", 1, chance.uniform(0, 0.1)) for _ in range(2)]
    for moment in moments:
        process = start(command_line(study=study), signal_after=(signal.SIGKILL, *moment))
        assert finish(process) == -signal.SIGKILL
    result = run(study=study)
    assert result.report["claims"] == plain["claims"]
    assert result.verified()
    started = sum(map(int, Path("started").read_text().split()))
    assert ROWS < started <= ROWS + 7 * plain["work"]["largest_batch"] < 2 * ROWS
    assert not list(result.folder.glob(".causalcheck/unfinished"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_says_so_and_keeps_the_last_good_report(run, study, plain, number):
    good = run("-k", "en2fr", study=study).report
    process = start(command_line(study=study), signal_after=(number, STEP, 40, 0))
    assert finish(process) == pytest.ExitCode.INTERRUPTED
    assert (read()["partial"], read()["claims"], len(read()["not_run"])) == (True, [], 6)
    assert "this report is partial" in Path("claims-report/report.html").read_text()
    assert read("claims-report/last-good") == good
    again = run(study=study).report
    assert again["claims"] == plain["claims"]
    assert 0 < tokens(again) < tokens(plain) - tokens(good)


def test_a_full_disk_loses_nothing(run, study, plain, command):
    good = run("-k", "en2fr", study=study).report
    size = Path("store/results.sqlite").stat().st_size
    assert finish(start(command_line(study=study), largest_file=size + 4096)) != 0
    assert "results.sqlite cannot be used" in " ".join(Path("output").read_text().split())
    assert good in (read(folder.parent) for folder in Path("claims-report").rglob("report.json"))

    whole = run(study=study).report
    assert whole["claims"] == plain["claims"]
    assert finish(start(command_line(study=study), largest_file=20_000)) != 0
    assert "Cannot write the report" in Path("output").read_text()
    assert (read(), command("verify", "claims-report")[0]) == (whole, 0)


CRASH = """
import os, signal
from pathlib import Path

def pytest_runtest_call(item):
    if "fr2en" in item.name and not Path("crashed").exists():
        Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_two_workers_and_a_crashed_one(run, study, plain, monkeypatch):
    Path("crash.py").write_text(CRASH)
    monkeypatch.setenv("PYTHONPATH", ".")
    result = run("-n", "2", "-p", "crash", study=study, fresh_process=True)
    assert (result.status, "crashed while running" in result.output) == (1, True)
    assert result.report["claims"] == plain["claims"]  # its successor takes the claim again
    assert result.verified()
    again = run(study=study).report
    assert (again["claims"], tokens(again)) == (plain["claims"], 0)


def test_workers_that_share_no_folder(run, study, plain):
    workers = ["--dist=load", "--tx=popen//chdir=first", "--tx=popen//chdir=second", "--pyargs"]
    result = run(*workers, target="causalcheck.claims", study=study, fresh_process=True)
    assert result.report["claims"] == plain["claims"], result.output
    assert result.verified()
    stores = sorted(str(path.parent) for path in Path().rglob("results.sqlite"))
    assert stores == ["first/store", "second/store"]


def test_each_hosts_workers_get_its_seats_and_a_successor_keeps_its_seat():
    specs = [XSpec(text) for text in ("popen", "ssh=a", "popen", "ssh=b", "ssh=a//nice=1")]

    def seat(spec):
        pool, gateway = SimpleNamespace(specs=specs), SimpleNamespace(spec=spec)
        give_seat(node := SimpleNamespace(nodemanager=pool, gateway=gateway, workerinput={}))
        return node.workerinput[SEAT]

    assert list(map(seat, [*specs, specs[2]])) == [(0, 2), (0, 2), (1, 2), (0, 1), (1, 2), (1, 2)]


def test_two_runs_on_one_store_compute_each_output_once(run, study, plain):
    both = [start(command_line(f"--claims-report={n}", study=study)) for n in "ab"]
    assert list(map(finish, both)) == [0, 0]
    assert read("a")["claims"] == read("b")["claims"] == plain["claims"]
    assert tokens(read("a")) + tokens(read("b")) == tokens(plain)


def test_merged_shards(run, study, plain, command):
    shards = [
        run(f"--claims-shard={n}/2", f"--claims-cache=store{n}", study=study, into=f"shard{n}")
        for n in (1, 2)
    ]
    assert [(len(s.verdicts), s.report["partial"]) for s in shards] == [(3, True), (3, True)]
    assert command("merge", "shard2", "shard1", "--out=whole")[0] == 0
    whole = read("whole")
    assert (whole["claims"], whole["partial"], whole["not_run"]) == (plain["claims"], False, [])
    assert whole["provenance"] == plain["provenance"]
    assert command("verify", "whole")[0] == 0


def test_merge_refuses_another_study_or_feature_but_not_another_path(run, planted_study, command):
    moved = shutil.copytree(planted_study.parent, Path("moved").resolve())
    run("-k", "en2fr", into="first")
    others = {
        None: {},
        "the study's edits.amplify": {"edits__amplify": 3},
        "the feature's vectors": {"feature__vectors": moved / "inert.safetensors"},
    }
    for difference, keys in others.items():
        run("-k", "de2fr", study=moved / planted_study.name, into="second", **keys)
        status, output = command("merge", "first", "second", "--out=whole")
        assert (status, f"differ in {difference}." in output) == ((2, True) if keys else (0, False))
        assert len(read("whole")["claims"]) == 8


def change(store, *statements):
    with closing(sqlite3.connect(store / "results.sqlite")) as database, database:
        for statement in statements:
            database.execute(statement)


def test_a_flipped_bit_in_the_store_is_named_and_can_be_pruned(run, command):
    good, file = run().report, Path("store/results.sqlite")
    file.write_bytes(file.read_bytes().replace(b"une tasse", b"une tasre"))
    result = run()
    assert (result.status, "results.sqlite is damaged" in result.output) == (1, True)
    assert set(result.verdicts) == {"error"}
    assert command("store", "show", "--claims-cache=store")[0] == 1
    assert command("store", "prune", "--claims-cache=store")[0] == 0
    assert run().report["claims"] == good["claims"]


def test_a_changed_dictionary_is_named(tmp_path):
    def train(folder):
        folder.mkdir()
        (folder / "weights").write_text("1 2 3")

    (Store(tmp_path).dictionary("key", "sae", train) / "weights").write_text("1 2 4")
    with pytest.raises(CausalcheckError, match=r"key.sae is damaged"):
        Store(tmp_path).dictionary("key", "sae", train)


def test_pruning_drops_only_what_is_out_of_use(tmp_path, command):
    store = Store(tmp_path)
    store.put({"feature": b"0"})
    for name in ("old", "new"):
        store.shelf(name, f"{name} outputs").put({name: b"1"})
    store.dictionary("key", "sae", Path.mkdir)
    long_ago = date.today() - timedelta(31)
    change(tmp_path, f"UPDATE shelves SET used = '{long_ago}' WHERE name = 'old'")
    shown = command("store", "show", "--claims-cache", tmp_path)[1]
    assert re.search(rf"old outputs +1 .* {long_ago}", shown)
    for days, kept in ((31, {"feature", "old", "new"}), (30, {"feature", "new"})):
        command("store", "prune", "--claims-cache", tmp_path, "--unused-days", days)
        assert store.get(["feature", "old", "new"]).keys() == kept
    assert (tmp_path / "dictionaries/key/sae").is_dir()


def test_a_store_of_format_1_opens_whole(tmp_path):
    change(
        tmp_path,
        "PRAGMA user_version = 1",
        "CREATE TABLE results (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "INSERT INTO results VALUES ('a', x'00ff'), ('b', x'')",
    )
    store = Store(tmp_path)
    store.put({"c": b"new"})
    assert Store(tmp_path).get("abc") == {"a": b"\x00\xff", "b": b"", "c": b"new"}
    with store.connect() as database:
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT,)


def test_a_recheck_finds_an_engine_that_no_longer_gives_the_stored_outputs(run, study, monkeypatch):
    work = run("-k", "en2fr", study=study, model__recheck=80).report["work"]
    assert (work["rechecked"], work["changed_on_recheck"]) == (80, 0)
    monkeypatch.setattr("torch.nn.functional.silu", lambda x, **_: x.relu())
    result = run("-k", "en2fr", study=study, model__recheck=80)
    assert re.search(r"\n[1-8]\d of 80 outputs changed when generated again", result.output)
