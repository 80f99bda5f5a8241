"""Scoring an output against a list of accepted answers."""

import numpy as np

from causalcheck.engine.data.answers import accepted
from causalcheck.engine.metrics.metric import Inputs, Metric


def best_statistics(metric: Metric, inputs: list[Inputs]) -> list[list[float]]:
    """Each row's, against the answer that gives it the highest score. The reference comes last."""
    choices = [[(*row[:-1], answer) for answer in accepted(row[-1])] for row in inputs]
    scored = iter(metric.statistics([row for each in choices for row in each]))
    by_row = [[next(scored) for _ in each] for each in choices]
    return [
        rows[0] if len(rows) == 1 else rows[int(metric.score(np.array(rows, float)).argmax())]
        for rows in by_row
    ]
