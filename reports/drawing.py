"""The one description of a figure, from which the page, the SVG and the PDF are all drawn.

Across, a place is a fraction of the plot's width, and down it is in pixels. So a figure fits any
screen, and its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

Outline = Sequence[tuple[float, float]]
TEXT_SIZE = 12
COLOURS = {
    "ink": ("#1b1f24", "#e8eaed"),
    "soft": ("#57606a", "#a7b0ba"),
    "faint": ("#dfe3e8", "#343b44"),
    "paper": ("#ffffff", "#1a1e24"),
    "supported": ("#11693f", "#62d398"),
    "refuted": ("#b3261e", "#ff9b91"),
    "inconclusive": ("#57606a", "#a7b0ba"),
    "published": ("#8a5700", "#f0bd5e"),
    "blue": ("#1f5fbf", "#85b6ff"),
    "rise": ("#f0913c", "#a85412"),
    "fall": ("#6aa6ee", "#2562b8"),
}
"""In the light theme, which the exports use too, and in the dark."""


def _ring(corners: int, radius: float, turn: float = 0) -> Outline:
    angles = (2 * math.pi * (corner / corners + turn) for corner in range(corners))
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for angle in angles]


_QUARTER_TURNS = (1, 0), (0, 1), (-1, 0), (0, -1)
_ARM = [(0, -2.3), (3.4, -5.7), (5.7, -3.4)]
_CROSS = [(x * c - y * s, x * s + y * c) for c, s in _QUARTER_TURNS for x, y in _ARM]
MARKERS: dict[str, tuple[Outline, bool]] = {
    "disc": (_ring(24, 5), True),
    "ring": (_ring(24, 4.5), False),
    "cross": (_CROSS, True),
    "square": (_ring(4, 4.6, 1 / 8), True),
    "diamond": (_ring(4, 6), False),
    "triangle": (_ring(3, 5.5), False),
    "dot": (_ring(12, 2.3), True),
}
"""Each one's outline, and whether it is filled. Shape carries a meaning, and colour repeats it."""


@dataclass(frozen=True, slots=True)
class Stroke:
    x: float
    y: float
    to_x: float
    to_y: float
    colour: str
    width: float = 1
    is_dashed: bool = False


@dataclass(frozen=True, slots=True)
class Pin:
    x: float
    y: float
    marker: str
    colour: str


@dataclass(frozen=True, slots=True)
class Shade:
    x: float
    y: float
    width: float
    height: float
    colour: str
    opacity: float


@dataclass(frozen=True, slots=True)
class Lettering:
    x: float
    y: float
    """Of the middle of the letters."""
    text: str
    anchor: str = "middle"
    colour: str = "soft"
    shift: float = 0
    """Across, in pixels."""
    size: float = TEXT_SIZE


Primitive = Stroke | Pin | Shade | Lettering


@dataclass(frozen=True)
class Tags:
    """What the page's filter knows a thing by. It passes any test that it has no tag for."""

    settings: Sequence[str] = ()
    verdict: str | None = None
    claim: str | None = None


@dataclass(frozen=True)
class ShapeGroup:
    shapes: Sequence[Primitive]
    tags: Tags = Tags()
    tooltip: str = ""


@dataclass(frozen=True)
class Band:
    """A strip across the plot: a row with its label and value, an axis, or a whole panel."""

    height: float
    groups: Sequence[ShapeGroup]
    label: str = ""
    value: str = ""
    remark: str = ""
    """Under the value: the row's verdict and rows, or why it cannot be tested."""
    tags: Tags = Tags()


@dataclass(frozen=True)
class Chart:
    title: str
    bands: Sequence[Band]
    x_label: str
    y_label: str = ""
    key: Sequence[tuple[Sequence[Primitive], str]] = ()
    """Samples, drawn about a height of 0, and what each stands for."""
    note: str = ""
    gutter: float = 0
    """Pixels left of a panel, for its labels. A chart of rows has none."""
    least_width: float = 0
    tags: Tags = field(default_factory=Tags)


@dataclass(frozen=True)
class Ruler:
    """Places values between 0 and 1."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float]) -> Self:
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        margin = 0.06 * (high - low) or abs(high) or 1
        return cls(low - margin, high + margin)

    def __call__(self, value: float) -> float:
        return min(1, max(0, (value - self.low) / (self.high - self.low)))

    @property
    def ticks(self) -> list[float]:
        """Two to six round values."""
        span = self.high - self.low
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(power * each for each in (1, 2, 5, 10) if span / (power * each) < 6)
        return [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]
