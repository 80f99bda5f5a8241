"""Carrying out a plan: first find whatever would stop it, then generate and score."""

from causalcheck.engine.lab.downloads import downloads
from causalcheck.engine.lab.lab import Lab
from causalcheck.engine.lab.plan import Plan
from causalcheck.engine.lab.runner import Request
from causalcheck.engine.metrics.comet.metric import Comet


def prepare(lab: Lab, plan: Plan) -> None:
    """Gets the files and the features. What is missing is found before anything is generated."""
    study = lab.study
    needed = downloads(study, plan, lab.store.folder)
    for download in sorted(needed, key=lambda each: not each.is_downloaded()):
        download.fetch()  # those on disk first, so that a wrong folder costs no download
    for step in plan.steps:
        lab.examples(step.sample)
        for measure in step.measures:
            lab.metric(measure, step.sample.setting)
        if study.feature is None or step.groups - {"random_directions"}:
            lab.check_held_out(step.sample)
    if plan.needs_entities:
        lab.entities.check()
    if plan.needs_feature:
        _find_features(lab, plan)


def _find_features(lab: Lab, plan: Plan) -> None:
    study, _ = lab.study, lab.published
    undiscovered = plan.needs_discovery and not lab.discoverer.is_stored()
    if undiscovered or not lab.feature_source.is_stored():
        # Finding features is slow, so find a prompt that is too long first.
        prompts = list({prompt: None for step in plan.steps for prompt in lab.prompts(step.sample)})
        lab.runner.model.tokenizer.encode(
            prompts, study.prompts.chat, study.decoding.max_new_tokens
        )
    lab.feature_source.get()
    if plan.needs_discovery:
        lab.discoverer.get()


def carry_out(lab: Lab, plan: Plan) -> None:
    wanted, tasks = requests(lab, plan), lab.study.task_settings
    # Articles are far longer than sentences, and the longest prompt sets the width of a batch.
    lab.runner.generate([request for request in wanted if request[0] not in tasks])
    lab.runner.generate([request for request in wanted if request[0] in tasks], "Other tasks")
    for setting in plan.settings:
        _score_with_comet(lab, plan.on(setting))


def requests(lab: Lab, plan: Plan) -> list[Request]:
    return [
        (step.sample.setting, arm, lab.prompts(step.sample))
        for step in plan.steps
        for arm in step.arms(lab)
    ]


def _score_with_comet(lab: Lab, plan: Plan) -> None:
    """All of a setting's arms in one go, since a model wants large batches."""
    [setting] = plan.settings
    comet, rows = None, set()
    for step in plan.steps:
        metrics = (lab.metric(measure, setting) for measure in step.measures)
        for comet in (metric for metric in metrics if isinstance(metric, Comet)):
            for request in requests(lab, Plan([step])):
                outputs = zip(lab.runner.stored(request), lab.examples(step.sample), strict=True)
                rows |= {comet.inputs(output.text, example) for output, example in outputs}
    if comet:
        with lab.store.exclusive([f"comet-{setting}"]):
            lab.scorer.statistics(comet, sorted(rows))
