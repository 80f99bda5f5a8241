"""A list of accepted answers, kept as one text so that it fits wherever a reference does."""

from collections.abc import Iterable

BETWEEN = "\N{SYMBOL FOR UNIT SEPARATOR}"


def as_one(answers: Iterable[str]) -> str:
    return BETWEEN.join(dict.fromkeys(answer for answer in answers if answer.strip()))


def accepted(reference: str) -> list[str]:
    return reference.split(BETWEEN)
