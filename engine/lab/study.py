"""A whole study: the core, and the sections of every paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from causalcheck.engine.papers.circuits.paper import CircuitPaper
from causalcheck.engine.papers.circuits.sections import CircuitStudy
from causalcheck.engine.papers.entities.paper import EntityPaper
from causalcheck.engine.papers.entities.sections import EntityStudy
from causalcheck.engine.papers.steering.paper import SteeringPaper
from causalcheck.engine.papers.steering.sections import SteeringStudy
from causalcheck.engine.papers.translation.paper import TranslationPaper
from causalcheck.engine.papers.translation.sections import TranslationStudy
from causalcheck.engine.run.paper import Paper
from causalcheck.engine.study.load import read_study

PAPERS: Sequence[type[Paper[Any]]] = TranslationPaper, EntityPaper, CircuitPaper, SteeringPaper


class Study(TranslationStudy, EntityStudy, CircuitStudy, SteeringStudy):
    @model_validator(mode="after")
    def _has_something_to_test(self) -> Self:
        if not (self.claimed or self.entities):
            raise ValueError(
                "'settings' is missing. Add it, or [entities], or a task with `expect` or a "
                "counterfactual"
            )
        has_sites = self.whole_circuit or self.scan or self.interventions or self.search
        if self.claimed and not (self.has_feature or has_sites):
            raise ValueError(
                "name a [feature] or a [component], or give a [selection] rule that picks a feature"
            )
        if self.claimed and self.feature and self.feature.is_in_dictionaries and not self.has_sae:
            raise ValueError("feature.layer and feature.index need [dictionaries]")
        return self

    @model_validator(mode="after")
    def _controls_can_reach_the_level(self) -> Self:
        controlled = {"audit"}.union(*(paper.claims_with_controls for paper in PAPERS))
        draws, level = self.controls.draws, self.statistics.level
        if controlled.intersection(self.claims.declared) and 1 / (1 + draws) >= level:
            raise ValueError(
                f"{draws} control draws can never give p < {level:g}. "
                f"Set controls.draws to at least {int(1 / level)}"
            )
        return self


def load_study(study: str | Path = "smol", overrides: Sequence[str] = ()) -> Study:
    """Loads a bundled study or a TOML file. Each override reads `key=value`."""
    return read_study(Study, study, overrides)
