"""What circuit studies add to a run: their interventions as units, and the arms of components."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar

from causalcheck.engine.papers.circuits.arms import ArmBuilder
from causalcheck.engine.papers.circuits.sections import CircuitStudy, Intervention
from causalcheck.engine.run.paper import Over, Paper


def _over(is_chosen: Callable[[Intervention], bool], says: str) -> Over:
    def hypothesis(study: CircuitStudy, name: str) -> str:
        keys, label = study.interventions[name], name[0].upper() + name[1:].replace("_", " ")
        return says.format(keys=keys, label=label, tolerance=study.circuit.tolerance)

    return Over(
        lambda study, _: [name for name, keys in study.interventions.items() if is_chosen(keys)],
        setting=CircuitStudy.task_of_the_intervention,
        hypothesis=hypothesis,
    )


class CircuitPaper(Paper[CircuitStudy]):
    units: ClassVar[Mapping[str, Over]] = {
        "intervention": _over(lambda _: True, "{keys.says}"),
        "controlled_intervention": _over(
            lambda keys: keys.control,
            "{label}: the score changes more than when as many random components are edited.",
        ),
        "published_intervention": _over(
            lambda keys: keys.published is not None,
            "{label}: the share of the unedited score that is left is within {tolerance:g} "
            "percentage points of the published {keys.published:g}%.",
        ),
    }
    claims_with_controls = "circuit", "intervention_controls"

    @cached_property
    def arms(self) -> ArmBuilder:
        return ArmBuilder(self.experiment)
