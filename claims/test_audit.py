"""The standard audit: what to ask of any feature that is said to move a task's metric."""

from collections.abc import Sequence

import pytest

from causalcheck.claims.conditions import ablated, amplified, dosed
from causalcheck.engine import Condition, Each, Finding, Study, in_unit, judge_at_least, rows_needed
from causalcheck.fixtures import Trial

EDITS = [amplified, ablated]


def doses(study: Study) -> list[Condition]:
    """Ablation and amplification, each in full and halfway."""
    down, up = study.edits.ablate, study.edits.amplify
    return [dosed(factor) for factor in (down, (down + 1) / 2, (1 + up) / 2, up)]


def all_supported(effects: Sequence[Finding]) -> bool:
    return all(effect.verdict == "supported" for effect in effects)


@pytest.mark.claim("audit", EDITS, on="quality")
def test_signature(trial: Trial) -> None:
    """Amplifying the feature moves the score as expected, and ablating moves it the other way."""
    effects = [
        trial.effect(amplified, on="quality", expect=trial.expected),
        trial.effect(ablated, on="quality", expect=trial.opposite),
    ]
    if all(effect.odds for effect in effects):  # or more examples would not help
        needed = max(rows_needed(e, e.smallest_effect, trial.level) for e in effects)
        size = in_unit(effects[0].smallest_effect, effects[0])
        trial.remark(
            f"Detecting a change of {size} with 80% power takes about {needed:,} "
            f"rows like these, and this run has {effects[0].n:,}.",
            kind="sample size",
        )
    assert all_supported(effects)


@pytest.mark.claim("audit", doses, on="quality")
def test_dose(trial: Trial) -> None:
    """The full dose has a larger effect than the half dose, both amplified and ablated."""
    down, half_down, half_up, up = doses(trial.study)
    for dose in (down, half_down, half_up, up):  # the curve
        trial.measure(dose, "quality", trial.expected if dose in (half_up, up) else trial.opposite)
    steps = [
        trial.measure(up, "quality", trial.expected, against=half_up),
        trial.measure(down, "quality", trial.opposite, against=half_down),
    ]
    grows = trial.conclude(judge_at_least(steps, None, trial.level, of="directions"))
    assert grows.verdict == "supported"


@pytest.mark.claim("audit", [*EDITS, *(Each("random_directions", e) for e in EDITS)], on="quality")
def test_random_directions(trial: Trial) -> None:
    """Amplifying and ablating the feature each beat the same edit along random directions."""
    up = trial.control(amplified, "random_directions", on="quality", expect=trial.expected)
    down = trial.control(ablated, "random_directions", on="quality", expect=trial.opposite)
    assert all_supported([up, down])


@pytest.mark.claim(
    "audit",
    [*EDITS, *(Each("matched_features", edit) for edit in EDITS)],
    on="quality",
    when=lambda study: study.has_sae,
)
def test_matched_features(trial: Trial) -> None:
    """Amplifying and ablating the feature each beat the same edit of others that fire as often."""
    up = trial.control(amplified, "matched_features", on="quality", expect=trial.expected)
    down = trial.control(ablated, "matched_features", on="quality", expect=trial.opposite)
    assert all_supported([up, down])


@pytest.mark.claim("audit", EDITS, on="quality", over="task")
def test_side_effects(trial: Trial) -> None:
    """Neither amplifying nor ablating the feature changes the score on an unrelated task."""
    [up] = trial.across(amplified, on="quality", expect=trial.expected)
    [down] = trial.across(ablated, on="quality", expect=trial.opposite)
    effects = [
        trial.no_effect(amplified, on="task_score", main=up),
        trial.no_effect(ablated, on="task_score", main=down),
    ]
    assert all_supported(effects)
