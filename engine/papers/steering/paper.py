"""What a steering study adds to a run: its search, and the conditions that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import Download
from causalcheck.engine.model.edits import Project
from causalcheck.engine.papers.steering.sections import SteeringStudy
from causalcheck.engine.run.paper import Group, Paper
from causalcheck.engine.run.plan import RANDOM_VECTORS, Condition, OwnArms, Plan

if TYPE_CHECKING:
    from causalcheck.engine.papers.steering.search import Search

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

    def preview(self, plan: Plan, has_model: bool) -> dict[str, str]:
        if not (self._is_in(plan) and (rule := self.study.search)):
            return {}
        layers = f"layers {', '.join(map(str, rule.layers))}" if rule.layers else "its layers"
        draws = f", and for each of {self.study.controls.draws} random vectors" * (
            RANDOM_VECTORS in plan.needs
        )
        return {"Search": f"{layers} by {len(rule.strengths)} strengths{draws}; not counted below"}

    def provenance(self, plan: Plan) -> dict[str, Any]:
        if not self._is_in(plan):
            return {}
        return {"feature": self.search.choice, "search": self.search.heat_maps}

    def _is_in(self, plan: Plan) -> bool:
        return SEARCH in plan.needs and self.study.runs_a_model
