"""The manual's three task pages, followed from top to bottom on small random models.

A fence that names a file quotes it. With `>` before the name it is saved, and with `>>` appended.
"""

import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
import transformers
from markdown_it import MarkdownIt

from causalcheck.reports.cli import main
from causalcheck.reports.files import read_report

import tiny
from test_docs import ROOT


@pytest.fixture(scope="module")
def narrow_gpt2(tmp_path_factory):
    """It has GPT-2's heads and tokenizer, so the pages' components and prompts fit it."""
    shape = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 24}
    folder = tiny.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2", vocab_size=50257, **shape)
    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder)
    return folder


@pytest.fixture
def follow(tmp_path, monkeypatch, capfd):
    """Gives the report of each run of pytest that made one."""
    monkeypatch.chdir(tmp_path)

    def follow(page, *keys):
        study_keys = [f"--study-set={key}" for key in (*keys, "claims.required=[]")]
        text, reports = (ROOT / "docs" / page).read_text(encoding="utf-8"), []
        for fence in (token for token in MarkdownIt().parse(text) if token.type == "fence"):
            match fence.info.split():
                case ["sh"]:
                    for line in fence.content.splitlines():
                        status = obey(shlex.split(line, comments=True), study_keys, reports)
                        assert status == 0, f"{line}\n{''.join(capfd.readouterr())}"
                case [_, ">" | ">>" as how, name]:
                    with Path(name).open("w" if how == ">" else "a", encoding="utf-8") as file:
                        file.write(fence.content)
                case [_, name]:
                    assert fence.content in Path(name).read_text(encoding="utf-8")
                case info:
                    assert info == ["text"], "Only a sample of output may go unused."
        # A file that the page promises must be there at its end.
        for name in re.findall(r"`(claims-report/[\w./-]+)`", text):
            assert Path(name).exists(), name
        assert "error" not in {claim.verdict for report in reports for claim in report.claims}
        return reports

    def obey(words, study_keys, reports):
        match words:
            case ["cd", folder]:
                os.chdir(folder)
                return 0
            case ["causalcheck", *arguments]:
                store = [f"--claims-cache={tmp_path / 'store'}"]
                return main(arguments + (study_keys + store) * ("--study" in arguments))
            case ["pytest", *arguments]:
                quick = [
                    "--import-mode=importlib",
                    "-pno:cacheprovider",
                    "-pno:unraisableexception",
                ]
                store = f"--claims-cache={tmp_path / 'store'}"
                status = pytest.main([*arguments, *study_keys, store, *quick])
                if status == 0 and "--claims-plan" not in arguments:
                    named = dict(pairwise(arguments))
                    reports.append(read_report(Path(named.get("--claims-report", "claims-report"))))
                return status
        raise AssertionError(f"No test runs {words[0]}.")

    return follow


def counts(reports):
    return [len(report.claims) for report in reports]


def test_auditing_a_steering_vector(follow, folder_of):
    small = ["search.layers=1", "search.strengths=1", "search.fluency=none"]
    small += ["tasks.sentiment.discovery_rows=2", "data.limit=4"]
    first, second = follow("steering.md", f"model.name={folder_of('llama')}", *small)
    assert counts([first, second]) == [5, 6]
    assert "copying" in {claim.setting for claim in second.claims}


def test_testing_a_circuit(follow, narrow_gpt2):
    small = ["tasks.ioi.discovery_rows=1", "data.limit=2"]
    scan, whole, other = follow("circuits.md", f"model.name={narrow_gpt2}", *small)
    assert counts([scan, whole, other]) == [1, 5, 2]
    assert other.study["component"] != whole.study["component"]


def test_replicating_a_paper(follow, narrow_gpt2):
    small = ["tasks.ioi.discovery_rows=1", "data.limit=2", "scan=none"]
    bundled, own = follow("replication.md", f"model.name={narrow_gpt2}", *small)
    assert counts([bundled, own]) == [25, 3]
    assert {effect.treatment.published_share for effect in own.effects} >= {-89}
