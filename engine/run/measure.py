"""From the results of an arm on a sample to its series of scores."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.edits import describe, name_of
from causalcheck.engine.redaction import is_redacted, redacted
from causalcheck.engine.run.plan import Arms, OwnArms, Sample
from causalcheck.engine.stats.series import Rows, Series, as_statistics
from causalcheck.engine.tasks.results import ResultsTask, ScoreRecord
from causalcheck.engine.tasks.task import Measure

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

MOST_KEPT = 256


class Measurer:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._rows: dict[Sample, tuple[Rows, bool]] = {}
        self._recent: dict[tuple[Sample, Measure, str], Series] = {}

    def series(self, sample: Sample, arm: Arms, measure: Measure) -> Series:
        """The latest are kept, since one claim after another asks for the same."""
        if isinstance(arm, OwnArms):
            return self._read(sample, arm, arm.name, measure)
        key = sample, measure, digest(describe(arm), name_of(arm))
        kept = self._recent.pop(key, None)
        self._recent[key] = kept or self._read(sample, arm, name_of(arm), measure)
        if len(self._recent) > MOST_KEPT:
            del self._recent[next(iter(self._recent))]
        return self._recent[key]

    def _read(self, sample: Sample, arm: Arms, name: str, measure: Measure) -> Series:
        experiment, setting = self._experiment, sample.setting
        metric, examples = experiment.metric(measure, setting), experiment.examples(sample)
        if sample not in self._rows:
            rows = rows_of(examples)
            self._rows[sample] = rows, is_redacted(rows.prompts)
        rows, holds_a_secret = self._rows[sample]
        where = setting, name, metric.name, rows
        is_rewritten = isinstance(arm, OwnArms) and arm.on is not None  # which changes every row
        if isinstance(task := experiment.tasks[setting], ResultsTask):
            return self._recorded(task, examples, arm, metric, where)
        if metric.reads != "output":
            answers = experiment.executor.results(experiment.requests(sample, arm), setting)
            scores, edited = answer_scores(metric, examples, answers, experiment.study.prompts.form)
            return Series(*where, None, np.array(edited) | is_rewritten, as_statistics(scores))
        outputs = experiment.outputs(sample, arm)
        texts, fired = (
            [o.text for o in outputs],
            np.array([o.fired > 0 for o in outputs]) | is_rewritten,
        )
        found = experiment.scores.statistics(metric, texts, examples, setting)
        pairs = zip(outputs, examples, strict=True)
        flags = np.array([(_copies(o.text, e.source), o.stop == "length") for o, e in pairs])
        texts = redacted(texts) if holds_a_secret else texts  # which a model can only repeat
        scored = np.asarray(found, float), metric.score, flags
        return Series(*where, texts, fired, *scored, is_boolean=found.dtype == bool)

    def _recorded(
        self,
        task: ResultsTask,
        examples: Sequence[Example],
        arm: Arms,
        metric: Metric,
        where: tuple[str, str, str, Rows],
    ) -> Series:
        which = (0, None) if arm is None else arm.recorded if isinstance(arm, OwnArms) else None
        if which is None:
            raise CausalcheckError(
                f"{task.name} holds outside results, so no edit can be run on it."
            )
        factor, draw = which
        records = task.records(examples, factor, draw, self._experiment.study.controls.draws)
        edited = np.full(len(records), arm is not None)
        if task.has_scores:
            scores = [each.score for each in records if isinstance(each, ScoreRecord)]
            return Series(*where, None, edited, as_statistics(scores))
        texts = [record.output for record in records]
        found = self._experiment.scores.statistics(metric, texts, examples, task.name)
        scored = np.asarray(found, float), metric.score
        return Series(*where, redacted(texts), edited, *scored, is_boolean=found.dtype == bool)


def rows_of(examples: Sequence[Example]) -> Rows:
    rows = ((each.id, each.document, each.prompt, each.reference) for each in examples)
    return Rows.without_secrets(*zip(*rows, strict=True))


def answer_scores(
    metric: Metric, examples: Sequence[Example], found: Sequence[Any], chat: bool | Chat
) -> tuple[list[float], list[bool]]:
    """Where nothing is generated, each row's score and whether the edit fired."""
    if metric.of_answers is None:
        return [each.value for each in found], [each.fired > 0 for each in found]
    remaining = iter(found)
    rows = [{answer: next(remaining) for answer in example.answers(chat)} for example in examples]
    return list(map(metric.of_answers, rows)), [any(a.fired for a in row.values()) for row in rows]


def _copies(output: str, source: str) -> bool:
    # Nearly every output is told from its source by its first few letters.
    letters = _letters(source)
    return letters.startswith(_letters(output[:8])) and _letters(output) == letters != ""


@lru_cache(maxsize=2**14)
def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
