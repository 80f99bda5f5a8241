"""An arm's outputs and scores on a sample, read from the store once for the claims that follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from causalcheck.engine.digest import digest
from causalcheck.engine.features.edits import Arm, describe, name_of
from causalcheck.engine.lab.evidence import oddities
from causalcheck.engine.metrics.probability import Probability
from causalcheck.engine.stats.finding import Oddities
from causalcheck.engine.stats.series import Rows, Series, as_statistics
from causalcheck.engine.study.examples import Sample
from causalcheck.engine.study.fields import Measure

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab

MOST_KEPT = 256


@dataclass(frozen=True)
class Observation:
    series: Series
    oddities: Oddities | None
    is_boolean: bool = False
    """Whether a user's function gave nothing but True and False."""


class Observer:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._rows: dict[Sample, Rows] = {}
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
            columns = zip(
                *((e.id, e.document, e.prompt, e.reference) for e in examples), strict=True
            )
            self._rows[sample] = Rows(*columns)
        where = setting, name_of(arm), metric.name, self._rows[sample]
        if isinstance(metric, Probability):
            found = lab.runner.likelihoods((setting, arm, lab.inputs(sample)))
            scores = as_statistics([metric.of(each.log_probability, each.tokens) for each in found])
            fired = np.array([each.fired > 0 for each in found])
            return Observation(Series(*where, None, fired, scores), None)
        outputs = lab.outputs(sample, arm)
        texts, fired = [o.text for o in outputs], np.array([o.fired > 0 for o in outputs])
        statistics = lab.statistics(sample, outputs, metric)
        series = Series(*where, texts, fired, np.asarray(statistics, float), metric.score)
        return Observation(series, oddities(examples, outputs), statistics.dtype == bool)
