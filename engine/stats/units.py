"""What a metric's numbers mean, and how to print them."""

import math
import re
from dataclasses import dataclass

from causalcheck.engine.stats.effect import DOWN, UNBOUNDED, UP, Bounds, Effect

FAILS = "never does the task"
PERCENTAGE_POINTS = "percentage points"
SMALLEST_SHOWN = 1e-5


@dataclass(frozen=True)
class Unit:
    name: str
    """Of a change, as it follows the number."""
    bounds: Bounds = UNBOUNDED
    at_lowest: str | None = None
    at_highest: str | None = None
    """What a model with that score does, starting with "never" or "always"."""
    score_in: str | None = None
    """What follows a score, if not the name."""
    of: str = "score"
    """What is measured, as it follows "the" in a sentence."""

    @property
    def label_of_a_change(self) -> str:
        return f"change in the {self.of} ({self.name})"

    def at_limit(self, effect: Effect, margin: float) -> str | None:
        """What it says of the unedited model if its score is within `margin` of a bound."""
        for side, does in ((DOWN, self.at_lowest), (UP, self.at_highest)):
            if does and effect.room(side) < margin:
                nearly = "almost " if effect.room(side) > 1e-9 else ""
                score = f"{effect.baseline:z.3g}{self.score_in or ' ' + self.name}"
                return f"The unedited model {nearly}{does} here ({score})"
        return None


def decimals(smallest_effect: float) -> int:
    """Enough to show an effect of that size: some metrics run to 100, and some to 1."""
    return 2 if smallest_effect >= 0.1 else 4


def figure(value: float, smallest_effect: float, sign: str = "+") -> str:
    """A small value gets the digits that show its sign."""
    places = decimals(smallest_effect)
    if SMALLEST_SHOWN <= abs(value) < 10**-places / 2:
        places = -math.floor(math.log10(abs(value)))
    return f"{value:{sign}z.{places}f}"


def amount(value: float, smallest_effect: float, effect: Effect, sign: str = "") -> str:
    """A measured value with its unit, as in "1.79 nats"."""
    return in_unit(figure(value, smallest_effect, sign), effect)


def movement(effect: Effect, smallest_effect: float) -> str:
    """What the score does, as in "rises by 1.79 nats"."""
    if abs(effect.estimate) < SMALLEST_SHOWN:
        return "does not change"
    size = amount(abs(effect.estimate), smallest_effect, effect)
    return f"{'rises' if effect.estimate > 0 else 'falls'} by {size}"


def counted(count: int, noun: str) -> str:
    """`noun` is a plural that ends in s."""
    return f"{count:,} {noun.removesuffix('s') if count == 1 else noun}"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def p_value(p: float) -> str:
    """Further out, the approximations say nothing of the digits."""
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def p_cell(p: float) -> str:
    """For a column of a table."""
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def in_unit(number: str | float, effect: Effect) -> str:
    text = number if isinstance(number, str) else f"{number:g}"
    unit = re.sub(r"s( a token)?$", r"\1", effect.unit) if text == "1" else effect.unit
    return f"{text} {unit}".rstrip()
