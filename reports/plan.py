"""What a run set out to measure: the link between its study and its results."""

from dataclasses import dataclass, field
from typing import Self

from causalcheck.engine.model.edits import At
from causalcheck.engine.sections import Measure
from causalcheck.engine.stats.effect import Alternative, Bounds
from causalcheck.engine.stats.judgement import Conclusion
from causalcheck.engine.study.published import PublishedEffect
from causalcheck.engine.study.schema import Study

OWN = "the study's"
"""The group of the study's own feature."""


@dataclass(frozen=True)
class PlannedEdit:
    kind: str
    feature: str
    layer: int
    value: float
    at: At
    index: int | None
    """In its dictionary."""
    group: str | None
    label: str | None
    """These two find the feature again. They are None if a claim made it for itself."""


@dataclass(frozen=True)
class PlannedArm:
    name: str
    """As in the table of examples."""
    edits: list[PlannedEdit] | None = None
    """None if they differ from row to row, as for entities."""


@dataclass(frozen=True)
class PlannedEffect:
    name: str
    setting: str
    metric: str
    unit: str
    bounds: Bounds
    smallest_effect: float
    """The study's, before a published effect narrows it."""
    alternative: Alternative
    baseline: PlannedArm
    treated: PlannedArm
    draws: dict[str, PlannedArm] = field(default_factory=dict)
    measure: Measure | None = None
    """None for entities."""
    limit: int | None = None
    template: int | None = None
    published: PublishedEffect | None = None
    is_margin: bool = False
    """Whether the claim is that the effect is under the smallest of interest."""
    decides: bool = True
    judged_by: Conclusion | None = None

    @property
    def arms(self) -> list[PlannedArm]:
        return [self.baseline, self.treated, *self.draws.values()]


@dataclass(frozen=True)
class PlannedClaim:
    claim: str
    setting: str | None
    hypothesis: str
    is_bundled: bool
    effects: list[PlannedEffect] = field(default_factory=list)
    conclusions: list[Conclusion] = field(default_factory=list)
    """Both are empty until the claim has run."""


@dataclass(frozen=True)
class RunPlan:
    level: float
    seeds: dict[str, int]
    claims: dict[str, PlannedClaim]
    """By id, whether or not they were selected."""
    names_files: bool = False
    """If the command did, other files may hold claims that this plan lacks."""

    @classmethod
    def of(cls, study: Study, names_files: bool = False) -> Self:
        seeds = {
            "split": study.data.seed,
            "bootstrap": study.statistics.seed,
            "controls": study.controls.seed,
        } | ({"entities": study.entities.seed} if study.entities else {})
        return cls(study.statistics.level, seeds, {}, names_files)
