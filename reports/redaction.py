"""Keeps credentials out of a report, which is made to be passed on."""

import os
import re
from typing import Any, TypeVar, cast

T = TypeVar("T")

SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|CREDENTIALS?)$", re.IGNORECASE)
SHORTEST_SECRET = 8
PATTERNS = [
    r"\bhf_[A-Za-z0-9]{20,}",
    r"(?<=://)[^/\s@]+(?=@)",  # a user and password in an address
    r"(?<=[?&]Signature=)[^&\s'\"]+|(?<=-Signature=)[^&\s'\"]+|(?<=[?&]token=)[^&\s'\"]+",
]


def redacted(value: T) -> T:
    """Text, or JSON's lists and objects of it, without tokens and passwords."""
    known = [
        v for k, v in os.environ.items() if SECRET_NAME.search(k) and len(v) >= SHORTEST_SECRET
    ]
    pattern = re.compile("|".join([*map(re.escape, known), *PATTERNS]))

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: clean(each) for name, each in part.items()}
        if isinstance(part, list):
            return list(map(clean, part))
        return pattern.sub("[removed]", part) if isinstance(part, str) else part

    return cast(T, clean(value))
