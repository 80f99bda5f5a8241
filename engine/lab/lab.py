"""A study, ready to be measured: what a condition is given, and a notebook starts from."""

from typing import TYPE_CHECKING

from causalcheck.engine.lab.study import PAPERS, Study
from causalcheck.engine.papers.entities.paper import EntityPaper
from causalcheck.engine.papers.translation.discovery import Discovery
from causalcheck.engine.papers.translation.paper import TranslationPaper
from causalcheck.engine.run.experiment import Experiment

if TYPE_CHECKING:
    from causalcheck.engine.papers.entities.entities import Entities


class Lab(Experiment):
    paper_types = PAPERS
    study: Study

    @property
    def discovery(self) -> Discovery:
        return self.paper(TranslationPaper).discovery

    @property
    def entities(self) -> Entities:
        return self.paper(EntityPaper).entities
