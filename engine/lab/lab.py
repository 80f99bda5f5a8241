"""One study, ready to be measured. Nothing heavy happens until it is needed."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.edits import Arm
from causalcheck.engine.metrics.chrf import ChrF
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.non_translation import NonTranslation
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.store import Store
from causalcheck.engine.study.examples import Example, examples
from causalcheck.engine.study.schema import Setting, Study

if TYPE_CHECKING:
    from causalcheck.engine.data.corpus import Corpus
    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.lab.choice import Choice
    from causalcheck.engine.lab.feature import FeatureSource
    from causalcheck.engine.lab.runner import Request, Runner
    from causalcheck.engine.model.model import Generation

Condition = Callable[["Lab"], Arm]
"""Makes an arm from a study's feature and doses. The function's name labels its effects."""
Plan = Mapping[str, Sequence[Condition]]
"""By setting, the conditions to compare with the baseline."""
Measure = Literal["quality", "non_translation"]


class Lab:
    def __init__(
        self,
        study: Study,
        cache: str | Path | None = None,
        *,
        show_progress: bool = False,
        download: bool = True,
    ) -> None:
        self.study = study
        self.store = Store(None if cache is None else Path(cache).expanduser())
        self._show_progress, self._download = show_progress, download

    @cached_property
    def corpus(self) -> Corpus:
        return read_parallel(self.study.data.path)

    @cached_property
    def runner(self) -> Runner:
        from causalcheck.engine.lab.runner import Runner  # torch takes over a second to import

        folder = find_checkpoint(self.study.model.name, self.study.model.revision, self._download)
        return Runner(self.study, self.store, folder, self._show_progress)

    @cached_property
    def feature_source(self) -> FeatureSource:
        from causalcheck.engine.lab.feature import FeatureSource

        return FeatureSource(self.runner)

    @cached_property
    def chosen(self) -> tuple[Direction, Choice]:
        return self.feature_source.get()

    @property
    def feature(self) -> Direction:
        """The feature that the study names, or that its rule picks."""
        return self.chosen[0]

    def examples(self, setting: str) -> list[Example]:
        """The evaluation split's."""
        if setting not in self.study.settings:
            remedy = suggest(setting, self.study.settings)
            raise CausalcheckError(f"The study has no setting '{setting}'. {remedy}")
        return examples(self.study, self.corpus, self._evaluation_rows, setting)

    def prompts(self, setting: str) -> list[str]:
        return [example.prompt for example in self.examples(setting)]

    def metric(self, measure: Measure, setting: str) -> Metric:
        if measure == "quality":
            return ChrF()
        if measure == "non_translation":
            return NonTranslation([*self.study.metrics.languages, *Setting.parse(setting)])
        raise CausalcheckError(
            f"Unknown measure '{measure}'. {suggest(measure, get_args(Measure))}"
        )

    def requests(self, plan: Plan) -> list[Request]:
        return [
            (arm, self.prompts(setting))
            for setting, conditions in plan.items()
            for arm in (None, *(condition(self) for condition in conditions))
        ]

    def run(self, plan: Plan) -> None:
        """Generates whatever the plan needs and the store lacks."""
        prompts = [prompt for setting in plan for prompt in self._held_out_prompts(setting)]
        if self.study.feature is None and not self.feature_source.is_stored():
            # Picking a feature is slow, so find a prompt that is too long first.
            new_tokens = self.study.decoding.max_new_tokens
            self.runner.model.tokenizer.encode(prompts, self.study.prompts.chat, new_tokens)
        self.runner.generate(self.requests(plan))

    def outputs(self, setting: str, arm: Arm) -> list[Generation]:
        return self.runner.outputs(arm, self._held_out_prompts(setting))

    def statistics(self, setting: str, outputs: Sequence[Generation], metric: Metric) -> Array:
        """[rows, sufficient statistics]. Each distinct text is scored once, ever."""
        inputs = [
            metric.inputs(output.text, example)
            for output, example in zip(outputs, self.examples(setting), strict=True)
        ]
        common = digest("score", metric.name, metric.signature, source_digest("metrics/*.py"))
        keys = [digest(common, row) for row in inputs]
        stored = self.store.get(keys)
        if missing := {k: row for k, row in zip(keys, inputs, strict=True) if k not in stored}:
            scored = zip(missing, metric.statistics(list(missing.values())), strict=True)
            new = {key: json.dumps(row).encode() for key, row in scored}
            self.store.put(new)
            stored |= new
        return np.array([json.loads(stored[key]) for key in keys], float)

    def _held_out_prompts(self, setting: str) -> list[str]:
        planned = self.examples(setting)
        if leaked := [e.id for e in planned if (e.id, e.source) in self.feature_source.seen]:
            raise CausalcheckError(
                f"Row {leaked[0]} would both pick the feature and evaluate it. "
                "Raise data.discovery_rows to selection.discovery_rows."
            )
        return [example.prompt for example in planned]

    @cached_property
    def _evaluation_rows(self) -> list[int]:
        data = self.study.data
        return split(self.corpus, data.discovery_rows, data.seed)[1][: data.limit]
