"""Keeps credentials out of a report, which is made to be passed on."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, cast
from urllib.parse import quote

REMOVED = "[removed]"
SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|APIKEY|_PWD)(?![A-Z])"
    r"|(?<![A-Z])(KEYS?|PASS|PW|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|DSN|JWT|WEBHOOK)(?![A-Z])",
    re.IGNORECASE,
)
SHORTEST_SECRET = 8
PATTERNS = [
    r"\b(?:hf_|gh[opsur]_|github_pat_|glpat-|sk-|xox[abprs]-|AIza)(?=[\w-]*[A-Z0-9])[\w-]{20,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"(?<=://)[^/\s@]+(?=@)",  # a user and password in an address
    r"(?<=[?&-]Signature=)[^&\s'\"]+|(?<=[?&]token=)[^&\s'\"]+|(?<=[?&]api_key=)[^&\s'\"]+",
    r"(?<=Bearer )[\w.~+/=-]{20,}",
]


def redacted[T](value: T, *, from_an_error: bool = False) -> T:
    """Text, or JSON's lists and objects of it, without tokens and passwords.

    An error can quote anything, so there short secrets go too, and keys under any name.
    """
    known = sorted(set(_secrets(from_an_error)), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, known), *PATTERNS]))

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: clean(each) for name, each in part.items()}
        if isinstance(part, list):
            return list(map(clean, part))
        return pattern.sub(REMOVED, part) if isinstance(part, str) else part

    return cast(T, clean(value))


def is_redacted(texts: Sequence[str]) -> bool:
    return any(REMOVED in text for text in texts)


def _secrets(from_an_error: bool) -> Iterator[str]:
    for name, value in os.environ.items():
        is_named = SECRET_NAME.search(name) and not (value[:1] == "/" and os.access(value, os.F_OK))
        looks_random = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+=]{24,}", value)
        if is_named or (from_an_error and looks_random):
            shortest = 6 if from_an_error else SHORTEST_SECRET
            for part in (part for part in [value, *value.splitlines()] if len(part) >= shortest):
                yield from (part, repr(part)[1:-1], json.dumps(part)[1:-1], quote(part, safe=""))
