"""What the entity study adds to a run: its units, its transcoders and its pairs."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from causalcheck.engine.digest import digest
from causalcheck.engine.hub import Download
from causalcheck.engine.papers.entities.chores import entity_chores
from causalcheck.engine.papers.entities.sections import EntityStudy
from causalcheck.engine.papers.entities.terms import TERMS
from causalcheck.engine.run.paper import Over, Paper
from causalcheck.engine.run.plan import Plan

if TYPE_CHECKING:
    from causalcheck.engine.papers.entities.entities import Entities
    from causalcheck.engine.run.cost import Chore
    from causalcheck.engine.run.outlook import Outlook


class EntityPaper(Paper[EntityStudy]):
    terms = TERMS
    units: ClassVar[Mapping[str, Over]] = {
        "language": Over(EntityStudy.languages_of),
        "other_language": Over(
            lambda s, claim: [c for c in s.languages_of(claim) if c != s.entities.languages[0]]
        ),
        "graph": Over(lambda s, _: list(s.entities.graphs) if s.entities else []),
        "source": Over(
            lambda s, _: s.entities.languages if s.entities and s.entities.source else [], True
        ),
    }
    claims_with_controls = (
        "cross_lingual_leakage",
        "entity_ablation",
        "entity_shared",
        "entity_attribution",
        "entity_graph",
    )

    @cached_property
    def entities(self) -> Entities:
        from causalcheck.engine.papers.entities.entities import Entities

        return Entities(self.study, self.experiment.executor)

    def downloads(self, plan: Plan) -> list[Download]:
        published = self.study.transcoders and self.study.transcoders.published
        return [published] if published and self._is_in(plan) else []

    def prepare(self, plan: Plan) -> None:
        if self._is_in(plan):
            self.entities.check()

    def chores(self, outlook: Outlook) -> list[Chore]:
        if not self._is_in(outlook.plan):
            return []
        return entity_chores(outlook, self.study, self.units.keys())

    def provenance(self, plan: Plan) -> dict[str, Any]:
        if not self._is_in(plan):
            return {}
        files, loaded = self.entities.files, self.entities.loaded
        return {
            "data": {"pairs": digest({code: asdict(each) for code, each in files.items()})},
            "transcoders_sha256": loaded.key,
            "trained_transcoders": list(loaded.trained),
        }

    def _is_in(self, plan: Plan) -> bool:
        return not plan.needs.isdisjoint(self.units)
