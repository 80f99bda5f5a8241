"""The package can be added to from outside, and its parts stay apart."""

import ast
import re
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

from causalcheck.engine import CausalcheckError, Condition, Lab, Scale, add_metric, load_study
from causalcheck.engine.metrics.table import METRICS
from causalcheck.engine.tasks.kinds import TASK_KINDS
from causalcheck.fixtures import Trial

from test_docs import ROOT, samples

SOURCES = [
    f for part in ("engine", "fixtures", "reports", "claims") for f in (ROOT / part).rglob("*.py")
]


def test_a_metric_and_a_kind_of_task_from_outside_get_a_verdict_a_plot_and_verify(
    run, command, planted_study
):
    Path("mine.py").write_text(samples("extending.md", "python")[0], encoding="utf-8")
    study = f'extends = "{planted_study}"\nsettings = []\nclaims.declared = ["switch_signature"]\n'
    Path("study.toml").write_text(study + samples("extending.md", "toml")[0], encoding="utf-8")
    with mock.patch.dict(METRICS), mock.patch.dict(TASK_KINDS):
        exec(Path("mine.py").read_text(encoding="utf-8"), {})
        result = run(study="study.toml")
    assert result.verdicts == ["supported"] * 2
    # Half of the prompts get the six words of the reference, and half nine others.
    [effect] = result.claim("amplifying")["effects"]
    assert (effect["metric"], effect["baseline"], effect["treated"]) == ("word_precision", 40, 100)
    assert "Change in word precision" in (result.folder / "report.html").read_text("utf-8")

    status, output = command("verify", result.folder)
    assert (status, "no kind of task 'numbered'" in output, "load the file" in output) == (
        2,
        True,
        True,
    )
    with mock.patch.dict(METRICS), mock.patch.dict(TASK_KINDS):
        status, output = command(
            "verify",
            result.folder,
            "--load",
            "mine.py",
            "--study=study.toml",
            "--rerun=4",
            "--claims-cache=store",
        )
    assert (status, "48 outputs were scored again" in output) == (0, True), output


def test_a_bundled_metric_cannot_be_replaced():
    with pytest.raises(CausalcheckError, match="names a bundled metric"):
        add_metric(METRICS["rouge_l"])


def test_a_condition_can_give_each_example_its_own_arm(planted_study, tmp_path):
    def by_prompt(lab):
        return lambda example: Scale(lab.feature, 2 if example.source.endswith("hard") else 0)

    lab = Lab(load_study(planted_study), tmp_path)
    found = Trial(lab, "en2fr_en").effect(by_prompt, on="non_translation", expect="less")
    assert (found.name, found.changed_rows, found.baseline, found.estimate) == (
        "by_prompt",
        48,
        50,
        0,
    )
    outputs = lab.outputs("en2fr_en", Condition.of(by_prompt)(lab))
    pairs = zip(lab.prompts("en2fr_en"), outputs, strict=True)
    assert all(prompt.endswith("hard") == output.text.startswith("Je") for prompt, output in pairs)


def test_no_two_classes_or_types_share_a_name():
    names = Counter(
        name
        for file in SOURCES
        for node in ast.parse(file.read_bytes()).body
        for name in [
            node.name.id if isinstance(node, ast.TypeAlias) else getattr(node, "name", ""),
            *(getattr(t, "id", "") for t in getattr(node, "targets", ())),
        ]
        if re.fullmatch(r"[A-Z][a-z]\w+", name)
    )
    assert "Condition" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_the_manual_follows_a_prompt_through_at_most_ten_files_and_never_turns_back():
    page = (ROOT / "docs/how-it-works.md").read_text(encoding="utf-8")
    path = re.findall(r"(?m)^\d+\. `([\w/.]+)`", page)
    assert 5 <= len(set(path)) == len(path) <= 10
    assert all((ROOT / file).is_file() for file in path)
