"""An arm's outputs and scores on a sample, read from the store once for the claims that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from causalcheck.engine.digest import digest
from causalcheck.engine.lab.flags import flags_of
from causalcheck.engine.metrics.probability import Probability
from causalcheck.engine.model.edits import Arm, describe, name_of
from causalcheck.engine.redaction import is_redacted, redacted
from causalcheck.engine.sections import Measure
from causalcheck.engine.stats.series import Rows, Series, as_statistics
from causalcheck.engine.study.examples import Example, Sample

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab
    from causalcheck.engine.lab.results import Likelihood

MOST_KEPT = 256


@dataclass(frozen=True)
class Observation:
    series: Series
    is_boolean: bool = False
    """Whether a user's function gave nothing but True and False."""


class Observer:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._rows: dict[Sample, tuple[Rows, bool]] = {}
        self._recent: dict[tuple[Sample, Measure, str], Observation] = {}

    def observe(self, sample: Sample, arm: Arm, measure: Measure) -> Observation:
        key = sample, measure, digest(describe(arm), name_of(arm))
        kept = self._recent.pop(key, None)
        self._recent[key] = kept or self._read(sample, arm, measure)
        if len(self._recent) > MOST_KEPT:
            del self._recent[next(iter(self._recent))]
        return self._recent[key]

    def _read(self, sample: Sample, arm: Arm, measure: Measure) -> Observation:
        lab, setting = self._lab, sample.setting
        metric, examples = lab.metric(measure, setting), lab.examples(sample)
        if sample not in self._rows:
            rows = rows_of(examples)
            self._rows[sample] = rows, is_redacted(rows.prompts)
        rows, holds_a_secret = self._rows[sample]
        where = setting, name_of(arm), metric.name, rows
        if isinstance(metric, Probability):
            found = lab.runner.likelihoods((setting, arm, lab.inputs(sample)))
            scores, edited = likelihood_scores(metric, examples, found, lab.study.prompts.chat)
            return Observation(Series(*where, None, np.array(edited), as_statistics(scores)))
        outputs = lab.outputs(sample, arm)
        texts, fired = [o.text for o in outputs], np.array([o.fired > 0 for o in outputs])
        texts = redacted(texts) if holds_a_secret else texts  # which a model can only repeat
        statistics, flags = lab.statistics(sample, outputs, metric), flags_of(examples, outputs)
        series = Series(*where, texts, fired, np.asarray(statistics, float), metric.score, flags)
        return Observation(series, statistics.dtype == bool)


def rows_of(examples: Sequence[Example]) -> Rows:
    rows = ((each.id, each.document, each.prompt, each.reference) for each in examples)
    return Rows.without_secrets(*zip(*rows, strict=True))


def likelihood_scores(
    metric: Probability, examples: Sequence[Example], found: Sequence[Likelihood], chat: bool
) -> tuple[list[float], list[bool]]:
    """From every accepted answer's likelihood, each row's score and whether the edit fired."""
    remaining = iter(found)
    rows = [{answer: next(remaining) for answer in example.answers(chat)} for example in examples]
    return list(map(metric.of, rows)), [any(each.fired for each in row.values()) for row in rows]
