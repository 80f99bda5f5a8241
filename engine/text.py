"""Text for a terminal or a log."""

import re
import textwrap
import unicodedata

WIDTH = 100


def wrapped(text: str, first: int = 0, hanging: int = 0) -> str:
    """Each line within the width, under its own indent. A path or an address is never split.

    `first` columns are taken before the text starts. A line's later parts move in by `hanging`.
    """
    # Text from a model or a report must not move the cursor.
    lines = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text).split("\n")
    return "\n".join(_wrapped(line, first * (n == 0), hanging) for n, line in enumerate(lines))


def _wrapped(line: str, first: int, hanging: int) -> str:
    margin = " " * (len(line) - len(line.lstrip(" ")) + hanging)
    # A wide character takes two columns, so it is given a second one while the line is broken.
    padded = "".join(c + "\0" * (unicodedata.east_asian_width(c) in "WF") for c in line)
    wrapper = textwrap.TextWrapper(
        WIDTH, "\0" * first, margin, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(padded).replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
