"""The small parts of sentences."""

from collections.abc import Iterable


def sentence(text: str) -> str:
    """With a capital first letter, and the rest as they are."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(parts: Iterable[str]) -> str:
    *first, last = [*parts] or [""]
    return f"{', '.join(first)} and {last}" if first else last
