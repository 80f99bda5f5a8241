"""What circuit studies add to a run: their interventions as units, and the arms of components."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar

from causalcheck.engine.papers.circuits.arms import ArmBuilder
from causalcheck.engine.papers.circuits.sections import CircuitStudy, Intervention, is_early
from causalcheck.engine.run.cost import Chore
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.run.paper import Over, Paper
from causalcheck.engine.run.plan import Sample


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

    def chores(self, outlook: Outlook) -> list[Chore]:
        rule, found = self.study.scan, []
        for claim in (each for each in outlook.plan.claims if each.name == "scan"):
            if rule is None or claim.parameter is None:
                continue
            sample, model = Sample(claim.parameter, is_discovery=True), outlook.model
            places = rule.places(self.experiment.examples(sample)[0], model.heads)
            sites = model.layers * len(places)
            effort = outlook.sweeping(sample, sites, rule.of != "heads" or is_early(rule.at))
            what = f"Scanning {sites:,} sites on {claim.parameter}"
            found.append(Chore(what, effort, is_stored=claim not in outlook.pending.claims))
        return found
