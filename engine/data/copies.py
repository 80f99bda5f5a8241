"""Copies of a text, which are no independent evidence."""

from collections.abc import Iterable


def gist(text: str) -> str:
    """Equal for texts that differ in case or white space alone."""
    return " ".join(text.casefold().split())


def merge_copies(texts: Iterable[str], clusters: Iterable[str]) -> list[str]:
    """Each row's cluster: its own or, for a copy, that of the first row with its text."""
    first: dict[str, str] = {}
    return [first.setdefault(gist(text), own) for text, own in zip(texts, clusters, strict=True)]
