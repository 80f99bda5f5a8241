"""The one table of metrics, for the study's schema, the run, the report and `verify`."""

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.metrics.chrf import CHRF
from causalcheck.engine.metrics.comet.metric import COMET
from causalcheck.engine.metrics.entity_f1 import ENTITY_F1
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.probability import (
    OF_ANSWERS,
)
from causalcheck.engine.metrics.rouge import ROUGE_L

METRICS = {metric.name: metric for metric in (*OF_ANSWERS, CHRF, ROUGE_L, ENTITY_F1, COMET)}
BUNDLED = frozenset([*METRICS, "non_translation", "score"])


def add_metric(metric: Metric) -> None:
    """Lets a study name it, as a task's metric or as a measure of translation quality."""
    if metric.name in BUNDLED or ":" in metric.name or metric.name.endswith("()"):
        raise CausalcheckError(f"'{metric.name}' names a bundled metric or a function. Rename it.")
    METRICS[metric.name] = metric


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise CausalcheckError(
            f"there is no metric '{name}'. {suggest(name, METRICS)} Or name a function, as in "
            "metrics.py:accuracy, or load the file that adds it"
        )
    return METRICS[name]
