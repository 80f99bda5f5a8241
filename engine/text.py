"""Text for a terminal or a log."""

import re
import textwrap
import unicodedata

WIDTH = 100


def wrapped(text: str, indent: str = "") -> str:
    """Each line within the width, under its own indent. A path or an address is never split."""
    return "\n".join(_wrapped_line(indent + line) for line in printable(text).split("\n"))


def printable(text: str) -> str:
    """A model's or a report's text must not move the cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def _wrapped_line(line: str) -> str:
    margin = line[: len(line) - len(line.lstrip())]
    # A wide character takes two columns, so it is given a second one while the line is broken.
    padded = "".join(c + "\0" * (unicodedata.east_asian_width(c) in "WF") for c in line)
    return textwrap.fill(
        padded, WIDTH, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    ).replace("\0", "")
