"""The bundled claims, run through pytest on a model with a planted switch."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import planted
import tiny

CLAIMS = Path(__file__).parents[1] / "claims"
TOKENS_AN_ARM = 2 * planted.ROWS  # a sentence and the end token


@pytest.mark.parametrize(
    ("feature", "verdict", "status"),
    [
        ("switch", "supported", 0),
        ("reversed", "refuted", 1),
        ("inert", "refuted", 1),
        ("silent", "inconclusive", 1),
    ],
)
def test_verdicts_on_planted_features(run, planted_study, feature, verdict, status):
    result = run("-k", "en2fr", feature__vectors=planted_study.with_name(f"{feature}.safetensors"))
    assert (result.verdicts, result.status) == ([verdict] * 4, status)
    assert f"4 {'failed' if status else 'passed'}, 4 deselected" in result.output


def test_the_report_holds_the_selected_claims_alone(run):
    result = run("-k", "de2fr and initiation and amplifying")
    [claim] = result.report["claims"]
    [effect] = claim["effects"]
    assert result.report["schema"] == 2
    assert claim["id"] == "test_initiation.py::test_amplifying_lowers_non_translation[de2fr_en]"
    assert (claim["claim"], claim["setting"]) == ("initiation", "de2fr_en")
    assert (effect["name"], effect["metric"]) == ("amplified", "non_translation")
    assert (effect["n"], effect["baseline"], effect["estimate"]) == (planted.ROWS, 50, -50)
    assert effect["ci"][0] < -50 < effect["ci"][1] < 0 < effect["p"] < 0.001
    assert result.report["work"]["generated_tokens"] == 2 * TOKENS_AN_ARM
    assert "-50.00 percentage points [" in result.output
    assert f"Report: {result.folder / 'report.html'}" in result.output
    assert planted.CHATTER in (result.folder / "report.html").read_text(encoding="utf-8")


def test_a_second_run_generates_only_what_is_missing(run):
    first = run("-k", "amplifying").report
    everything = run().report
    again = run().report
    generated = [report["work"]["generated_tokens"] for report in (first, everything, again)]
    assert generated == [4 * TOKENS_AN_ARM, 2 * TOKENS_AN_ARM, 0]
    assert everything["claims"] == again["claims"]
    assert all(claim in everything["claims"] for claim in first["claims"])


def test_two_workers_compute_each_result_once_and_write_one_report(run):
    serial = run("--claims-cache=serial").report
    result = run("-n", "2", "-v", fresh_process=True)
    assert result.report["claims"] == serial["claims"]
    assert result.report["work"]["generated_tokens"] == 6 * TOKENS_AN_ARM
    settings_by_worker = set(re.findall(r"\[(gw\d)\].* PASSED .*\[(\w+)\]", result.output))
    assert len(settings_by_worker) == len(dict(settings_by_worker)) == 2
    assert result.output.count("Report:") == 1


def test_installed_claims_have_the_same_ids(run):
    installed = run("--pyargs", target="causalcheck.claims", fresh_process=True).report["claims"]
    assert installed == run().report["claims"]


def test_claims_that_are_not_required_xfail_with_their_verdict(run, planted_study):
    vectors = planted_study.with_name("reversed.safetensors")
    result = run("-k", "en2fr", "-rx", feature__vectors=vectors, claims__required="[]")
    assert (result.status, result.verdicts) == (0, ["refuted"] * 4)
    assert "4 xfailed" in result.output
    assert "refuted: The " in result.output
    result = run("-k", "en2fr", feature__vectors=vectors, claims__required="initiation")
    assert "2 failed, 4 deselected, 2 xfailed" in result.output


def test_undeclared_claims_are_not_collected(run):
    result = run(claims__declared="initiation")
    assert {claim["claim"] for claim in result.report["claims"]} == {"initiation"}
    assert "collected 4 items\n" in result.output
    assert "switch_signature" not in result.output


def test_too_few_rows_are_inconclusive(run):
    assert run("-k", "en2fr", data__limit=19).verdicts == ["inconclusive"] * 4


def test_an_overflow_is_an_error_of_its_own_claims_only(run):
    result = run("-k", "en2fr", edits__amplify=1e39, claims__required="[]")
    assert sorted(result.verdicts) == ["error", "error", "supported", "supported"]
    assert result.status == 1
    assert "2 passed, 4 deselected, 2 errors" in result.output


def test_the_plan_runs_nothing_and_knows_what_is_stored(run):
    def planned():
        result = run("-k", "en2fr", "--claims-plan")
        assert result.status == 0
        [row] = [line for line in result.output.splitlines() if line.startswith("en2fr_en")]
        return [int(number) for number in row.split()[-3:]]

    assert planned() == [48, 0, 144]
    assert not Path("claims-report").exists()
    run("-k", "amplifying")
    assert planned() == [48, 96, 48]


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        (["--study=smoll"], {}, "There is no study 'smoll'. Did you mean 'smol'?"),
        ([], {"data__limt": 3}, "'data.limt' is not a key. Did you mean 'data.limit'?"),
        ([], {"settings": "en2xx_en"}, "'en2xx_en' needs prompts.names.en.xx"),
        (["-k", "en2xx"], {}, "has the settings en2fr_en, de2fr_en"),
    ],
)
def test_a_bad_study_stops_before_any_claim(run, arguments, keys, message):
    result = run(*arguments, **keys)
    assert result.status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED)
    assert result.output.count(message) == 1
    assert not result.folder.exists()


def sae_keys(folder, index=0, **settings):
    tiny.sae("jumprelu", **settings).save_model(folder)
    return {"feature__vectors": "none", "feature__sae": folder, "feature__index": index}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (lambda _: {"model__name": "nobody/nothing"}, "could not be downloaded"),
        (lambda _: {"data__path": "absent.csv"}, "absent.csv: No such file or directory"),
        (lambda _: {"decoding__max_new_tokens": 600}, "the model's context of 512"),
        (lambda _: {"feature__layer": 4}, "layer 4, but the model has 4 layers"),
        (lambda tmp: sae_keys(tmp, index=32), "has 32 features. Choose one from 0 to 31"),
        (lambda tmp: sae_keys(tmp, width=48), "width 48, but the model's width is 64"),
    ],
)
def test_what_cannot_be_measured_is_one_error_and_loses_no_report(
    run, tmp_path, monkeypatch, keys, message
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    good = run().report
    result = run(claims__required="[]", **keys(tmp_path / "sae"))
    assert (result.status, result.verdicts) == (1, ["error"] * 8)
    assert result.output.count(message) == 1
    assert "Traceback" not in result.output
    assert json.loads((result.folder / "last-good" / "report.json").read_bytes()) == good


OWN_CLAIMS = """
import pytest
from causalcheck.claims.conditions import ablated, amplified

pytestmark = pytest.mark.claim("switch_signature")

def test_a_forgets_to_assert(trial):
    trial.effect(ablated, on="quality", expect="greater")

def test_b_measures_nothing(trial):
    pass

def test_c_has_a_bug(trial):
    trial.effect(amplified, on="quality", expect="greater")
    raise KeyError("oops")

def test_d_needs_both(trial):
    assert trial.effect(amplified, on="quality", expect="greater").verdict == "supported"
    assert trial.effect(ablated, on="quality", expect="less").verdict == "supported"

def test_e_is_interrupted(trial):
    raise KeyboardInterrupt
"""


def test_a_users_claims_pass_by_their_effects_alone(run, tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_CLAIMS)
    result = run("-k", "en2fr", target="test_mine.py")
    assert result.verdicts == ["refuted", "error", "error", "supported"]
    assert "1 failed, 1 passed, 5 deselected, 2 errors" in result.output
    assert result.report["partial"]


def test_two_claims_with_one_id_are_refused(run, tmp_path):
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "test_same.py").write_text(OWN_CLAIMS)
    result = run("second", target="first")
    assert result.status == pytest.ExitCode.USAGE_ERROR
    assert "Rename one of the files" in result.output


def imported_by(*arguments):
    code = (
        "import sys, pytest; status = pytest.main(sys.argv[1:]); print(int(status), *sys.modules)"
    )
    command = [sys.executable, "-c", code, "-p", "no:cacheprovider", *arguments]
    status, *modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert status == "0"
    return set(modules)


def test_collection_loads_no_model_library():
    assert not imported_by(str(CLAIMS), "--collect-only") & {"torch", "transformers", "sae_lens"}


def test_the_plugin_is_idle_in_other_suites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_other.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    assert not imported_by() & {"torch", "causalcheck.fixtures.run", "causalcheck.reports"}
    assert not (tmp_path / "claims-report").exists()
