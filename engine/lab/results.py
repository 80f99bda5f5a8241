"""A model's results as the store holds them. A large study reads a million of them."""

import struct
from dataclasses import astuple, dataclass
from typing import get_args

from causalcheck.engine.model.model import Generation
from causalcheck.engine.model.verbs import Stop

STOPS = get_args(Stop)
GENERATION = struct.Struct("<BII")
"""Why it stopped, how often its edits fired, and how many tokens come before its text."""
LIKELIHOOD = struct.Struct("<dII")


@dataclass(frozen=True)
class Likelihood:
    """Of a given continuation."""

    log_probability: float
    tokens: int
    fired: int


def encode(result: Generation | Likelihood) -> bytes:
    if isinstance(result, Likelihood):
        return LIKELIHOOD.pack(*astuple(result))
    count = len(result.tokens)
    head = GENERATION.pack(STOPS.index(result.stop), result.fired, count)
    return head + struct.pack(f"<{count}i", *result.tokens) + result.text.encode()


def generation_of(data: bytes) -> Generation:
    stop, fired, count = GENERATION.unpack_from(data)
    tokens = struct.unpack_from(f"<{count}i", data, GENERATION.size)
    return Generation(data[GENERATION.size + 4 * count :].decode(), tokens, fired, STOPS[stop])


def likelihood_of(data: bytes) -> Likelihood:
    return Likelihood(*LIKELIHOOD.unpack(data))
