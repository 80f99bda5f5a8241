"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class CausalcheckError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class Untestable(CausalcheckError):
    """There is nothing to measure a claim on, which makes it inconclusive."""


def suggest(unknown: str, known: Iterable[str]) -> str:
    """The remedy for a name that does not exist."""
    choices = list(known)
    closest = get_close_matches(unknown, choices, n=1)
    guess = f"Did you mean '{closest[0]}'? " if closest else ""
    return f"{guess}Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
