"""How tokens are drawn, and what their noise depends on."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    """0 is greedy, whatever the rest."""
    top_p: float = 1.0
    """A token can be drawn if the likelier ones, at that temperature, hold less than this."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise CausalcheckError(
                f"temperature is {self.temperature!r}. Give a number above 0, or 0 for greedy "
                "decoding."
            )
        if not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise CausalcheckError(f"top_p is {self.top_p!r}. Give a number above 0, up to 1.")
        if not isinstance(self.seed, Integral):
            raise CausalcheckError(f"seed is {self.seed!r}. Give a whole number.")
        for key, kind in (("temperature", float), ("top_p", float), ("seed", int)):
            object.__setattr__(self, key, kind(getattr(self, key)))

    def noise_key(self, prompt: tuple[int, ...], sample: int) -> int:
        """63 bits that decide a sample's noise at every position. The arm has no part in them."""
        return int(digest(self.seed, prompt, sample)[:16], 16) >> 1
