"""What circuit studies add to a run: their interventions as units, and the arms of components."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar

from causalcheck.engine.papers.circuits.arms import ArmBuilder
from causalcheck.engine.papers.circuits.sections import CircuitStudy, Intervention
from causalcheck.engine.run.paper import Over, Paper


def _interventions(
    which: Callable[[Intervention], bool], says: Callable[[CircuitStudy, Intervention, str], str]
) -> Over:
    return Over(
        lambda study, _: [name for name, each in study.interventions.items() if which(each)],
        setting=CircuitStudy.task_of_the_intervention,
        hypothesis=lambda study, name: says(
            study, study.interventions[name], name.replace("_", " ")
        ),
    )


class CircuitPaper(Paper[CircuitStudy]):
    units: ClassVar[Mapping[str, Over]] = {
        "intervention": _interventions(lambda _: True, lambda _, each, __: each.says),
        "controlled_intervention": _interventions(
            lambda each: each.control,
            lambda _, __, name: (
                f"With {name}, the change is larger than with random sets of that size."
            ),
        ),
        "published_intervention": _interventions(
            lambda each: each.published is not None,
            lambda study, each, name: (
                f"With {name}, the share of the baseline is within "
                f"{study.circuit.tolerance:g} points of the published {each.published:g}%."
            ),
        ),
    }
    claims_with_controls = "circuit", "intervention_controls"

    @cached_property
    def arms(self) -> ArmBuilder:
        return ArmBuilder(self.experiment)
