"""The standard tests of a circuit: some components are said to carry out a task."""

import pytest

from causalcheck.engine import Condition, Each, Study, intervene, judge_portion, scan
from causalcheck.fixtures import Trial

COUNTERFACTUAL = intervene("counterfactual prompt", [])


def patched(study: Study) -> Condition:
    return intervene("circuit patched", study.whole_circuit)


def restored(study: Study) -> Condition:
    return intervene("circuit restored", study.whole_circuit, "restore")


def averaged(study: Study) -> Condition:
    """Another task has other fields, so the circuit is ablated wherever it could act there."""
    everywhere = {"last_prompt_token": "every_step", "every_step": "every_step"}
    parts = [
        part.model_copy(update={"at": everywhere.get(str(part.at), "all_positions")})
        for part in study.whole_circuit
    ]
    return intervene("circuit mean-ablated", parts, "mean")


def has_a_circuit(study: Study) -> bool:
    return bool(study.whole_circuit)


@pytest.mark.claim(
    "circuit", lambda s: [COUNTERFACTUAL, patched(s)], on="task_score", when=has_a_circuit
)
def test_necessary(trial: Trial) -> None:
    """The circuit is necessary: patching it from the counterfactual undoes much of the task."""
    gap = trial.measure(COUNTERFACTUAL, "task_score", trial.opposite)
    loss = trial.measure(patched(trial.study), "task_score", trial.opposite)
    enough = judge_portion(loss, gap, trial.study.circuit.explains, trial.level)
    assert trial.decide(loss, enough).verdict == "supported"


@pytest.mark.claim(
    "circuit", lambda s: [COUNTERFACTUAL, restored(s)], on="task_score", when=has_a_circuit
)
def test_sufficient(trial: Trial) -> None:
    """The circuit is sufficient: on the counterfactual, it alone restores much of the task."""
    gap = trial.measure(COUNTERFACTUAL, "task_score", trial.opposite)
    gain = trial.measure(
        restored(trial.study), "task_score", trial.expected, against=COUNTERFACTUAL
    )
    enough = judge_portion(gain, gap, trial.study.circuit.explains, trial.level)
    assert trial.decide(gain, enough).verdict == "supported"


@pytest.mark.claim(
    "circuit",
    lambda s: [patched(s), Each("random_sets", patched(s))],
    on="task_score",
    when=has_a_circuit,
)
def test_beats_random_sets(trial: Trial) -> None:
    """Patching the circuit has a larger effect than patching as many random components."""
    lead = trial.control(patched(trial.study), "random_sets", "task_score", trial.opposite)
    assert lead.verdict == "supported"


@pytest.mark.claim(
    "circuit", lambda s: [averaged(s)], on="task_score", over="task", when=has_a_circuit
)
def test_leaves_other_tasks_alone(trial: Trial) -> None:
    """Mean-ablating the circuit leaves the score on an unrelated task unchanged."""
    [main] = trial.across(averaged(trial.study), "task_score", trial.opposite)
    assert trial.no_effect(averaged(trial.study), "task_score", main).verdict == "supported"


@pytest.mark.claim("scan", on="task_score", when=lambda study: study.scan is not None)
def test_scan(trial: Trial) -> None:
    """Patching the components that a scan ranks highest also works on rows that it never saw."""
    assert trial.study.scan is not None
    found = scan(trial.lab, trial.setting, trial.study.scan)
    trial.show(found.heat_map)
    trial.remark(
        f"The components that the scan ranks highest are {', '.join(found.top)}.", kind="result"
    )
    assert trial.effect(found.patched, "task_score", trial.opposite).verdict == "supported"
