"""What a run prints: its header, its progress and its closing summary."""

import io
import re
import time
import unicodedata
from dataclasses import replace
from pathlib import Path

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import progress
from causalcheck.engine.text import wrapped
from causalcheck.reports import exports
from causalcheck.reports.files import read_report
from causalcheck.reports.marks import is_ours
from causalcheck.reports.terminal import closing_text

from runs import CLAIMS, command_line

UNDECLARED = """
import pytest

@pytest.mark.claim("forgotten")
def test_mine(trial):
    pass
"""


@pytest.fixture
def unwrapped():
    """Here lines break as they do for a user."""


@pytest.fixture(scope="module")
def report(planted_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminal")
    places = f"--claims-report={folder}/report", f"--claims-cache={folder}/store"
    assert pytest.main(command_line(*places, study=planted_study)) == 0
    return read_report(folder / "report")


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line)


def too_wide(output):
    """pytest's own lines, and a path that stands alone, cannot be helped."""
    lines = (
        line for line in output.split("\n") if not line.startswith(("plugins:", "- generated xml"))
    )
    return [line for line in lines if columns(line) > 100 and len(line.split()) > 1]


def with_verdicts(report, *verdicts):
    claims = zip(report.claims, verdicts, strict=True)
    changed = [replace(c, verdict=v, required=False, reason=f"Why {v}.") for c, v in claims]
    return replace(report, claims=changed)


@given(st.lists(st.text("ab翻译\x1b", min_size=1, max_size=30), max_size=40), st.integers(0, 8))
def test_wrapping_keeps_every_word_and_fits(words, hanging):
    text = wrapped(" ".join(words), hanging=hanging)
    assert text.split() == [word.replace("\x1b", "\ufffd") for word in words]
    assert max(map(columns, text.split("\n"))) <= 100


def test_the_answer_comes_first_and_each_claim_stands_once_above_its_settings(report):
    text = closing_text(report)
    assert text.startswith("All 8 claims are supported.\n")
    for claim in report.claims:
        assert text.count(claim.hypothesis) == 1
        rows = re.split(r"\n +\d+\. |\n\n", text.partition(claim.hypothesis)[2])[0]
        [effect] = claim.deciding_effects
        change = re.escape(f"{effect.estimate:+.2f} {effect.unit} [{effect.ci[0]:+.2f}, ")
        assert re.search(f"{claim.setting}: .*{change}", rows)


def test_what_held_leads_and_settings_that_differ_show_their_verdicts(report):
    order = sorted(report.claims, key=lambda claim: claim.hypothesis)
    verdicts = ["inconclusive"] * 2 + ["refuted"] * 3 + ["supported"] * 3
    text = closing_text(with_verdicts(replace(report, claims=order), *verdicts))
    sections = re.findall(r"(?m)^(What .*)\n +\d\. (.*)", text)
    headings = "What held", "What held in some settings", "What was refuted", "What is inconclusive"
    assert sections == list(zip(headings, (c.hypothesis for c in order[::-2]), strict=True))
    assert re.findall(r"_en, (\w+):", text) == ["refuted", "supported"]


def test_a_change_that_two_claims_rest_on_is_given_once(report):
    first = report.claims[0]
    text = closing_text(replace(report, claims=[first, replace(first, hypothesis="Another.")]))
    assert text.count(f"{first.deciding_effects[0].estimate:+.2f} ") == 1
    assert f"2. Another.\n       {first.setting}: The same change as under claim 1, p" in text


def test_an_error_of_some_claims_is_said_once_in_the_terminal_and_in_markdown(report, tmp_path):
    broken = with_verdicts(report, *["error"] * 5, *["supported"] * 3)
    text, summary = closing_text(broken), exports.markdown(broken)
    assert text.count("Why error.") == summary.count("Why error.") == 1
    assert re.search(r"This stopped 5 claims \(test_\w+.py::(?s:.*) and 2 more\):", text)
    assert summary.split("\n")[0].endswith(text.partition(".\n")[0])
    (tmp_path / "summary.md").write_text(summary, encoding="utf-8")
    assert is_ours(tmp_path / "summary.md")


def test_a_failing_run_in_a_ci_log_is_narrow_plain_and_answers_early(run, monkeypatch):
    monkeypatch.setenv("CI", "true")
    result = run("-k", "en2fr", data__limit=5)
    assert (result.status, set(result.verdicts)) == (1, {"inconclusive"})
    assert too_wide(result.output) == []
    assert not re.search(r"[\r\x1b█]|Loading weights|it/s", result.output)
    before, _, after = result.output.partition("None of 4 claims is supported.\n")
    assert before.count("\n") < 15
    assert "The run fails, because the study requires 4 claims that are not supported." in after
    assert "4 failed" in after
    assert "= FAILURES =" in run("-v", "-k", "en2fr", data__limit=5).output


def test_a_failed_download_gives_its_cause_and_remedy_once(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    result = run("-k", "zh2ja", "--junitxml=junit.xml", study="gemma2")
    said, cause = " ".join(result.output.split()), "because HF_HUB_OFFLINE is set. Unset it, or"
    assert (result.status, said.count(cause), too_wide(result.output)) == (1, 1, [])
    assert "Nothing was measured." in said
    assert not re.search("outgoing traffic|stopped early|claims supported", said)
    assert cause in Path("junit.xml").read_text(encoding="utf-8")


def test_an_undeclared_claim_is_named_only_if_it_is_the_users_or_was_asked_for(run):
    assert "does not declare" not in run("--collect-only").output
    Path("test_mine.py").write_text(UNDECLARED)
    output = run("--collect-only", "test_mine.py").output
    assert re.search("collected 8 items\nThe study '\\w+' does not declare forgotten. ", output)
    for target in ("test_discovery.py", "test_dose_response.py::"):
        path = f"{CLAIMS}/{target}"
        if target.endswith("::"):
            path += re.search(r"def (test_\w+)", (CLAIMS / target[:-2]).read_text("utf-8"))[1]
        assert f"does not declare {target[5:].partition('.')[0]}. " in run(target=path).output


def test_the_commands_fit_too(run, command):
    run("-k", "en2fr", into="before")
    run("-k", "en2fr", data__limit=5, into="after")
    for arguments in ("verify before", "compare before after", "store show --claims-cache=store"):
        _, output = command(*arguments.split())
        assert (output.count("\n") > 2, too_wide(output)) == (True, [])


def test_progress_reaches_the_log_without_dash_s_on_a_line_of_its_own(run, monkeypatch):
    monkeypatch.setattr(progress.Display, "is_due", lambda _: True)
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    errors = run("-k", "en2fr").output.partition(" deselected in ")[2]  # they follow the rest
    assert re.search(r"=\n\nGenerating \(144 outputs\): ", errors)


def test_a_long_step_writes_plain_lines_to_a_log_and_a_short_one_none(monkeypatch):
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    monkeypatch.setattr(progress, "DISPLAY", progress.Display())
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    with progress.beside_pytest(is_mid_line=True, is_shared=False):
        with progress.progress_bar("Short", 4) as bar:
            bar.update(4)
        with progress.progress_bar("Long", 4) as bar:
            bar.update(1)
            progress.DISPLAY.last_line -= progress.LOG_SECONDS
            for _ in range(10_000):
                if not log.getvalue():
                    time.sleep(0.001)
    assert log.getvalue() == "\nLong: 25% done, about 10 seconds left\n"


def test_on_a_terminal_a_bar_stands_below_pytests_line_and_leaves_no_trace(monkeypatch):
    screen = pyte.Screen(100, 3)

    class Tty(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            pyte.Stream(screen).feed(text.replace("\n", "\r\n"))

    monkeypatch.setattr("sys.stderr", tty := Tty())
    tty.write("a\nb\ntest_x.py ..")  # at the screen's foot
    with progress.beside_pytest(True, False), progress.progress_bar("Scoring", 4):
        assert [line[:12] for line in screen.display[1:]] == ["test_x.py ..", "Scoring:   0"]
    tty.write("x")
    assert [line.rstrip() for line in screen.display] == ["b", "test_x.py ..x", ""]
