"""What a plan would cost, found without running or downloading anything."""

from tabulate import tabulate

from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.plan import Condition, Each, Plan, Sample, Step
from causalcheck.engine.run.work import downloads
from causalcheck.engine.study.sections import Feature

HEADERS = "setting", "conditions", "arms", "prompts", "stored", "to generate", "tokens, at most"


def preview(experiment: Experiment, plan: Plan) -> str:
    if not experiment.study.runs_a_model:
        absent = (each.label for each in downloads(experiment, plan) if not each.is_downloaded())
        return (
            f"No model is run: the results are read. To download: {', '.join(absent) or 'nothing'}."
        )
    return "\n\n".join(_of_one_model(*part) for part in experiment.parts(plan))


def _of_one_model(experiment: Experiment, plan: Plan) -> str:
    study, needed = experiment.study, downloads(experiment, plan)
    absent = [download for download in needed if not download.is_downloaded()]
    has_model = is_on_disk = needed[0] not in absent
    if needs_feature := experiment.needs_feature(plan):
        has_model &= experiment.tasks[study.claimed[0]].is_downloaded
    has_feature = needs_feature and has_model and experiment.study_feature.is_stored()

    conditions: dict[Sample, dict[str, Condition | Each]] = {}
    for step in plan.steps:
        conditions.setdefault(step.sample, {}).update({c.name: c for c in step.conditions})
    order = [*study.claimed, *study.other_tasks]
    rows = [
        _row(experiment, Step(sample, [*conditions[sample].values()]), has_model, has_feature)
        for sample in sorted(conditions, key=lambda sample: order.index(sample.setting))
    ]

    model = "on disk" if is_on_disk else "must be downloaded"
    if has_model:
        model += (
            f"; {experiment.executor.hardware.dtype_name} on {experiment.executor.hardware.kind}"
        )
    facts = {"Model": f"{study.model.name} ({model})"}
    if needs_feature and study.feature:
        facts["Feature"] = _feature_work(study.feature)
    for paper in experiment.papers:
        facts |= paper.preview(plan, has_model)
    if has_feature:
        facts["Feature"] = f"{experiment.feature.name} (stored)"
    facts["Store"] = str(experiment.store.folder)
    lines = [*(f"{heading + ':':<11}{fact}" for heading, fact in facts.items()), ""]
    if rows:
        tokens = sum(row[-1] for row in rows if isinstance(row[-1], int))
        total = f"At most {tokens:,} tokens. A group that is not found yet has its expected size."
        lines += [tabulate(rows, HEADERS, maxcolwidths=[None, 48]), "", total]
    lines += ["To download:" if absent else "Nothing to download."]
    return "\n".join(lines + [f"  {download.label}" for download in absent])


def _row(experiment: Experiment, step: Step, has_model: bool, has_feature: bool) -> list[str | int]:
    sample, groups, task = step.sample, experiment.groups, experiment.tasks[step.sample.setting]
    label = [str(sample), ", ".join(["baseline", *(each.name for each in step.conditions)])]
    arms = 1 + sum(
        groups[each.group].expected_size(task.name) if isinstance(each, Each) else 1
        for each in step.conditions
    )
    stored = 0
    if not task.is_downloaded:
        if (prompts := task.expected_prompts(sample.limit, sample.template)) is None:
            return [*label, arms, *"????"]
    elif not has_model:
        prompts = len(set(experiment.prompts(sample)))
    else:
        is_known = has_feature or not experiment.study.has_feature
        is_known = is_known and all(groups[name].is_stored(task.name) for name in step.groups)
        known, executor = step.arms(experiment) if is_known else [None], experiment.executor
        arms = len(known) if is_known else arms
        prompts = len(set(executor.keys(experiment.requests(sample, None))))
        lacking = executor.missing(experiment.all_requests([(sample, each) for each in known]))
        stored = len(known) * prompts - len(lacking)
    missing = arms * prompts - stored
    return [
        *label,
        arms,
        prompts,
        stored,
        missing,
        missing * _longest(experiment, sample, has_model),
    ]


def _longest(experiment: Experiment, sample: Sample, has_model: bool) -> int:
    """The most tokens of one output or, where answers are scored, of one answer."""
    if experiment.tasks[sample.setting].generates:
        return experiment.study.decoding.max_new_tokens
    if experiment.tasks[sample.setting].reads != "answers":
        return 1
    chat = experiment.study.prompts.form
    pairs = [(e.prompt, answer) for e in experiment.examples(sample) for answer in e.answers(chat)]
    if not has_model:
        return max(len(answer.encode()) for _, answer in pairs)  # a token holds at least a byte
    prompts, answers = zip(*pairs, strict=True)
    encoded = experiment.executor.tokenizer.encode_continued(prompts, answers, chat, None)
    return max(len(answer) for _, answer in encoded)


def _feature_work(named: Feature) -> str:
    if named.is_in_dictionaries:
        return f"{named.index}, to be read from the SAE of layer {named.layer}"
    if named.pairs:
        return f"to be computed from {named.pairs}"
    if named.positive:
        return f"to be computed from {named.positive} and {named.negative}"
    return f"to be read from {named.vectors or named.sae or named.neuronpedia}"
