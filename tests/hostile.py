"""A report on prompts that hold what a page, a spreadsheet or LaTeX must not run."""

import csv

import pytest

import planted
from runs import command_line

HOSTILE = [
    "</script><script>document.title = 'run'</script>",
    '<img src="https://example.org/x" onerror="document.title = 1"> [a](b) **c** | d',
    "=SUM(A1)",
    r"\input{/etc/hostname} $x^$ 100% & #1",
]
ARABIC = "يحتاج الحساء إلى الملح."


def save_report(folder, planted_study):
    """Every kind of translation claim."""
    with (folder / "corpus.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [
            [f"{' '.join(HOSTILE)} {text}", f"Satz {text}", f"{ARABIC} {planted.FRENCH}"]
            for text in (planted.sentence(*each) for each in enumerate(["easy", "hard"] * 24))
        ]
        csv.writer(file).writerows([["en", "de", "fr"], *rows])
    declared = "switch_signature,initiation,transfer,recurrence,dose_response,task_specificity"
    arguments = command_line(
        *(f"--claims-cache={folder}/store", f"--claims-report={folder}/report"),
        *("-k", "not (initiation and de2fr) and not matched"),
        study=planted_study.with_name("paper.toml"),
        data__path=folder / "corpus.csv",
        claims__declared=f"{declared},random_ablation",
    )
    assert pytest.main(arguments) == 0
    return folder / "report"
