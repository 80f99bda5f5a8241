"""The keys by which a task names its metric."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, model_validator

from causalcheck.engine.metrics.classifier import classifier_metric
from causalcheck.engine.metrics.function import function_metric
from causalcheck.engine.metrics.judge import judge_metric
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.table import metric_named
from causalcheck.engine.sections import FolderOrHub, Names, Place, Section
from causalcheck.engine.stats.allowance import checked_bounds
from causalcheck.engine.stats.effect import Bounds
from causalcheck.engine.tasks.task import TaskSection


def _range(value: object) -> object:
    ends = value.split(",") if isinstance(value, str) else value
    if not (
        isinstance(ends, list | tuple)
        and all(isinstance(e, str | float | int | None) for e in ends)
    ):
        raise ValueError("give the lowest and the highest score, as in [0, 1] or [0, inf]")
    return checked_bounds(ends)


class ClassifierKeys(Section):
    model: FolderOrHub
    label: str


class JudgeKeys(Section):
    model: FolderOrHub
    question: str
    answers: tuple[str, str] = "Yes", "No"


class ScoredSection(TaskSection):
    metric: Annotated[str, Place.FUNCTION] | None = None
    classifier: ClassifierKeys | None = None
    judge: JudgeKeys | None = None
    expect: Literal["greater", "less"] | None = None
    smallest_effect: PositiveFloat | None = None
    unit: str | None = None
    bounds: Annotated[Bounds, BeforeValidator(_range)] | None = None
    batch: bool = False
    depends_on: Names[Path] | None = None
    """These four are for a function."""

    @property
    def function_file(self) -> str | None:
        return self.metric.rpartition(":")[0] if self.metric and ":" in self.metric else None

    @property
    def scoring(self) -> Metric:
        if self.classifier:
            metric = classifier_metric(self.classifier.model, self.classifier.label)
        elif self.judge:
            metric = judge_metric(self.judge.model, self.judge.question, self.judge.answers)
        elif self.metric and self.function_file:
            metric = function_metric(
                self.metric, self.unit, self.bounds, self.batch, self.depends_on
            )
        else:
            metric = metric_named(self.metric) if self.metric else self.default_metric()
        return replace(metric, smallest_effect=self.smallest_effect or metric.smallest_effect)

    def default_metric(self) -> Metric:
        return metric_named("probability")

    @model_validator(mode="after")
    def _has_one_metric(self) -> Self:
        if sum(map(bool, (self.metric, self.classifier, self.judge))) > 1:
            raise ValueError("give only one of `metric`, `classifier` and `judge`")
        metric = self.scoring
        if (self.batch or self.depends_on) and not self.function_file:
            raise ValueError(
                "`batch` and `depends_on` apply only if the metric is your own function"
            )
        if (self.unit or self.bounds) and not (self.function_file or metric.name == "score"):
            raise ValueError(
                f"`unit` and `bounds` apply only to your own function. {metric.name} has its own"
            )
        return self
