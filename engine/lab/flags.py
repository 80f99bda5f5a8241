"""The outputs whose scores can mislead."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from causalcheck.engine.study.examples import Example

if TYPE_CHECKING:
    from causalcheck.engine.model.model import Generation


def flags_of(examples: Sequence[Example], outputs: Sequence[Generation]) -> NDArray[np.bool_]:
    """For each output, whether it copies its source, and whether it was cut off."""

    def copies(text: str, source: str) -> bool:
        # Nearly every output is told from its source by its first few letters.
        return source.startswith(_letters(text[:8])) and _letters(text) == source != ""

    return np.array(
        [
            (copies(output.text, _letters(example.source)), output.stop == "length")
            for output, example in zip(outputs, examples, strict=True)
        ]
    )


@lru_cache(maxsize=2**14)
def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
