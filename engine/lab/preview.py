"""What a plan would cost, found without running or downloading anything."""

from tabulate import tabulate

from causalcheck.engine.data.pairs import read_pairs
from causalcheck.engine.lab.downloads import downloads
from causalcheck.engine.lab.lab import Lab
from causalcheck.engine.lab.plan import Condition, Each, Plan, Step
from causalcheck.engine.lab.work import requests
from causalcheck.engine.study.examples import Sample, templates_of
from causalcheck.engine.study.sources import data_downloads

HEADERS = "setting", "conditions", "arms", "prompts", "stored", "to generate", "tokens, at most"


def preview(lab: Lab, plan: Plan) -> str:
    study = lab.study
    needed = downloads(study, plan, lab.store.folder)
    absent = [download for download in needed if not download.is_downloaded()]
    has_model = is_on_disk = needed[0] not in absent
    if plan.needs_feature:
        has_model &= _has_data(lab, study.claimed[0])
    has_feature = plan.needs_feature and has_model and lab.feature_source.is_stored()

    conditions: dict[Sample, dict[Condition | Each, None]] = {}
    for step in plan.steps:
        conditions.setdefault(step.sample, {}).update(dict.fromkeys(step.conditions))
    order = [*study.claimed, *study.other_tasks]
    rows = [
        _row(lab, Step(sample, list(conditions[sample])), has_model, has_feature)
        for sample in sorted(conditions, key=lambda sample: order.index(sample.setting))
    ]

    model = "on disk" if is_on_disk else "must be downloaded"
    if has_model:
        model += f"; {lab.runner.hardware.dtype_name} on {lab.runner.hardware.kind}"
    lines = [f"Model:     {study.model.name} ({model})"]
    if plan.needs_feature:
        lines += [
            f"Feature:   {lab.feature.name + ' (stored)' if has_feature else _feature_work(lab)}"
        ]
    if plan.needs_entities:
        lines += [f"Entities:  {_entity_work(lab)}"]
    if plan.needs_discovery and (rule := study.discovery):
        state = "stored" if has_model and lab.discoverer.is_stored() else "to be run"
        lines.append(
            f"Discovery: {len(rule.layers)} layers, {len(rule.settings)} settings ({state})"
        )
    lines += [f"Store:     {lab.store.folder}", ""]
    if rows:
        lines += [tabulate(rows, HEADERS, maxcolwidths=[None, 48]), ""]
        tokens = sum(row[-1] for row in rows if isinstance(row[-1], int))
        lines += [
            f"At most {tokens:,} tokens. A group that is not found yet has its expected size."
        ]
    lines += ["To download:" if absent else "Nothing to download."]
    return "\n".join(lines + [f"  {download.label}" for download in absent])


def _row(lab: Lab, step: Step, has_model: bool, has_feature: bool) -> list[str | int]:
    setting, names = step.sample.setting, ["baseline", *map(_name, step.conditions)]
    arms = 1 + sum(_expected_arms(lab, c, setting) for c in step.conditions)
    label = [str(step.sample), ", ".join(names)]
    if not _has_data(lab, setting):
        if (prompts := _expected_prompts(lab, step.sample)) is None:
            return [*label, arms, *"????"]
        stored = 0
    else:
        distinct = (
            lab.runner.keys(None, lab.inputs(step.sample))
            if has_model
            else lab.prompts(step.sample)
        )
        prompts, stored = len(set(distinct)), 0
        if has_feature and all(lab.groups.is_stored(group, setting) for group in step.groups):
            wanted = requests(lab, Plan([step]))
            arms = len(wanted)
            stored = arms * prompts - len(lab.runner.missing(wanted))
        elif has_model:
            stored = prompts - len(lab.runner.missing([(setting, None, lab.inputs(step.sample))]))
    missing = arms * prompts - stored
    return [
        *label,
        arms,
        prompts,
        stored,
        missing,
        missing * _most_tokens(lab, step.sample, has_model),
    ]


def _most_tokens(lab: Lab, sample: Sample, has_model: bool) -> int:
    """Of one output or, where answers are scored, of the longest answer."""
    study = lab.study
    if study.generates(sample.setting):
        return study.decoding.max_new_tokens
    answers = [(e.prompt, a) for e in lab.examples(sample) for a in e.answers(study.prompts.chat)]
    if not has_model:
        return max(len(answer.encode()) for _, answer in answers)  # a token holds at least a byte
    return max(len(lab.runner.tokens_of(pair)[1]) for pair in answers)


def _has_data(lab: Lab, setting: str) -> bool:
    return all(download.is_downloaded() for download in data_downloads(lab.study, setting))


def _name(condition: Condition | Each) -> str:
    if isinstance(condition, Each):
        return f"{condition.group} {condition.condition.__name__}"
    return condition.__name__


def _expected_prompts(lab: Lab, sample: Sample) -> int | None:
    """From the study's limits, for data that is not downloaded yet."""
    study, task = lab.study, lab.study.task_settings.get(sample.setting)
    rows = min(filter(None, (task.rows if task else study.data.limit, sample.limit)), default=None)
    if rows and not task and sample.template is None and study.prompts.per_row == "all":
        return rows * len(templates_of(study, sample.setting))
    return rows


def _expected_arms(lab: Lab, condition: Condition | Each, setting: str) -> int:
    study = lab.study
    if not isinstance(condition, Each):
        return 1
    if condition.group in ("random_directions", "matched_features"):
        return study.controls.draws
    if condition.group == "non_core_features":
        return study.non_core.most_features + len(lab.published.non_core(setting))
    return (study.recurrence.most_features or 0) + len(lab.published.recurrent())


def _entity_work(lab: Lab) -> str:
    rules, transcoders = lab.study.entities, lab.study.transcoders
    assert rules is not None
    assert transcoders is not None
    pairs = (f"{len(read_pairs(rules.pairs, code).pairs)} in {code}" for code in rules.languages)
    trained = f"{len(transcoders.layers)} transcoders, trained unless stored"
    return f"pairs: {', '.join(pairs)}; {transcoders.source or trained}"


def _feature_work(lab: Lab) -> str:
    named, rule = lab.study.feature, lab.study.selection
    if named is None:
        assert rule is not None
        training = ", after training an SAE at each" if rule.features_per_layer else ""
        return f"to be picked from layers {', '.join(map(str, rule.layers))}{training}"
    if named.is_in_dictionaries:
        return f"{named.index}, to be read from the SAE of layer {named.layer}"
    if named.positive:
        return f"to be computed from {named.positive} and {named.negative}"
    return f"to be read from {named.vectors or named.sae or named.neuronpedia}"
