"""What a run set out to measure: the link between its study and its results."""

from dataclasses import dataclass, field
from typing import Self

from causalcheck.engine.lab.study import Study
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.model.edits import At
from causalcheck.engine.stats.effect import Alternative, Bounds
from causalcheck.engine.stats.finding import Treatment
from causalcheck.engine.stats.judgement import Conclusion
from causalcheck.engine.study.published import PublishedEffect, narrowed
from causalcheck.engine.tasks.task import Measure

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
    """None if they differ from row to row."""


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
    """None for a claim that runs on no task."""
    limit: int | None = None
    template: int | None = None
    published: PublishedEffect | None = None
    is_margin: bool = False
    """Whether the claim is that the effect is under the smallest of interest."""
    decides: bool = True
    judged_by: Conclusion | None = None
    treatment: Treatment = Treatment("")

    @classmethod
    def of(
        cls,
        treatment: Treatment,
        setting: str,
        metric: Metric,
        expect: Alternative,
        baseline: PlannedArm,
        treated: PlannedArm,
    ) -> Self:
        assert metric.smallest_effect is not None
        scale = metric.name, metric.unit.name, metric.unit.bounds, metric.smallest_effect
        return cls(treatment.name, setting, *scale, expect, baseline, treated, treatment=treatment)

    @property
    def deciding_size(self) -> float:
        """The smallest effect of interest. No published effect narrows a margin."""
        paper = None if self.is_margin else self.published
        return narrowed(self.smallest_effect, paper, self.alternative)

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
        return cls(study.statistics.level, study.seeds, {}, names_files)
