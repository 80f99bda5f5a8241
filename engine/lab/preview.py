"""What a plan would cost, found without running or downloading anything."""

from pathlib import Path

from tabulate import tabulate

from causalcheck.engine.lab.lab import Lab, Plan
from causalcheck.engine.model.checkpoint import is_downloaded


def preview(lab: Lab, plan: Plan) -> str:
    study = lab.study
    has_model = is_downloaded(study.model.name, study.model.revision)
    has_feature = has_model and lab.feature_source.is_stored()
    rows = []
    for setting, conditions in plan.items():
        prompts = lab.prompts(setting)
        outputs = missing = len(set(prompts)) * (1 + len(conditions))
        if has_feature:
            missing = len(lab.runner.missing(lab.requests({setting: conditions})))
        elif has_model:
            missing -= len(set(prompts)) - len(lab.runner.missing([(None, prompts)]))
        arms = ", ".join(["baseline", *(condition.__name__ for condition in conditions)])
        most_tokens = missing * study.decoding.max_new_tokens
        rows.append((setting, arms, len(prompts), outputs - missing, missing, most_tokens))
    model = "must be downloaded"
    if has_model:
        model = f"on disk; {lab.runner.hardware.dtype_name} on {lab.runner.hardware.kind}"
    headers = "setting", "arms", "prompts", "stored", "to generate", "tokens, at most"
    return "\n".join(
        [
            f"Model:   {study.model.name} ({model})",
            f"Feature: {lab.feature.name + ' (stored)' if has_feature else _feature_work(lab)}",
            f"Store:   {lab.store.folder}",
            "",
            tabulate(rows, headers),
        ]
    )


def _feature_work(lab: Lab) -> str:
    named, rule = lab.study.feature, lab.study.selection
    if named is None:
        assert rule is not None
        training = ", after training an SAE at each" if rule.features_per_layer else ""
        return f"to be picked from layers {', '.join(map(str, rule.layers))}{training}"
    if named.sae is None or Path(named.sae).is_dir():
        return f"to be read from {named.vectors or named.sae}"
    return f"{named.sae} {named.sae_id} must be downloaded, unless the hub's cache has it"
