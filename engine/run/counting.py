"""The results that a plan's steps ask for, less those that are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from causalcheck.engine.run.cost import Effort
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.run.plan import Arms, Condition, Each, Sample, Step


@dataclass
class SettingCount:
    setting: str
    prompts: int | None = None
    """None for data that is not downloaded, where the study sets no limit."""
    stored: int = 0
    missing: int = 0
    effort: Effort = field(default_factory=Effort)


def count_results(outlook: Outlook) -> list[SettingCount]:
    study, counter = outlook.experiment.study, _Counter(outlook)
    conditions: dict[Sample, dict[str, Condition | Each]] = {}
    for step in outlook.plan.steps:
        conditions.setdefault(step.sample, {}).update({c.name: c for c in step.conditions})
    order = [*study.claimed, *study.other_tasks]
    counts = {name: SettingCount(name) for name in sorted(outlook.plan.settings, key=order.index)}
    for sample, named in conditions.items():
        count, prompts = counts[sample.setting], _prompts(outlook, sample)
        count.prompts = max(filter(None, (count.prompts, prompts)), default=None)
        for each in (None, *named.values()):
            stored, missing = counter.stored_and_missing(sample, each, prompts or 0)
            count.stored, count.missing = count.stored + stored, count.missing + missing
            edit = Condition.of(each.condition) if isinstance(each, Each) else each
            whole = edit.edits_the_prompt if edit else None
            count.effort += outlook.running(sample, missing, is_edited=bool(each), whole=whole)
    return list(counts.values())


def _prompts(outlook: Outlook, sample: Sample) -> int | None:
    if (task := outlook.experiment.tasks[sample.setting]).is_downloaded:
        return len(outlook.experiment.examples(sample))
    return task.expected_prompts(sample.limit, sample.template)


class _Counter:
    """Claims often ask for the same result, and it is run once."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._experiment, self._seen = outlook, outlook.experiment, set[str]()

    def stored_and_missing(
        self, sample: Sample, condition: Condition | Each | None, prompts: int
    ) -> tuple[int, int]:
        """A group of features that is not found yet has its expected size."""
        experiment = self._experiment
        if (arms := self._arms(sample, condition)) is not None:
            requests = experiment.all_requests([(sample, arm) for arm in arms])
            keys = set(experiment.executor.keys(requests)) - self._seen
            self._seen |= keys
            missing = len(experiment.store.lacking(keys))
            return len(keys) - missing, missing
        results = prompts
        if isinstance(condition, Each):
            results *= experiment.groups[condition.group].expected_size(sample.setting)
        is_pending = condition is None or any(
            step.sample == sample and condition.name in (each.name for each in step.conditions)
            for step in self._outlook.pending.steps
        )
        return (0, results) if is_pending else (results, 0)

    def _arms(self, sample: Sample, condition: Condition | Each | None) -> Sequence[Arms] | None:
        """If they are known without running the model."""
        outlook, experiment = self._outlook, self._experiment
        if not (outlook.can_look_up and experiment.tasks[sample.setting].is_downloaded):
            return None
        if condition is None:
            return [None]
        is_known = (outlook.has_feature or not experiment.study.has_feature) and all(
            experiment.groups[name].is_stored(sample.setting) for name in condition.needs
        )
        return Step(sample, [condition]).arms(experiment)[1:] if is_known else None
