"""What stands between a prompt and its answer, as a person would write the two."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""The scripts that put no space between words. Korean is not one of them."""

LONGEST_TAG = 40
OPEN_END = regex.compile(
    rf"""(?: [{UNSPACED}\u3000-\u303f\uff01-\uff65\s]  # those, their punctuation, white space
    | [\p{{Ps}}\p{{Pi}}¿¡]                        # an opening bracket or quotation mark
    | (?:(?<![^\s\p{{Ps}}=])|(?<=":)) (?:["'`]+|\*\*)  # a straight one or emphasis, where it opens
    | (?<!\d\s?) \p{{Sc}} | (?<=[^\S\n]) [\#@]      # $5, #1, @name
    | (?<=[\p{{L}}\p{{N}})]) [-–—/_=]               # anti-, a/b, a_b, 2+2=4
    | <[\w-]+>                                  # an opening tag
    | (?<!\w) (?i:[cdjlmnst]|qu) ['’]            # l'eau
    ) \Z""",
    regex.VERBOSE,
)
CLOSED_START = regex.compile(
    r"""\s | [\p{Pe},;!?%…”»、。，！？：；،؛؟] | [.:](?!\w)
    | ['’](?:s|t|d|m|re|ve|ll)\b | n['’]t\b""",
    regex.VERBOSE,
)


def as_continuation(prompt: str, answer: str) -> str:
    """The answer, with a space before it unless one of the two needs or has none."""
    end = prompt[-LONGEST_TAG:]
    if regex.search(r"\S \Z", end) and regex.match(r" \S", answer):
        return answer[1:]  # each side has typed the one space between them
    attached = OPEN_END.search(end) or CLOSED_START.match(answer)
    return answer if attached else f" {answer}"
