"""Carrying out a plan: first find whatever would stop it, then run what the store lacks."""

from collections.abc import Callable, Sequence

from causalcheck.engine.hub import Download
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.plan import FEATURE, MATCHED, OWN_CONTROLS, RANDOM, Plan
from causalcheck.engine.run.preflight import fetch_all

RECHECKED = 16


def downloads(experiment: Experiment, plan: Plan) -> list[Download]:
    study, named = experiment.study, experiment.study.feature
    needed: list[Download] = [
        ModelDownload(study.model.name, study.model.revision)
    ] * study.runs_a_model
    for step in plan.steps:
        task = experiment.tasks[step.sample.setting]
        needed += task.downloads
        needed += (d for m in step.measures for d in task.metric(m).downloads(experiment.resources))
    if named and FEATURE in plan.needs:
        if named.source:
            needed.append(named.source)
        elif study.dictionaries and (named.is_in_dictionaries or MATCHED in plan.needs):
            assert named.layer is not None
            needed.append(study.dictionaries.source(named.layer))
    needed += (download for paper in experiment.papers for download in paper.downloads(plan))
    return list(dict.fromkeys(needed))


def prepare(experiment: Experiment, plan: Plan) -> None:
    """Gets the files and the features. What is missing is found before anything is generated."""
    parts = experiment.parts(plan)
    needed = [download for part in parts for download in downloads(*part)]
    fetch_all(needed, experiment.resources.show_progress)
    _by_model(_prepare, parts)


def carry_out(experiment: Experiment, plan: Plan) -> None:
    if experiment.study.runs_a_model:
        _by_model(_carry_out, experiment.parts(plan))


def _by_model(
    action: Callable[[Experiment, Plan], None], parts: Sequence[tuple[Experiment, Plan]]
) -> None:
    """One model is in memory at a time."""
    for experiment, plan in parts:
        action(experiment, plan)
        if len(parts) > 1:
            experiment.executor.release()


def _prepare(experiment: Experiment, plan: Plan) -> None:
    for step in plan.steps:
        task, examples = experiment.tasks[step.sample.setting], experiment.examples(step.sample)
        if experiment.study.runs_a_model:
            experiment.study_feature.check_unseen(task, examples)
        for measure in step.measures:
            experiment.metric(measure, task.name)
        if step.groups - {RANDOM, *OWN_CONTROLS}:
            task.check_held_out(examples)
    needs_feature = experiment.needs_feature(plan) and experiment.published
    if needs_feature and not experiment.study_feature.is_stored():
        check_lengths(experiment, plan)
    for paper in experiment.papers:
        paper.prepare(plan)
    if needs_feature:
        _ = experiment.feature


def check_lengths(experiment: Experiment, plan: Plan) -> None:
    """Finding features is slow, so a prompt that is too long is looked for first."""
    study, tokenizer = experiment.study, experiment.executor.model.tokenizer
    for sample in {step.sample: None for step in plan.steps}:
        room = study.decoding.max_new_tokens if experiment.tasks[sample.setting].generates else 1
        tokenizer.encode(experiment.prompts(sample), study.prompts.form, room)


def _carry_out(experiment: Experiment, plan: Plan) -> None:
    executor, others = experiment.executor, experiment.study.other_tasks
    wanted = [(step.sample, arms) for step in plan.steps for arms in step.arms(experiment)]
    before = executor.generated_tokens
    # Articles are far longer than sentences, and the longest prompt sets the width of a batch.
    experiment.run([each for each in wanted if each[0].setting not in others])
    experiment.run([each for each in wanted if each[0].setting in others], "Other tasks")
    count = experiment.study.model.recheck
    if count is None:
        is_new = executor.generated_tokens > before
        count = RECHECKED if is_new and executor.hardware.may_vary_with_the_batch else 0
    if count:
        executor.recheck(experiment.all_requests(wanted), count)
