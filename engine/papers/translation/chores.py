"""What picking a feature and discovery cost, for --claims-plan."""

from causalcheck.engine.papers.translation.sections import (
    DiscoveryRule,
    Selection,
    TranslationStudy,
)
from causalcheck.engine.run import cost
from causalcheck.engine.run.cost import Chore, Effort
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.sizes import FP32, GEMMA_SCOPE_FEATURES
from causalcheck.engine.stats.units import counted
from causalcheck.engine.tasks.parallel import ParallelTask

POSITIONS = 4
"""Of each prompt, at which discovery reads the SAEs."""
TESTED_A_LAYER = 4
"""Features that reach discovery's second stage. The paper's settings have 2 to 6."""


def picking(outlook: Outlook, study: TranslationStudy, rule: Selection) -> Chore:
    rows, length = _discovery_rows(outlook, study, rule.settings[0])
    candidates, rows = len(rule.layers) * (1 + rule.features_per_layer), min(rows, rule.sweep_rows)
    outputs = cost.generating(rows * (1 + 2 * candidates), study.decoding.max_new_tokens)
    before = training(outlook, study, rule, len(rule.layers) * bool(rule.features_per_layer))
    return Chore(
        f"Picking the feature among {candidates} candidates",
        before.effort + cost.reading(rows, length) + outputs,
        held_bytes=before.held_bytes,
    )


def training(outlook: Outlook, study: TranslationStudy, rule: Selection, saes: int) -> Chore:
    """Each row is read three times: to translate, for another task, and with its translation."""
    rows, length = _discovery_rows(outlook, study, rule.settings[0])
    read = cost.reading(3 * rows * len(rule.settings), length)
    fitted = cost.training(saes, rule.training.features, rule.training.samples, outlook.model.width)
    held = cost.states_bytes(read.tokens, len(rule.layers), outlook.model)
    return Chore(f"Training {counted(saes, 'small SAEs')}", read + fitted, held_bytes=held)


def discovery(outlook: Outlook, study: TranslationStudy, rule: DiscoveryRule) -> Chore:
    model, layers, effort, places = outlook.model, len(rule.layers), Effort(), 0
    for setting in rule.settings:
        rows, length = _discovery_rows(outlook, study, setting)
        templates = ParallelTask(setting, outlook.experiment.tasks.parallel).templates
        prompts = min(rows, rule.rows or rows) * len(templates)
        ablated = prompts * layers * TESTED_A_LAYER * cost.UNSHARED
        # With its answer, a prompt is about half as long again, and stage 2 reads it once more.
        effort += cost.reading(prompts, 2.5 * length) + cost.reading(ablated, 1)
        places += prompts * POSITIONS
    trained = study.selection and not study.dictionaries and study.selection.training.features
    sae = (trained or GEMMA_SCOPE_FEATURES) * model.width
    return Chore(
        f"Discovery of features, in {counted(layers, 'layers')}",
        effort + Effort(host_operations=2 * places * layers * sae),
        held_bytes=cost.states_bytes(places, layers, model) + 2 * sae * FP32,
    )


def _discovery_rows(outlook: Outlook, study: TranslationStudy, setting: str) -> tuple[int, float]:
    """Their number, and their prompts' mean length."""
    task = ParallelTask(setting, outlook.experiment.tasks.parallel)
    if not task.is_downloaded:
        return study.picking[1] or study.data.discovery_rows, cost.UNSEEN_PROMPT_TOKENS
    examples = task.discovery()
    return len({e.id for e in examples}), outlook.tokens([e.prompt for e in examples])
