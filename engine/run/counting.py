"""The results that a plan's steps ask for, less those that are stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from causalcheck.engine.run.cost import Effort
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.run.plan import Condition, Each, Sample, Step


@dataclass(frozen=True)
class SampleCount:
    """Of one sample."""

    sample: Sample
    arms: int
    prompts: int | None
    """None for data that is not downloaded, where the study sets no limit."""
    missing: int
    effort: Effort

    @property
    def stored(self) -> int:
        return self.arms * (self.prompts or 0) - self.missing


def counts(outlook: Outlook) -> list[SampleCount]:
    study = outlook.experiment.study
    conditions: dict[Sample, dict[str, Condition | Each]] = {}
    for step in outlook.plan.steps:
        conditions.setdefault(step.sample, {}).update({c.name: c for c in step.conditions})
    order = [*study.claimed, *study.other_tasks]
    return [
        _count(outlook, sample, [*conditions[sample].values()])
        for sample in sorted(conditions, key=lambda sample: order.index(sample.setting))
    ]


def _count(outlook: Outlook, sample: Sample, conditions: Sequence[Condition | Each]) -> SampleCount:
    experiment, task = outlook.experiment, outlook.experiment.tasks[sample.setting]
    can_look_up = outlook.can_look_up and task.is_downloaded
    if can_look_up:
        requests = experiment.requests(sample, None)
        prompts: int | None = len(set(experiment.executor.keys(requests)))
    elif task.is_downloaded:
        prompts = len(experiment.prompts(sample))
    else:
        prompts = task.expected_prompts(sample.limit, sample.template)
    arms, missing = 1, len(experiment.executor.missing(requests)) if can_look_up else prompts or 0
    effort = outlook.running(sample, missing, is_edited=False)
    for each in conditions:
        count, lacking = _arms_and_missing(outlook, Step(sample, [each]), prompts or 0, can_look_up)
        whole = Condition.of(each.condition if isinstance(each, Each) else each).edits_the_prompt
        arms, missing = arms + count, missing + lacking
        effort += outlook.running(sample, lacking, whole=whole)
    return SampleCount(sample, arms, prompts, missing, effort)


def _arms_and_missing(
    outlook: Outlook, step: Step, prompts: int, can_look_up: bool
) -> tuple[int, int]:
    """Of one condition. A group of features that is not found yet has its expected size."""
    experiment, sample, [condition] = outlook.experiment, step.sample, step.conditions
    if (
        can_look_up
        and (outlook.has_feature or not experiment.study.has_feature)
        and all(experiment.groups[name].is_stored(sample.setting) for name in step.groups)
    ):
        arms = step.arms(experiment)[1:]
        wanted = experiment.all_requests([(sample, arm) for arm in arms])
        return len(arms), len(experiment.executor.missing(wanted))
    count = 1
    if isinstance(condition, Each):
        count = experiment.groups[condition.group].expected_size(sample.setting)
    is_pending = any(
        other.sample == sample and condition.name in (each.name for each in other.conditions)
        for other in outlook.pending.steps
    )
    return count, count * prompts * is_pending
