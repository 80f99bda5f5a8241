"""The manual's main samples, run as they are printed."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def samples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "sample", samples("api.md", "python")[1:], ids=["engine", "sites", "transcoders"]
)
def test_the_apis_samples(sample, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(sample, {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_the_sample_claim_and_the_reading_of_its_examples(run):
    Path("test_sample.py").write_text(samples("api.md", "python")[0])
    assert run(target="test_sample.py").verdicts == ["supported"] * 2
    exec(samples("report.md", "python")[0], names := {})
    assert set(names["examples"].setting) == {"en2fr_en", "de2fr_en"}


def test_the_sample_study_with_a_metric_of_its_own(run, command, folder_of):
    command("init")
    Path("study.toml").write_text(samples("tasks.md", "toml")[0])
    Path("metrics.py").write_text(samples("tasks.md", "python")[0])
    small = {"model__name": folder_of("llama"), "feature__layer": 1}
    result = run("-k", "test_signature or side", study="study.toml", **small)
    assert [c["effects"][-1]["metric"] for c in result.report["claims"]] == [
        "log_probability",
        "praises()",
    ]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages, broken = sorted((ROOT / "docs").glob("*.md")), []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *pages]:
        for path, anchor in re.findall(r"\]\(([^#:)]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme] == []
