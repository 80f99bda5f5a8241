"""The names of metrics and edits, in a reader's words."""

from collections.abc import Iterable, Mapping
from typing import Any

from causalcheck.engine.lab.study import PAPERS
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.tasks.parallel import Setting
from causalcheck.reports.overview import title_of
from causalcheck.reports.published import PublishedValue

TERMS = {
    "chrf++": ("chrF++", "overlap of characters and words with the reference, from 0 to 100"),
    "comet": ("COMET", "a learned score of translation quality, times 100"),
    "rouge_l": ("ROUGE-L", "the longest sequence of words shared with the reference, from 0 to 1"),
    "entity_f1": ("entity F1", "overlap of the listed names with the true ones, from 0 to 1"),
    "non_translation": ("untranslated outputs", "the share that is not in the target language"),
    "logit_difference": ("logit difference", "log P(right answer) − log P(wrong answer)"),
    "probability_difference": ("probability difference", "P(right answer) − P(wrong answer)"),
    "probability": ("probability", "the probability of the whole reference"),
    "log_probability": ("log-probability", "that of the reference, averaged over its tokens"),
    "kl_divergence": ("KL divergence", "how far the predictions move from the unedited model's"),
    "multiple_choice": ("choice probability", "the right answer's probability among the choices"),
} | {name: term for paper in PAPERS for name, term in paper.terms.items()}
"""By a metric's name, or by words in an edit's: what to call it, and what it means."""


def metric_title(name: str) -> str:
    return TERMS[name][0] if name in TERMS else title_of(name)


def setting_title(name: str | None, study: Mapping[str, Any]) -> str:
    """A translation setting is spelt out, in the study's own names for its languages."""
    if name not in study["settings"]:
        return name or "across settings"
    known = study.get("prompts", {}).get("names", {}).get("en", {})
    source, target, prompt = (known.get(code, code) for code in Setting.parse(str(name)))
    return f"{name}: {source} to {target}, asked for in {prompt}"


def change_in(effect: Finding) -> str:
    """An axis's label."""
    return f"Change in {with_unit(effect)}"


def with_unit(effect: Finding) -> str:
    """A unit that repeats its metric's name says it once, as in "chrF++ (points)"."""
    title = metric_title(effect.metric)
    is_the_name = effect.unit == f"on {effect.metric}" or title.endswith(effect.unit)
    unit = "" if is_the_name else effect.unit.removeprefix(title).strip()
    return f"{title} ({unit})" if unit else title


def measure_of(value: PublishedValue) -> str:
    effect = value.effect
    return f"{metric_title(effect.metric)} (share left)" if value.is_share else with_unit(effect)


def explained(effects: Iterable[Finding]) -> dict[str, str]:
    """The terms that these effects use."""
    found: dict[str, str] = {}
    for metric, name in dict.fromkeys((effect.metric, effect.name) for effect in effects):
        used = (key for key in TERMS if key == metric or (" " in key and key in name))
        found |= dict(TERMS[key] for key in used)
    return found
