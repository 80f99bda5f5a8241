"""Carrying out a plan: first find whatever would stop it, then generate."""

from causalcheck.engine.lab.downloads import downloads
from causalcheck.engine.lab.lab import Lab
from causalcheck.engine.lab.plan import Plan
from causalcheck.engine.lab.runner import Request

RECHECKED = 16


def prepare(lab: Lab, plan: Plan) -> None:
    """Gets the files and the features. What is missing is found before anything is generated."""
    study = lab.study
    needed = downloads(study, plan, lab.store.folder)
    for download in sorted(needed, key=lambda each: not each.is_downloaded()):
        download.fetch()  # those on disk first, so that a wrong folder costs no download
    for step in plan.steps:
        lab.inputs(step.sample)
        for measure in step.measures:
            lab.metric(measure, step.sample.setting)
        if step.groups - {"random_directions"}:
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
        for sample in {step.sample: None for step in plan.steps}:
            room = study.decoding.max_new_tokens if study.generates(sample.setting) else 1
            lab.runner.model.tokenizer.encode(lab.prompts(sample), study.prompts.chat, room)
    _ = lab.feature, plan.needs_discovery and lab.discovery


def carry_out(lab: Lab, plan: Plan) -> None:
    runner, wanted, others = lab.runner, requests(lab, plan), lab.study.other_tasks
    before = runner.generated_tokens
    # Articles are far longer than sentences, and the longest prompt sets the width of a batch.
    runner.generate([request for request in wanted if request[0] not in others])
    runner.generate([request for request in wanted if request[0] in others], "Other tasks")
    count = lab.study.model.recheck
    if count is None:
        is_new = runner.generated_tokens > before
        count = RECHECKED if is_new and runner.hardware.may_vary_with_the_batch else 0
    if count:
        runner.recheck(wanted, count)


def requests(lab: Lab, plan: Plan) -> list[Request]:
    inputs = {sample: lab.inputs(sample) for sample in {step.sample for step in plan.steps}}
    return [
        (step.sample.setting, arm, inputs[step.sample])
        for step in plan.steps
        for arm in step.arms(lab)
    ]
