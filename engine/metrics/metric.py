"""What a metric is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from causalcheck.engine.data.answers import accepted
from causalcheck.engine.data.example import Example
from causalcheck.engine.hub import Download
from causalcheck.engine.sections import FolderOrHub, Names, Section, Share
from causalcheck.engine.stats.bootstrap import Statistic, mean
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.store import Store

Inputs = tuple[str, ...]
"""The texts that one row's score depends on. The reference, if there is one, comes last."""
ModelResult = Literal["output", "answers", "difference", "divergence"]
"""What a metric needs from the model. The last two are numbers, which are its score."""


class MetricModels(Section):
    """The keys of [metrics] that say what scores outputs."""

    comet: FolderOrHub = "Unbabel/wmt22-comet-da"
    comet_environment: Path | None = None
    language_id: Literal["lingua", "fasttext"] = "lingua"
    fasttext: Path | None = None
    confidence: Share = 0.5
    languages: Names[str] = ["en", "zh", "ja", "ar", "ru", "vi", "fr", "de", "es"]


@dataclass(frozen=True)
class Resources:
    """What a metric may use to load its model."""

    models: MetricModels
    store: Store
    device: str
    show_progress: bool


@dataclass(frozen=True)
class Likelihood:
    """Of a given answer."""

    log_probability: float
    tokens: int
    fired: int


class Scorer(Protocol):
    """A metric's model, once it is loaded."""

    signature: str

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]: ...


def output_and_reference(output: str, example: Example) -> Inputs:
    return output, example.reference


@dataclass(frozen=True)
class Metric:
    name: str
    unit: Unit
    smallest_effect: float | None = None
    """The least change that matters, unless a study gives another."""
    signature: str = ""
    """Everything besides the inputs that decides a score."""
    statistics: Callable[[list[Inputs]], list[list[float]]] | None = None
    """Each row's sufficient statistics. For a mean, they are its score and 1."""
    score: Statistic = mean
    inputs: Callable[[str, Example], Inputs] = output_and_reference
    load: Callable[[Resources], Scorer] | None = None
    """For a metric that needs a model, which then gives the signature and the statistics."""
    downloads: Callable[[Resources], Sequence[Download]] = lambda _: ()
    reads: ModelResult = "output"
    of_answers: Callable[[Mapping[str, Likelihood]], float] | None = None
    """For one that reads answers: a row's score, from the likelihood of each."""
    choices: range | None = None
    """For one that sets a right answer against wrong ones, how many answers it takes."""
    is_stored: bool = False
    """Only if the signature covers all of its code, or a change could replay old scores."""

    @property
    def gives_shares(self) -> bool:
        """A difference of two answers is zero by chance, so a share of it means something."""
        return self.choices == range(2, 3)

    @property
    def needs_only_the_report(self) -> bool:
        """Whether an output can be scored again with no model and none of the study's data."""
        return self.statistics is not None and self.inputs is output_and_reference

    def best_statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """Each row's, against the accepted answer that gives it the highest score."""
        assert self.statistics is not None
        choices = [[(*row[:-1], answer) for answer in accepted(row[-1])] for row in inputs]
        scored = iter(self.statistics([row for each in choices for row in each]))
        by_row = [[next(scored) for _ in each] for each in choices]
        return [
            rows[0] if len(rows) == 1 else rows[int(self.score(np.array(rows, float)).argmax())]
            for rows in by_row
        ]


def one_line(text: str) -> str:
    return " ".join(text.split())
