"""Is a fact held by particular features, or by any large share of those that are active?"""

from typing import TYPE_CHECKING

import pytest

from causalcheck.claims.entity_conditions import ablated, disjoint, known, overlapping
from causalcheck.engine import judge_no_lead
from causalcheck.fixtures import EntityTrial

if TYPE_CHECKING:
    from causalcheck.engine import Finding

pytestmark = pytest.mark.claim("entity_ablation", over="language")


def both_controls(trial: EntityTrial) -> list[Finding]:
    cases = trial.known_cases()
    overlap = sum(len(c.own("index")) / max(1, len(c.known.active)) / len(cases) for c in cases)
    trial.remark(f"An overlapping draw is {overlap:.0%} the entity's own features.")
    by_span, by_index = (lambda case: case.own("span")), (lambda case: case.own("index"))
    protocols = [
        (ablated("own features", by_span), disjoint(by_span)),
        (ablated("all own features, by index,", by_index, whole=True), overlapping(by_index)),
    ]
    return [
        trial.control(*protocol, known, cases, "answer_percent", "less") for protocol in protocols
    ]


def test_own_features_beat_the_disjoint_control(trial: EntityTrial) -> None:
    """Ablating an entity's own features lowers its answer more than ablating as many others."""
    sound, published = both_controls(trial)
    trial.beside(effect := trial.decide(sound), published.judgement, "overlapping draws")
    assert effect.verdict == "supported"


def test_own_features_do_no_more_than_random_ones(trial: EntityTrial) -> None:
    """As the source finds, ablating them does the same as ablating as many others."""
    findings = both_controls(trial)
    sound, published = (judge_no_lead(finding, trial.level) for finding in findings)
    trial.beside(effect := trial.decide(findings[0], sound), published, "overlapping draws")
    assert effect.verdict == "supported"
