"""Corrections for testing many things at once."""

from collections.abc import Sequence

import numpy as np


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values, kind="stable")
    stepped = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(stepped).clip(max=1)
    return [float(p) for p in adjusted]


def partial_conjunction(p_values: Sequence[float], at_least: int) -> float:
    """The p-value of "at least this many effects are real", under any dependence.

    It is Benjamini and Heller's Bonferroni form. With all of them, it is the largest p-value.
    """
    return min(1.0, (len(p_values) - at_least + 1) * sorted(p_values)[at_least - 1])
