"""What a run says, in its exit status and in its report, is what it measured."""

import math
import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest

from causalcheck.reports import exports
from causalcheck.reports.files import read_report
from causalcheck.reports.terminal import closing_text

import planted


def page_of(result):
    html = (result.folder / "report.html").read_text(encoding="utf-8")
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def test_a_task_that_the_model_never_does_decides_only_the_way_that_has_room(run):
    rows = [f"{planted.sentence(n, 'hard')},Satz,日本語" for n in range(48)]
    Path("hard.csv").write_text("\n".join(["en,de,ja", *rows]), encoding="utf-8")
    keys = {"settings": "en2ja_en", "prompts__names__en__ja": "Japanese", "data__path": "hard.csv"}
    result = run(**keys)
    never = "The unedited model never answers in Japanese here (100% not translated)"
    expected = {
        "ablating_raises_non": ("inconclusive", f"{never}, so the edit cannot raise it"),
        "amplifying_lowers_non": ("refuted", f"{never}."),
        "ablating_lowers_quality": ("inconclusive", "never does the task here (0 chrF++), so the"),
        "amplifying_raises_quality": ("refuted", "never does the task here (0 chrF++)."),
    }
    for name, (verdict, words) in expected.items():
        claim = result.claim(name)
        assert (claim["verdict"], words in claim["reason"]) == (verdict, True), claim["reason"]
    assert result.verified()


@pytest.fixture
def replication(run, planted_study):
    def replication(selection, *published, **keys):
        header = "table,role,layer,feature,setting,scale,metric,change,significant"
        rows = [f"T1,switch,1,{planted.PLANTED},{row}" for row in published]
        Path("paper.csv").write_text("\n".join([header, *rows]))
        keys["published"] = "{source='A paper', effects='paper.csv'}"
        return run("-k", selection, study=planted_study.with_name("paper.toml"), **keys)

    return replication


@pytest.mark.parametrize(
    ("published", "smallest", "verdict"),
    [("+35,true", 17.5, "supported"), ("+35,false", 60, "refuted"), ("-35,true", 60, "refuted")],
)
def test_an_exact_replication_is_not_refuted_for_its_size(
    replication, published, smallest, verdict
):
    keys = {"statistics__smallest_effect__quality": 60, "statistics__test": "percentile"}
    result = replication(
        "amplifying_raises_quality[en2fr", f"en2fr_en,2,chrf++,{published}", **keys
    )
    [effect] = result.report["claims"][0]["effects"]
    assert (effect["smallest_effect"], effect["verdict"]) == (smallest, verdict)
    assert effect["percentile"] == {"p": 1 / 1001, "disagrees": False}  # which decides nothing
    assert "the paper's test 0.0010" in page_of(result)


def test_a_published_side_effect_does_not_narrow_the_margin_of_no_effect(replication):
    result = replication("specificity", "summarization_en,2,rouge_l,0.01,true")
    assert result.report["claims"][0]["effects"][-1]["smallest_effect"] == 0.2
    # No row changes, so the p of a change is 1. The one that is shown belongs with the verdict.
    assert f"{math.exp(-0.2 * 24):.4f} of staying within the margin" in page_of(result)


def test_a_published_value_has_one_label_and_too_few_rows_have_no_interval(replication):
    published = "en2fr_en,2,chrf++,35,", "de2fr_en,0,chrf++,-35,"
    selection = "amplifying_raises_quality[en2fr or recurrence"
    result = replication(selection, *published, claims__scope__recurrence__limit=4)
    effects = [e for e in read_report(result.folder).effects if e.published]
    assert sorted((e.setting, e.n, e.published.measured_is) for e in effects) == [
        ("de2fr_en", 4, "not comparable"),
        ("en2fr_en", 4, "consistent"),
        ("en2fr_en", 40, "consistent"),
    ]
    page = page_of(result)
    for text in (page, " ".join(result.output.split())):
        assert "Of 1 published value compared with ours, 1 agrees." in text
        assert "1 published value could not be compared" in text
    assert "ours is consistent (on 40 rows)" in page
    assert page.count("too few rows for an interval") == sum(
        e.n == 4 and e.fired_rows > 0 for e in read_report(result.folder).effects
    )
    assert len(re.findall(r"\d to [+-]\d", page)) == 1
    assert result.verified()


def test_only_a_claims_own_test_is_called_supported(replication):
    result = replication("metrics_agree_on_ablating")
    report, claim = read_report(result.folder), page_of(result).partition("Each claim, and why")[2]
    claim = claim.partition("Methods and provenance")[0]
    # Each of the four effects stands in a figure and in the table.
    assert (claim.count("supported"), claim.count("a clear fall")) == (1, 2 * 4)
    assert exports.effects_csv(report).count('"a clear fall"') == 4


def test_holms_count_stands_beside_the_count_of_supported_claims(run):
    result = run()
    assert "After Holm's correction for the number of claims, 8 stay supported." in result.output
    report = read_report(result.folder)
    p_values = [0.001, 0.007, 0.009, 0.04, 0.04, 0.04, 0.04, None]  # the last rests on counts
    claims = [replace(claim, p=p) for claim, p in zip(report.claims, p_values, strict=True)]
    assert "claims, 4 stay supported." in closing_text(replace(report, claims=claims))


UNMADE = {"claims__declared": "initiation,praise"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (UNMADE, "'praise', and no collected test makes it"),
        ({"claims__scope__initiation__settings": "fr2de_en"}, "'initiation', and has nothing to"),
    ],
)
def test_a_required_claim_that_no_test_makes_is_an_error(run, keys, cause):
    result = run(**keys)
    assert (result.status, result.verdicts) == (1, ["supported"] * 4 + ["error"])
    assert cause in result.report["claims"][-1]["reason"]
    assert result.verified()


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (["-k", "en2fr"], {}),
        (["--claims-shard=1/2"], {}),
        (["--pyargs"], {"target": "causalcheck.claims.test_initiation"}),
        ([], {"target": Path(__file__).parents[1] / "claims/test_initiation.py"}),
        ([], {"claims__required": "initiation"}),
    ],
)
def test_a_narrower_run_need_not_make_every_claim(run, arguments, keys):
    assert run(*arguments, **UNMADE, **keys).status == 0


@pytest.mark.parametrize(
    "metric",
    [
        "import pytest\npytest.importorskip('absent_package')",
        "import pytest\ndef score(output, reference):\n    pytest.importorskip('absent_package')",
    ],
    ids=["on loading", "on scoring"],
)
def test_a_required_claim_whose_metric_skips_is_an_error(run, planted_study, metric):
    Path("metric.py").write_text(metric)
    keys = {
        "study": planted_study.with_name("audit.toml"),
        "tasks__french__metric": "metric.py:score",
    }
    result = run(claims__required="audit", **keys)
    assert (result.status, set(result.verdicts)) == (1, {"error"})
    assert "it was skipped: could not import 'absent_package'" in result.claim("dose")["reason"]
    assert run(**keys).status == 0


def test_no_mark_excuses_a_required_claim(run):
    Path("test_marked.py").write_text("""
import pytest
from causalcheck.claims.conditions import ablated

@pytest.mark.xfail
@pytest.mark.claim("initiation", [ablated])
def test_wrong(trial):
    assert trial.effect(ablated, on="quality", expect="greater").verdict == "supported"
""")
    result = run("-k", "en2fr", target="test_marked.py")
    assert (result.status, result.verdicts) == (1, ["refuted"])


@pytest.mark.parametrize(
    ("returned", "keys", "bounds", "words"),
    [
        ("True", {}, [0, 1], "no room"),
        ("5", {}, [None, None], "Give the metric's bounds"),
        ("5", {"bounds": "1,5", "unit": "stars"}, [1, 5], "cannot raise it by 0.2 stars"),
        ("5", {"bounds": "[0, inf]"}, [0, None], "do not rule out"),
    ],
)
def test_a_functions_range(run, planted_study, returned, keys, bounds, words):
    Path("metric.py").write_text(f"def score(output, reference):\n    return {returned}")
    keys = {f"tasks__french__{k}": v for k, v in (keys | {"metric": "metric.py:score"}).items()}
    result = run("-k", "test_signature", study=planted_study.with_name("audit.toml"), **keys)
    amplified = result.report["claims"][0]["effects"][0]
    assert (amplified["verdict"], amplified["bounds"]) == ("inconclusive", bounds)
    assert words in amplified["reason"]
    assert result.verified()
