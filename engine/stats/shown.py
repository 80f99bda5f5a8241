"""The outputs to count and to show beside an effect."""

from causalcheck.engine.stats.finding import Comparison, Oddities
from causalcheck.engine.stats.series import Series

RANDOM_EXAMPLES = 3


def oddities(series: Series) -> Oddities | None:
    if series.outputs is None or series.flags is None:
        return None
    empty = sum(not output.strip() for output in series.outputs)
    return Oddities(empty, *series.flags.sum(0).tolist())


def shown(baseline: Series, treated: Series) -> list[Comparison]:
    """Both extremes, so that neither side is picked, then rows in the split's shuffled order."""
    if baseline.outputs is None or treated.outputs is None:
        return []
    changes = treated.score(treated.statistics) - baseline.score(baseline.statistics)
    chosen, rows = {}, treated.rows
    if changes.max() > 0:
        chosen[int(changes.argmax())] = "largest rise"
    if changes.min() < 0:
        chosen[int(changes.argmin())] = "largest fall"
    for row in range(min(RANDOM_EXAMPLES, len(changes))):
        chosen.setdefault(row, "at random")
    return [
        Comparison(
            rows.ids[row],
            shown_as,
            rows.prompts[row],
            rows.references[row],
            baseline.outputs[row],
            treated.outputs[row],
            float(changes[row]),
        )
        for row, shown_as in chosen.items()
    ]
