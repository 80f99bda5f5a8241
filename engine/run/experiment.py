"""One study, ready to be measured. Nothing heavy happens until it is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from causalcheck.engine.data.example import Example, with_samples
from causalcheck.engine.metrics.metric import Metric, ModelResult, Resources
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.run.paper import Paper
from causalcheck.engine.run.plan import FEATURE, Arms, OwnArms, Plan, Sample
from causalcheck.engine.run.scoring import Scores
from causalcheck.engine.store import Store
from causalcheck.engine.study.published import PublishedEffects
from causalcheck.engine.study.schema import CoreStudy
from causalcheck.engine.tasks.task import Measure, Task

if TYPE_CHECKING:
    from causalcheck.engine.features.choice import Choice
    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.model.model import Generation
    from causalcheck.engine.run.dictionaries import Dictionaries
    from causalcheck.engine.run.executor import Executor
    from causalcheck.engine.run.feature import StudyFeature
    from causalcheck.engine.run.groups import Groups
    from causalcheck.engine.run.measure import Measurer
    from causalcheck.engine.run.requests import Request, Verb


def examples_of(study: CoreStudy, task: Task, sample: Sample) -> list[Example]:
    found = (
        task.discovery() if sample.is_discovery else task.evaluation(sample.limit, sample.template)
    )
    samples = study.decoding.samples if task.generates and not task.is_recorded else 1
    return with_samples((replace(example, setting=task.name) for example in found), samples)


class Experiment:
    paper_types: Sequence[type[Paper[Any]]] = ()

    def __init__(
        self,
        study: CoreStudy,
        cache: str | Path | None = None,
        *,
        show_progress: bool = False,
        download: bool = True,
    ) -> None:
        self.study, self.tasks, self._download = study, study.build_tasks(), download
        self.store = Store(None if cache is None else Path(cache).expanduser())
        self.resources = Resources(study.metrics, self.store, study.model.device, show_progress)
        self.scores = Scores(self.resources)
        self.papers = [paper(self) for paper in self.paper_types]
        self._examples: dict[Sample, list[Example]] = {}
        self._parts: dict[str, Self] = {}
        self._unseen: set[Sample] = set()

    def on(self, setting: str) -> Self:
        """In a study of several models, the part that runs on that setting's model."""
        if len(self.study.models) < 2:
            return self
        if (model := self.tasks[setting].model) not in self._parts:
            options = {"show_progress": self.resources.show_progress, "download": self._download}
            part = type(self)(self.study.for_model(model), self.store.folder, **options)
            self._parts[model] = part
        return self._parts[model]

    def parts(self, plan: Plan) -> list[tuple[Self, Plan]]:
        """The plan, by model."""
        parts: dict[Self, list[str]] = {}
        for setting in plan.settings:
            parts.setdefault(self.on(setting), []).append(setting)
        return [(part, plan.on(*settings)) for part, settings in parts.items()] or [(self, plan)]

    def paper[P: Paper[Any]](self, kind: type[P]) -> P:
        return next(paper for paper in self.papers if isinstance(paper, kind))

    def examples(self, sample: str | Sample) -> list[Example]:
        """The evaluation split's."""
        if (sample := Sample.of(sample)) not in self._examples:
            self._examples[sample] = examples_of(self.study, self.tasks[sample.setting], sample)
        return list(self._examples[sample])

    def prompts(self, sample: str | Sample) -> list[str]:
        return [example.prompt for example in self.examples(sample)]

    def needs_feature(self, plan: Plan) -> bool:
        return FEATURE in plan.needs and self.study.has_feature

    def metric(self, measure: Measure, setting: str) -> Metric:
        return self.scores.loaded(self.tasks[setting].metric(measure))

    def requests(self, sample: Sample, arms: Arms) -> list[Request]:
        examples = self.examples(sample)
        if sample not in self._unseen and not sample.is_discovery:
            self.study_feature.check_unseen(self.tasks[sample.setting], examples)
            self._unseen.add(sample)
        return self.requests_for(sample.setting, examples, arms)

    def requests_for(self, setting: str, examples: Sequence[Example], arms: Arms) -> list[Request]:
        """One for each example or, where answers are scored, for each of its answers."""
        from causalcheck.engine.run.requests import Request

        verb = self.verb_of(setting)
        if not isinstance(arms, OwnArms):
            return [
                Request(verb, arms, given) for e in examples for given in verb.given(e, e.prompt)
            ]
        return [
            Request(verb, arm, given)
            for example, arm in zip(examples, map(arms.of, examples), strict=True)
            for given in verb.given(
                example, (example.counterfactuals[arms.on] if arms.on else example).prompt
            )
        ]

    def verb_of(self, setting: str) -> Verb[Any, Any]:
        return self.verbs[self.tasks[setting].reads]

    def run(self, wanted: Sequence[tuple[Sample, Arms]], label: str = "") -> None:
        """Runs together whatever the store lacks of these."""
        self.executor.run(self.all_requests(wanted), (each.setting for each, _ in wanted), label)

    def all_requests(self, wanted: Sequence[tuple[Sample, Arms]]) -> Iterator[Request]:
        return (request for sample, arms in wanted for request in self.requests(sample, arms))

    def outputs(self, sample: str | Sample, arm: Arms) -> list[Generation]:
        lab = self.on((sample := Sample.of(sample)).setting)
        return lab.executor.results(lab.requests(sample, arm), sample.setting)

    @property
    def executors(self) -> list[Executor]:
        """Those that have been made so far."""
        parts: list[Experiment] = [self, *self._parts.values()]
        return [part.executor for part in parts if "executor" in vars(part)]

    @cached_property
    def chosen(self) -> tuple[Direction, Choice]:
        return self.study_feature.get()

    @property
    def feature(self) -> Direction:
        """The feature that the study names, or that its rule picks."""
        return self.chosen[0]

    @property
    def picked_from(self) -> int:
        """Of how many candidates the feature is the best."""
        return max(1, len(self.chosen[1].candidates)) if self.study.has_feature else 1

    @cached_property
    def published(self) -> PublishedEffects:
        return PublishedEffects(self.study.published.effects if self.study.published else None)

    # The modules of the rest import torch, which takes over a second.

    @cached_property
    def executor(self) -> Executor:
        from causalcheck.engine.run.executor import Executor

        keys = self.study.model
        folder = find_checkpoint(keys.name, keys.revision, self._download)
        return Executor(keys, self.store, folder, self.resources.show_progress)

    @cached_property
    def verbs(self) -> dict[ModelResult, Verb[Any, Any]]:
        from causalcheck.engine.run.contrasts import Difference, Divergence
        from causalcheck.engine.run.requests import Generate, Score

        chat = self.study.prompts.form
        return {
            "output": Generate(self.study.decoding, chat),
            "answers": Score(chat),
            "difference": Difference(chat),
            "divergence": Divergence(chat),
        }

    @cached_property
    def measurer(self) -> Measurer:
        from causalcheck.engine.run.measure import Measurer

        return Measurer(self)

    @cached_property
    def dictionaries(self) -> Dictionaries:
        from causalcheck.engine.run.dictionaries import Dictionaries

        return Dictionaries(self.study, self.store, self.papers)

    @cached_property
    def study_feature(self) -> StudyFeature:
        from causalcheck.engine.run.feature import StudyFeature

        return StudyFeature(self)

    @cached_property
    def groups(self) -> Groups:
        from causalcheck.engine.run.groups import Groups

        return Groups(self)
