"""What a steering study adds to a run: its search, and the conditions that follow from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import Download
from causalcheck.engine.model.edits import Project
from causalcheck.engine.papers.steering.sections import SteeringStudy
from causalcheck.engine.run.cost import Chore
from causalcheck.engine.run.paper import Group, Paper
from causalcheck.engine.run.plan import RANDOM_VECTORS, Condition, OwnArms, Plan, Sample

if TYPE_CHECKING:
    from causalcheck.engine.papers.steering.search import Search
    from causalcheck.engine.run.outlook import Outlook

SEARCH = "search"


def steered(factor: float = 1.0, draw: int | None = None) -> Condition:
    """The study's vector at its picked layer, and at that factor of its picked strength."""
    name = "steered" if factor == 1 else f"steered ×{factor:g}"
    vector = "the vector" if draw is None else f"random vector {draw}"

    def make(lab: Any) -> OwnArms:
        return OwnArms(
            f"steer({vector}, ×{factor:g} of its strength)",
            lambda _: lab.paper(SteeringPaper).search.steer(factor, draw),
            recorded=(factor, draw),
        )

    def drawn(number: int) -> Condition:
        return steered(factor, number)

    return Condition(name, make, factor, needs=(SEARCH,), drawn=drawn, control=RANDOM_VECTORS)


def projected() -> Condition:
    """The picked layer's vector, removed from every layer at every position."""

    def make(lab: Any) -> OwnArms:
        return OwnArms(
            "project(the vector, out of every layer)", lambda _: lab.paper(SteeringPaper).projection
        )

    return Condition("projected out", make, needs=(SEARCH,))


class SteeringPaper(Paper[SteeringStudy]):
    claims_with_controls = ("steering",)

    @cached_property
    def search(self) -> Search:
        from causalcheck.engine.papers.steering.search import Search

        if self.study.search is None:
            raise CausalcheckError("A selected claim steers with a vector. Add [search].")
        return Search(self.experiment, self.study.search)

    @cached_property
    def projection(self) -> Project:
        layer, _ = self.search.cells[self.search.cell]
        return Project(self.search.vectors[layer])

    def groups(self) -> Mapping[str, Group]:
        # Only running the search tells whether it is stored.
        group = Group(lambda *_: {}, lambda _: False, lambda _: self.study.controls.draws)
        return {SEARCH: group, RANDOM_VECTORS: group}

    def downloads(self, plan: Plan) -> list[Download]:
        if not self._is_in(plan):
            return []
        lab, setting = self.experiment, self.study.claimed[0]
        return list(lab.tasks[setting].metric("task_score").downloads(lab.resources))

    def prepare(self, plan: Plan) -> None:
        if self._is_in(plan):
            _ = self.search.cell, RANDOM_VECTORS in plan.needs and self.search.draws

    def chores(self, outlook: Outlook) -> list[Chore]:
        lab, rule, named = self.experiment, self.study.search, self.study.feature
        if not (self._is_in(outlook.plan) and rule and named):
            return []
        task = lab.tasks[self.study.claimed[0]]
        layers = len(rule.layers_of.get(task.model) or rule.layers or ())
        cells = (layers or (1 if named.has_a_layer else 3)) * len(rule.strengths)
        pending = outlook.pending.on(*outlook.plan.settings).needs
        draws = self.study.controls.draws * (RANDOM_VECTORS in pending)
        effort = outlook.sweeping(Sample(task.name, is_discovery=True), cells * (1 + draws))
        for fluency in (each for each in lab.tasks.values() if each.key == rule.fluency):
            # A random vector's best cell is checked first, and is usually fluent enough.
            effort += outlook.sweeping(Sample(fluency.name, is_discovery=True), cells + draws)
        what = f"Searching {cells} pairs of a layer and a strength"
        also = f", for the vector and {draws} random ones" * bool(draws)
        return [Chore(what + also, effort, is_stored=SEARCH not in pending)]

    def provenance(self, plan: Plan) -> dict[str, Any]:
        if not self._is_in(plan):
            return {}
        return {"feature": self.search.choice, "search": self.search.heat_maps}

    def _is_in(self, plan: Plan) -> bool:
        return SEARCH in plan.needs and self.study.runs_a_model
