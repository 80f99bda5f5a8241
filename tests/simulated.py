"""Made-up experiments whose true effect is known, for measuring how often verdicts err."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

PERCENT = (0, 100)
ROWS, SHARES_TIED = (20, 50, 100, 200, 862), (0, 0.5, 0.9, 0.98)
STANDARD_ERRORS = 2.5
"""The size of a cell's effect, unless its changed rows cannot carry so much."""
WMT_DOCUMENTS = {1: 111, 4: 1, 5: 4, 6: 4, 7: 2, 8: 12, 9: 2, 10: 3, 11: 7, 12: 5, 13: 1, 14: 4}
WMT_DOCUMENTS |= {19: 2, 22: 2} | dict.fromkeys([17, 20, 27, 28, 29, 30, 31, 39, 61, 73], 1)
"""How many documents of WMT24++ have each number of rows."""


@dataclass(frozen=True)
class Cell:
    group: str
    name: str
    effect: float
    arms: Callable
    """From a generator and a share of `effect`, 0 or 1, to the scores before and after."""
    bounds: tuple | None = None
    clusters: np.ndarray | None = None


# Each noise has mean 0 and variance 1.


def normal(rng, count):
    return rng.standard_normal(count)


def exponential(rng, count):
    return rng.standard_exponential(count) - 1


def lognormal(rng, count, sigma=1.0):
    return np.expm1(sigma * rng.standard_normal(count) - sigma**2 / 2) / np.expm1(sigma**2) ** 0.5


def student(rng, count):
    return rng.standard_t(3, count) / np.sqrt(3)


def downward(noise):
    return lambda rng, count: -noise(rng, count)


@dataclass(frozen=True)
class Change:
    """What an edit does to a row that it changes."""

    scores: Callable
    """From a generator, a count and the mean change to the scores before and after."""
    deviation: float
    largest_mean: float
    bounds: tuple | None = PERCENT


def flips(rng, count, mean):
    after = 100.0 * (rng.random(count) < 0.5 + mean / 200)
    return 100 - after, after


def rewrites(rng, count, mean):
    return 100 * rng.beta(2, 3, count), 100 * rng.beta(2 + mean / 20, 3 - mean / 20, count)


def middling(rng, count):
    """From 20 to 60, with a mean of 40."""
    return 20 + 40 * rng.beta(2, 2, count)


def collapses(rng, count, mean, share=0.2):
    before, survives = middling(rng, count), rng.random(count) >= share
    mean_gain = (mean + 40 * share) / (1 - share)
    return before, survives * (before + 2 * mean_gain * rng.random(count))


def rescues(rng, count, mean):
    good, rescued = middling(rng, count), rng.random(count) < 0.2 + mean / 50
    return good * ~rescued, good - 20 * rng.random(count) * ~rescued


def additive(noise, baseline_deviation=1):
    def scores(rng, count, mean):
        before = rng.normal(100, baseline_deviation, count)
        return before, before + mean + noise(rng, count)

    return Change(scores, 1, 2, None)


CHANGES = {
    "binary": Change(flips, 100, 100),
    "rewritten": Change(rewrites, 28, 40),
    "some collapse": Change(collapses, 21, 8),
    "some are rescued": Change(rescues, 21, 20),
    "normal": additive(normal),
    "exponential up": additive(exponential),
    "exponential down": additive(downward(exponential)),
    "lognormal up": additive(lognormal),
    "lognormal down": additive(downward(lognormal)),
}
UNTUNED = {
    "t(3)": additive(student),
    "lognormal down, one baseline": additive(downward(lognormal), 0),
    "exponential down, one baseline": additive(downward(exponential), 0),
    "exponential up, wide baseline": additive(exponential, 5),
}
UNSEEN = {
    "2% collapse": Change(partial(collapses, share=0.02), 5.8, 8),
    "lognormal(1.5) down": additive(downward(partial(lognormal, sigma=1.5))),
}


def with_ties(name, change, rows, tied, group=None):
    changed, is_binary = round(rows * (1 - tied), 6), change.scores is flips
    # Solves mean = 2.5 standard errors, where the variance itself depends on the mean.
    left = changed + STANDARD_ERRORS**2 * ((1 - tied) if is_binary else -tied)
    mean = STANDARD_ERRORS * change.deviation / left**0.5 if left > 0 else np.inf
    mean = min(mean, change.largest_mean)

    def arms(rng, share):
        before, after = change.scores(rng, rows, share * mean)
        is_tied = rng.random(rows) < tied
        if is_binary:
            before[is_tied] = rng.choice([0.0, 100.0], is_tied.sum())
        return before, np.where(is_tied, before, after)

    counts = {9: "under 9", 19: "10 to 18", 79: "20 to 50", np.inf: "over 80"}
    group = group or next(f"{text} rows change" for top, text in counts.items() if changed < top)
    name = f"{name}, {rows} rows, {tied:.0%} tied"
    return Cell(group, name, mean * (1 - tied), arms, change.bounds)


def rare_gains(rows, gain, effect):
    def arms(rng, share):
        before = rng.choice([0.0, 100.0], rows) if gain == 100 else 50 * rng.random(rows)
        gains = rng.random(rows) < share * effect / gain
        return before * ~gains, np.where(gains, gain, before)

    return Cell(
        "rare gains", f"+{gain} on {effect / gain:.0%} of {rows} rows", effect, arms, PERCENT
    )


def in_documents(name, documents, noise=normal, tied=0.0, group="clusters"):
    """`documents` counts those of each size. A document's rows share 30% of their variance."""
    sizes = np.repeat(list(documents), list(documents.values()))
    labels, shared = np.repeat(np.arange(len(sizes)), sizes), 0.3
    variance = (shared * (sizes**2).sum() + (1 - shared) * len(labels)) / len(labels) ** 2
    mean = min(2, STANDARD_ERRORS * (variance / (1 - tied)) ** 0.5)

    def arms(rng, share):
        before = rng.normal(100, 1, len(labels))
        change = rng.normal(share * mean, (1 - shared) ** 0.5, len(labels))
        change += shared**0.5 * noise(rng, len(sizes))[labels]
        return before, before + change * (rng.random(len(sizes)) >= tied)[labels]

    return Cell(group, name, mean * (1 - tied), arms, clusters=labels)


GRID = [
    *(
        with_ties(*change, rows, tied)
        for change, rows, tied in product(CHANGES.items(), ROWS, SHARES_TIED)
    ),
    *(rare_gains(rows, *sizes) for rows, sizes in product(ROWS, [(100, 5), (50, 1)])),
    in_documents("20 documents of 10 rows", {10: 20}),
    in_documents("50 of 4 rows, exponential down", {4: 50}, downward(exponential)),
    in_documents("10 of 15 rows and 50 of 1", {15: 10, 1: 50}),
    in_documents("1 of 40 rows and 160 of 1", {40: 1, 1: 160}),
    in_documents("WMT24++", WMT_DOCUMENTS),
    in_documents("WMT24++, exponential down", WMT_DOCUMENTS, downward(exponential)),
    in_documents("WMT24++, exponential up", WMT_DOCUMENTS, exponential),
    in_documents("WMT24++, 90% tied", WMT_DOCUMENTS, tied=0.9),
    in_documents("1 of 180 rows and 20 of 1", {180: 1, 1: 20}, group="huge clusters"),
    in_documents("1 of 100 rows and 100 of 1", {100: 1, 1: 100}, group="huge clusters"),
    in_documents("3 of 50 rows and 50 of 1", {50: 3, 1: 50}, group="huge clusters"),
]
BEYOND_THE_GRID = [
    *(
        with_ties(*change, *size, group="untuned")
        for change, size in product(UNTUNED.items(), [(20, 0), (100, 0.9), (200, 0.9)])
    ),
    *(
        with_ties(*change, rows, 0, group="unseen tail")
        for change, rows in product(UNSEEN.items(), ROWS)
    ),
]
