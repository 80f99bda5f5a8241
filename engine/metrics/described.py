"""What a study says of each of its measures. Nothing is loaded or run to find out."""

from dataclasses import dataclass

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.metrics.chrf import ChrF
from causalcheck.engine.metrics.comet.metric import Comet
from causalcheck.engine.metrics.entity_f1 import EntityF1
from causalcheck.engine.metrics.function import name_of_function, unit_of_function
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.metrics.non_translation import untranslated
from causalcheck.engine.metrics.probability import Probability
from causalcheck.engine.metrics.rouge import RougeL
from causalcheck.engine.sections import Measure, Setting
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.schema import Study

WITHOUT_A_MODEL: dict[str, Metric] = {m.name: m for m in (ChrF(), RougeL(), EntityF1())}
UNITS = {name: metric.unit for name, metric in WITHOUT_A_MODEL.items()}
UNITS |= {name: Probability(name).unit for name in ("probability", "log_probability")}
UNITS[Comet.name] = Comet.unit
OF_OTHER_TASKS = {"summarization": RougeL.name, "ner": EntityF1.name}


@dataclass(frozen=True)
class Described:
    name: str
    unit: Unit
    smallest_effect: float


def described(study: Study, measure: Measure, setting: str) -> Described:
    if measure not in (known := study.measures_of(setting)):
        raise CausalcheckError(
            f"Unknown measure '{measure}' for {setting}. {suggest(measure, known)}"
        )
    if (task := study.tasks.own.get(setting)) and task.names_a_function:
        return Described(name_of_function(task), unit_of_function(task), task.margin)
    if task:
        return Described(task.metric, UNITS[task.metric], task.margin)
    kind = setting.partition("_")[0] if measure == "task_score" else measure
    smallest_effect = float(getattr(study.statistics.smallest_effect, kind))
    if kind == "non_translation":
        return Described(kind, untranslated(Setting.parse(setting).target), smallest_effect)
    name = OF_OTHER_TASKS.get(kind) or getattr(study.metrics, kind)
    return Described(name, UNITS[name], smallest_effect)
