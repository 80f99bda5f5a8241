"""Findings from plain scores, made as a run makes them."""

from functools import cache

import numpy as np

from causalcheck.engine.stats.paired_test import PairedTest
from causalcheck.engine.stats.series import Rows, Series, as_statistics
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.study.sections import Statistics

RULES = Statistics(resamples=1000)


@cache
def rows(count):
    labels = [f"{row:04}" for row in range(count)]
    return Rows(labels, labels, labels, labels)


def series(scores, arm="edit", fired=True):
    fired = np.full(len(scores), fired)
    return Series("setting", arm, "metric", rows(len(scores)), None, fired, as_statistics(scores))


def paired_test(expect, smallest_effect):
    return PairedTest(RULES, expect, smallest_effect, "", Unit("points", (0, 100)))


def finding_of(before, after, expect="greater", smallest_effect=1.0, fired=True):
    arms = series(before, "baseline"), series(after, fired=fired)
    return paired_test(expect, smallest_effect).compare("edit", *arms)


def control_of(before, after, draws, expect="greater", smallest_effect=1.0, picked_from=1):
    own = finding_of(before, after, expect, smallest_effect)
    drawn = {str(number): series(scores) for number, scores in enumerate(draws)}
    return paired_test(expect, smallest_effect).rank("edit", own, series(after), drawn, picked_from)
