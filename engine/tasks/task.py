"""What a task is, and what a study says to all of its tasks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.metrics.metric import Metric, MetricModels, ModelResult
from causalcheck.engine.metrics.table import metric_named
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.sections import Names, Section, Template

Measure = Literal["quality", "second_quality", "non_translation", "task_score"]
"""The part that a metric plays in a task. Claims name these, and tasks say which metric it is."""
Splits = tuple[list[Example], list[Example]]
"""The examples for discovery, and those for evaluation."""


class Data(Section):
    path: Path | None = None
    hub: str | None = None
    files: Names[str] = []
    """In the hub repository."""
    discovery_rows: NonNegativeInt = 0
    limit: PositiveInt | None = None
    seed: int = 42
    variants: dict[str, str] = {}


class Prompts(Section):
    templates: dict[str, Annotated[list[Template], Field(min_length=1)]] = {}
    """By prompt language."""
    names: dict[str, dict[str, str]] = {}
    """By prompt language, what it calls each language."""
    per_row: Literal["one", "all"] = "one"
    chat: bool = False
    system: str | None = None
    prefill: str = ""
    options: dict[str, bool | int | float | str] = {}
    """The chat template's own. Each of these three turns `chat` on."""

    @field_validator("options", mode="before")
    @classmethod
    def _as_on_a_command_line(cls, options: Any) -> Any:
        """There a value is text, and a template would take the text "false" for true."""
        words = {"true": True, "false": False}
        if not isinstance(options, dict):
            return options
        return {name: words.get(str(value).lower(), value) for name, value in options.items()}

    @property
    def form(self) -> bool | Chat:
        """What the model takes as `chat`."""
        has_more = self.system is not None or self.prefill or self.options
        return Chat(self.system, self.prefill, self.options) if has_more else self.chat


def _scores_outputs(name: str) -> str:
    if metric_named(name).reads != "output":
        raise ValueError(f"{name} does not score generated text, so it cannot measure quality")
    return name


class Metrics(MetricModels):
    quality: Annotated[str, AfterValidator(_scores_outputs)] = "chrf++"
    second_quality: Annotated[str, AfterValidator(_scores_outputs)] = "rouge_l"


class SmallestEffect(Section):
    quality: PositiveFloat = 1.0
    second_quality: PositiveFloat = 0.01
    non_translation: PositiveFloat = 5.0
    summarization: PositiveFloat = 0.03
    ner: PositiveFloat = 0.05


@dataclass(frozen=True)
class Defaults:
    data: Data
    prompts: Prompts
    metrics: Metrics
    smallest_effect: SmallestEffect
    holds_rows_out: bool
    """Whether features may be matched or sites scanned, which takes discovery rows."""


class Task(ABC):
    """One setting. It reads no data until its examples are asked for."""

    templates: Sequence[str] = ("{text}",)
    downloads: Sequence[HubFiles] = ()
    counterfactuals: Sequence[str] = ()
    """Their names."""
    function_file: str | None = None
    """If its metric is a user's function."""
    is_recorded = False
    """Whether its results come from a file, and no model is run."""

    def __init__(
        self,
        name: str,
        metrics: Metric | Mapping[Measure, Metric],
        expect: Literal["greater", "less"] | None = None,
    ) -> None:
        """`expect` is what amplifying should do. Without it, the task looks for side effects."""
        self.name, self.expect = name, expect
        self.key, self.model = name, ""
        """Its name in the study file and, in a study of several models, its model's."""
        self.metrics: Mapping[Measure, Metric] = (
            {"task_score": metrics, "quality": metrics} if isinstance(metrics, Metric) else metrics
        )
        if lacking := [each.name for each in self.metrics.values() if not each.smallest_effect]:
            raise CausalcheckError(
                f"'tasks.{name}' is wrong: give smallest_effect, the least change in {lacking[0]} "
                "that matters"
            )

    @abstractmethod
    def read(self) -> Splits: ...

    @cached_property
    def splits(self) -> Splits:
        return self.read()

    @property
    def reads(self) -> ModelResult:
        return next(iter(self.metrics.values())).reads

    @property
    def generates(self) -> bool:
        """False where given answers are scored."""
        return self.reads == "output"

    @property
    def is_downloaded(self) -> bool:
        return all(download.is_downloaded() for download in self.downloads)

    def metric(self, measure: Measure) -> Metric:
        if measure not in self.metrics:
            remedy = suggest(measure, self.metrics)
            raise CausalcheckError(f"Unknown measure '{measure}' for {self.name}. {remedy}")
        return self.metrics[measure]

    def evaluation(self, limit: int | None = None, template: int | None = None) -> list[Example]:
        return self.splits[1][:limit]

    def discovery(self) -> list[Example]:
        """The examples on which anything may be chosen."""
        if not self.splits[0]:
            raise CausalcheckError(
                "Features are matched and sites are scanned on discovery rows, and the task has "
                f"none. Set tasks.{self.key}.discovery_rows."
            )
        return self.splits[0]

    def typical(self) -> list[Example]:
        """Its discovery rows or, if it has none, its own prompts without their references."""
        return self.splits[0] or [replace(example, reference="") for example in self.splits[1]]

    def check_held_out(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Refuses examples that `discovery` holds too, where the two come from different data."""

    def expected_prompts(self, limit: int | None, template: int | None) -> int | None:
        """From the study's limits, for data that is not downloaded yet."""
        return limit

    def data_hashes(self) -> dict[str, str]:
        return {self.name: digest([example.content for example in self.splits[1]])}


class TaskSection(Section, ABC):
    """The keys of [tasks.NAME], for one kind of task."""

    kind: str

    @abstractmethod
    def tasks(self, name: str, defaults: Defaults) -> Sequence[Task]: ...
