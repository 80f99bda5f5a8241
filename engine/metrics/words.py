"""Words in any script."""

import unicodedata

import regex

# These scripts put no space between words, so each of their characters counts as one.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[[{UNSPACED}]--\p{{P}}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)
SIGNATURE = "NFKC, case folded, unspaced scripts by character"


def words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
