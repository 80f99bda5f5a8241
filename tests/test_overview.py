"""A report's answer follows from its fields."""

from dataclasses import replace

import pytest

from causalcheck.engine.stats.finding import Published, ShareLeft, Treatment
from causalcheck.engine.stats.judgement import Conclusion
from causalcheck.reports.overview import Overview
from causalcheck.reports.schema import ClaimResult, NotRun, Report

from findings import control_of, finding_of

EFFECT = finding_of([10] * 40, [20, 22] * 20)
VERDICTS = {"+": "supported", "-": "refuted", "?": "inconclusive", "!": "error"}
LABELS = {"+": "consistent", "-": "absent", "?": "cannot tell"}
PAPER = {"source": "A paper", "claims": ["own"]}


def claim(sign, name="own", effects=(), **fields):
    made = ClaimResult(
        name, name, None, VERDICTS[sign], "Why.", False, "It does.", None, [*effects]
    )
    return replace(made, **fields)


def overview(claims, not_run=(), **study):
    basics = {
        "name": "study",
        "claims": {"declared": list({each.claim for each in claims})},
        "model": {"name": "model"},
        "statistics": {"level": 0.05},
    }
    fields = {"claims": claims, "not_run": [*not_run], "study": basics | study}
    return Overview(Report(created="", provenance=None, **fields))


@pytest.mark.parametrize(
    ("claims", "values", "headline"),
    [
        ("++", "++", "The paper replicates"),
        ("--", "-", "The paper does not replicate"),
        ("++", "+-", "The paper mostly replicates"),
        ("+-", "--", "The paper mostly does not replicate"),
        ("+", "-", "The paper replicates only in part"),
        ("++", "+?", "Where this run can tell, the paper replicates"),
        ("++!", "", "Where this run can tell, the paper replicates"),
        ("+?", "??", "This run leaves most of the paper undecided"),
        ("??", "?", "This run cannot tell whether the paper replicates"),
    ],
)
def test_a_paper_stands_by_its_own_claims_and_values_and_not_by_our_audits(
    claims, values, headline
):
    effects = [
        replace(EFFECT, published=Published("T", str(n), 1.0, None, None, LABELS[sign]))
        for n, sign in enumerate(values)
    ]
    made = [*map(claim, claims), claim("-", "audit", effects)]
    assert overview(made, published=PAPER).headline == headline


def test_a_part_of_a_paper_does_not_speak_for_the_whole():
    left_out = [NotRun("other", "own", None, selected=False)]
    found = overview([claim("+")], left_out, published=PAPER)
    assert found.headline == "The tested part of the paper replicates"


@pytest.mark.parametrize(
    ("signs", "headline"),
    [
        ("!!", "Nothing was measured"),
        ("+++", "All 3 claims are supported"),
        ("+-?", "1 of 3 claims is supported"),
        ("++!", "Both claims are supported, and 1 more could not be measured"),
    ],
)
def test_an_error_is_never_counted_as_a_claim_that_failed(signs, headline):
    assert overview(list(map(claim, signs))).headline == headline


def test_errors_are_grouped_by_cause():
    found = overview([claim("!", reason=reason) for reason in "abb"])
    assert [(group.message, len(group.claims)) for group in found.errors] == [("b", 2), ("a", 1)]


def test_a_claim_of_doing_no_more_than_controls_is_not_one_of_beating_them():
    ranked = [control_of([10] * 40, [20, 22] * 20, [[10, 11 + n % 2] * 20 for n in range(39)])]
    same = claim("+", effects=ranked, conclusions=[Conclusion("supported", "judge_no_lead", {})])
    assert overview([same]).controls_in_words.startswith("No claim was tested against controls")
    lost = claim("-", effects=ranked)
    assert overview([same, lost]).controls_in_words == "The edit did not beat its controls."


@pytest.mark.parametrize(
    ("published", "said"), [(52, "agrees"), (60, "cannot tell"), (70, "ours is lower")]
)
def test_a_published_share_is_held_to_the_studys_tolerance(published, said):
    share = ShareLeft(50, (48, 52), (48.5, 51.5), (0, 0), (100, 100))
    effect = replace(EFFECT, share=share, treatment=Treatment("edit", published_share=published))
    twice = [claim("+", effects=[effect])] * 2
    [value] = overview(twice, published=PAPER, circuit={"tolerance": 10}).replication.values
    assert value.said == said
