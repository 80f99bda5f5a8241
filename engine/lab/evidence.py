"""The outputs to count and to show beside an effect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from causalcheck.engine.stats.finding import Comparison, Oddities
from causalcheck.engine.stats.series import Series
from causalcheck.engine.study.examples import Example

if TYPE_CHECKING:
    from causalcheck.engine.model.model import Generation

RANDOM_EXAMPLES = 3


def oddities(examples: Sequence[Example], outputs: Sequence[Generation]) -> Oddities:
    def copies(text: str, source: str) -> bool:
        # Nearly every output is told from its source by its first few letters.
        return source.startswith(_letters(text[:8])) and _letters(text) == source != ""

    return Oddities(
        empty=sum(not output.text.strip() for output in outputs),
        copied_source=sum(
            copies(output.text, _letters(example.source))
            for output, example in zip(outputs, examples, strict=True)
        ),
        cut_off=sum(output.stop == "length" for output in outputs),
    )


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


@lru_cache(maxsize=2**14)
def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
