"""The core of a study. Each paper adds sections of its own to it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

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
    models: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], ModelSection] = {}
    """If there are several, each with the keys in which it differs from [model]."""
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
        return Tasks(
            self.settings, ParallelData(defaults, self.picking), self.tasks, list(self.models)
        )

    def for_model(self, name: str) -> Self:
        """The part of the study that runs on one of its several models."""
        part = self.model_copy(
            update={"model": self.models[name], "models": {name: self.models[name]}}
        )
        vars(part).pop("task_of", None)
        return part

    @cached_property
    def task_of(self) -> Tasks:
        """For what a task can tell without its data."""
        return self.build_tasks()

    @property
    def runs_a_model(self) -> bool:
        return not any(task.is_recorded for task in self.task_of.values())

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
        return [
            name for name in self.claimed if {name, self.task_of[name].key} & {*kept}
        ], scope.limit

    def users_of_the_function(self, setting: str) -> str:
        """Names a function's file by the tasks that use it, since hosts keep it in other places."""
        file = self.task_of[setting].function_file
        return ", ".join({t.key: None for t in self.task_of.values() if t.function_file == file})

    # A paper's sections can add to the properties that follow.

    @property
    def has_feature(self) -> bool:
        """Whether it has one feature, at one layer."""
        return self.feature is not None and self.feature.has_a_layer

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

    @model_validator(mode="before")
    @classmethod
    def _models_share_keys(cls, keys: Any) -> Any:
        match keys:
            case {"models": dict(models)} if models and isinstance(
                shared := keys.get("model", {}), dict
            ):
                whole = {
                    name: shared | own if isinstance(own, dict) else own
                    for name, own in models.items()
                }
                return keys | {"models": whole, "model": next(iter(whole.values()))}
        return keys

    @model_validator(mode="after")
    def _has_its_tasks(self) -> Self:
        named = {name for scope in self.claims.scope.values() for name in scope.settings or ()}
        for name in named - self.task_of.keys() - self.tasks.keys():
            Setting.parse(name)  # a scope may be inherited for a translation setting that is gone
        if self.settings and not (self.data.path or (self.data.hub and self.data.files)):
            raise ValueError(
                "the settings need a corpus. Set data.path, or data.hub and data.files"
            )
        if not self.runs_a_model and (
            live := [t.key for t in self.task_of.values() if not t.is_recorded]
        ):
            raise ValueError(
                f"a study of outside results runs no model, and the task {live[0]} needs one. Set "
                f'tasks.{live[0]} = "none"'
            )
        return self
