"""What can be told of a run before it starts: what is on disk, what is stored, and text lengths."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.run import cost
from causalcheck.engine.run.cost import Effort
from causalcheck.engine.run.plan import Plan, Sample
from causalcheck.engine.run.receipts import Receipts
from causalcheck.engine.sizes import FP32, Dimensions

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

MEASURED_TEXTS = 32


@dataclass(frozen=True)
class Outlook:
    experiment: Experiment
    plan: Plan
    pending: Plan
    """That of the claims which have not run to their end on this store yet."""
    model: Dimensions

    @cached_property
    def has_model(self) -> bool:
        keys = self.experiment.study.model
        return ModelDownload(keys.name, keys.revision).is_downloaded()

    @cached_property
    def can_look_up(self) -> bool:
        """The store's keys are hashes of the model's files and of the prompts."""
        experiment = self.experiment
        return self.has_model and (
            not experiment.needs_feature(self.plan)
            or experiment.tasks[experiment.study.claimed[0]].is_downloaded
        )

    @cached_property
    def has_feature(self) -> bool:
        experiment = self.experiment
        needs_it = experiment.needs_feature(self.plan) and self.can_look_up
        return needs_it and experiment.study_feature.is_stored()

    def has_met(self, needs: Iterable[str]) -> bool:
        """Whether a claim with any of these has run, so that what it trained is stored."""
        receipts = Receipts(self.experiment)
        return any(receipts.has(need, self.plan) for need in needs)

    def tokens(self, texts: Sequence[str]) -> float:
        """Their mean length."""
        some = list(filter(None, texts[:: max(1, len(texts) // MEASURED_TEXTS)])) or ["."]
        if not self.has_model:
            return cost.guessed_tokens(some)
        return fmean(map(len, self.experiment.executor.tokenizer.encode(some, False)))

    def prompt_tokens(self, sample: Sample) -> float:
        if not self.experiment.tasks[sample.setting].is_downloaded:
            return cost.UNSEEN_PROMPT_TOKENS
        return self.tokens(self.experiment.prompts(sample))

    def running(
        self, sample: Sample, results: float, *, is_edited: bool = True, whole: bool | None = None
    ) -> Effort:
        """That many results. The arms share each prompt, unless their edits reach the `whole`."""
        study, task = self.experiment.study, self.experiment.tasks[sample.setting]
        if whole is None:
            whole = is_edited and study.edits.at == "all_positions"
        prompt = self.prompt_tokens(sample)
        if task.generates:
            outputs = cost.generating(results, study.decoding.max_new_tokens, is_edited)
            again = results * (cost.UNSHARED * whole if is_edited else 1)
            return outputs + cost.reading(again, prompt) + self._judging(sample, outputs)
        answer = 1.0
        if task.is_downloaded and task.reads != "divergence":
            examples = self.experiment.examples(sample)[:MEASURED_TEXTS]
            answer = self.tokens([a for e in examples for a in e.answers(study.prompts.form)])
        tokens = answer + (prompt - 1) * (whole or not is_edited)
        # The difference of two logits needs only their two rows of the output layer.
        predictions = answer - 1 if task.reads == "difference" else answer
        return cost.scoring(results, tokens, predictions, is_edited)

    def sweeping(self, sample: Sample, arms: int, whole: bool | None = None) -> Effort:
        """The baseline and that many edited arms, on each of the sample's rows."""
        rows = len(self.experiment.examples(sample))
        edited = self.running(sample, rows * arms, whole=whole)
        return self.running(sample, rows, is_edited=False) + edited

    def _judging(self, sample: Sample, outputs: Effort) -> Effort:
        """By a network such as COMET, whose size in fp32 gives its number of weights."""
        task, resources = self.experiment.tasks[sample.setting], self.experiment.resources
        metric = task.metrics.get("quality") or task.metric("task_score")
        sizes = filter(None, (each.size() for each in metric.downloads(resources)))
        return Effort(fp32_operations=2 * sum(s.bytes for s in sizes) / FP32 * outputs.generated)
