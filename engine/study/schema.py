"""The core of a study. Each paper adds sections of its own to it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.sections import Names, Section
from causalcheck.engine.study.sections import (
    Claims,
    Controls,
    Decoding,
    DictionarySection,
    Edits,
    Feature,
    ModelSection,
    PublishedSection,
    Scope,
    Statistics,
)
from causalcheck.engine.tasks.kinds import Tasks, TaskSections
from causalcheck.engine.tasks.parallel import ParallelData, Setting
from causalcheck.engine.tasks.task import Data, Defaults, Metrics, Prompts

FORMAT = 1


class CoreStudy(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    name: str
    settings: Names[str] = []
    notes: dict[str, str] = {}
    """By setting, a caveat to show beside its verdicts."""
    claims: Claims
    model: ModelSection
    data: Data = Data()
    prompts: Prompts = Prompts()
    decoding: Decoding = Decoding()
    dictionaries: DictionarySection | None = None
    feature: Feature | None = None
    edits: Edits = Edits()
    metrics: Metrics = Metrics()
    statistics: Statistics = Statistics()
    published: PublishedSection | None = None
    controls: Controls = Controls()
    tasks: TaskSections = {}

    def build_tasks(self) -> Tasks:
        """A task keeps the data that it has read, so each run builds its own."""
        smallest = self.statistics.smallest_effect
        defaults = Defaults(self.data, self.prompts, self.metrics, smallest, self.holds_rows_out)
        return Tasks(self.settings, ParallelData(defaults, self.picking), self.tasks)

    @cached_property
    def task_of(self) -> Tasks:
        """For what a task can tell without its data."""
        return self.build_tasks()

    @property
    def claimed(self) -> list[str]:
        """The settings in which the feature should have an effect."""
        return [name for name, task in self.task_of.items() if task.expect]

    @property
    def other_tasks(self) -> list[str]:
        """Where it should have none."""
        return [name for name, task in self.task_of.items() if not task.expect]

    def scope_of(self, claim: str) -> tuple[list[str], int | None]:
        """The study's settings that a claim runs on, and its limit on rows."""
        scope = self.claims.scope.get(claim, Scope())
        kept = self.claimed if scope.settings is None else scope.settings
        return [name for name in self.claimed if name in kept], scope.limit

    def users_of_the_function(self, setting: str) -> str:
        """Names a function's file by the tasks that use it, since hosts keep it in other places."""
        file = self.task_of[setting].function_file
        return ", ".join(name for name, task in self.task_of.items() if task.function_file == file)

    # A paper's sections can add to the properties that follow.

    @property
    def has_feature(self) -> bool:
        return self.feature is not None

    @property
    def holds_rows_out(self) -> bool:
        return self.has_sae

    @property
    def has_sae(self) -> bool:
        """Whether there are other features to match the study's with."""
        named = self.feature
        return bool(self.dictionaries or (named and (named.sae or named.neuronpedia)))

    @property
    def picking(self) -> tuple[Path | None, int | None]:
        """The corpus and the number of rows on which features are chosen, if not [data]'s."""
        return None, None

    @property
    def seeds(self) -> dict[str, int]:
        return {
            "split": self.data.seed,
            "bootstrap": self.statistics.seed,
            "controls": self.controls.seed,
        }

    @property
    def readings(self) -> dict[str, Metric]:
        """By name, the metrics of a paper's claims that run on no task."""
        return {}

    @model_validator(mode="after")
    def _has_its_tasks(self) -> Self:
        named = {name for scope in self.claims.scope.values() for name in scope.settings or ()}
        for name in named - self.task_of.keys():
            Setting.parse(name)  # a scope may be inherited for a translation setting that is gone
        if self.settings and not (self.data.path or (self.data.hub and self.data.files)):
            raise ValueError(
                "in [data], give the corpus as path, or a repository as hub with its files"
            )
        return self
