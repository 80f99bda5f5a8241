"""The outputs to count and to show beside an effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.finding import Comparison, Oddities
from causalcheck.engine.study.examples import Example

if TYPE_CHECKING:
    from causalcheck.engine.model.model import Generation

RANDOM_EXAMPLES = 3


def oddities(examples: Sequence[Example], outputs: Sequence[Generation]) -> Oddities:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold()))

    return Oddities(
        empty=sum(not output.text.strip() for output in outputs),
        copied_source=sum(
            letters(output.text) == letters(example.source) != ""
            for output, example in zip(outputs, examples, strict=True)
        ),
        cut_off=sum(output.stop == "length" for output in outputs),
    )


def shown(
    examples: Sequence[Example],
    baseline: Sequence[Generation],
    treated: Sequence[Generation],
    changes: Array,
) -> list[Comparison]:
    """Both extremes, so that neither side is picked, then rows in the split's shuffled order."""
    rows = {}
    if changes.max() > 0:
        rows[int(np.argmax(changes))] = "largest rise"
    if changes.min() < 0:
        rows[int(np.argmin(changes))] = "largest fall"
    for row in range(min(RANDOM_EXAMPLES, len(examples))):
        rows.setdefault(row, "at random")
    return [
        Comparison(
            examples[row].id,
            shown_as,
            examples[row].prompt,
            examples[row].reference,
            baseline[row].text,
            treated[row].text,
            float(changes[row]),
        )
        for row, shown_as in rows.items()
    ]
