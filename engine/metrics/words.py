"""Words in any script."""

import unicodedata

import regex

from causalcheck.engine.data.joining import UNSPACED

# Each character of a script without spaces counts as a word.
WORD = regex.compile(rf"[[{UNSPACED}]--\p{{P}}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)
SIGNATURE = "NFKC, case folded, unspaced scripts by character"


def words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
