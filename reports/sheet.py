"""A chart laid out at a fixed width, with its labels and key, as a file for a paper."""

import io
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from causalcheck.reports import svg
from causalcheck.reports.drawing import (
    COLOURS,
    MARKERS,
    Band,
    Chart,
    Lettering,
    Pin,
    Primitive,
    Shade,
    Stroke,
)
from causalcheck.reports.marks import IN_A_FIGURE

ROWS_WIDTH, PANEL_WIDTH, MARGIN = 660, 400, 8
LABELS, VALUES, LINE, SAMPLE, SIZE = 170, 190, 14, 18, 11
POINTS_A_PIXEL = 0.7
"""Which makes a chart of rows as wide as a page's text, with letters of about 8 points."""
LETTER = 0.58 * SIZE


class Sheet:
    def __init__(self, chart: Chart) -> None:
        self._chart, self._shapes, self._height = chart, list[Primitive](), float(MARGIN)
        if chart.gutter:
            self._left = MARGIN + chart.gutter
            self._span = max(PANEL_WIDTH - chart.gutter, 1.2 * chart.least_width)
            self._width = self._left + self._span + 2 * MARGIN
        else:
            longest = max(len(band.label) for band in chart.bands)
            self._left = 3 * MARGIN + min(LABELS, longest * LETTER)
            self._span, self._width = ROWS_WIDTH - self._left - VALUES, ROWS_WIDTH
        self._paragraph(chart.y_label, MARGIN, "start", "ink")
        self._height += MARGIN * bool(chart.y_label)
        for band in chart.bands:
            self._band(band)
        self._paragraph(chart.x_label, self._left + self._span / 2, "middle", "ink")
        self._key()
        self._paragraph(chart.note, MARGIN, "start", "soft")
        self._height += MARGIN

    @property
    def share_of_a_line(self) -> float:
        return min(1, self._width / ROWS_WIDTH)

    def svg(self) -> bytes:
        return svg.as_file(self._chart.title, self._shapes, self._width, self._height).encode()

    def pdf(self) -> bytes:
        file, size = io.BytesIO(), (self._width * POINTS_A_PIXEL, self._height * POINTS_A_PIXEL)
        canvas = Canvas(file, size, invariant=True, initialFontName=_font().fontName)  # type: ignore[arg-type, unused-ignore]
        canvas.setTitle(self._chart.title)
        canvas.setCreator(IN_A_FIGURE)
        canvas.scale(POINTS_A_PIXEL, POINTS_A_PIXEL)
        canvas.translate(0, self._height)
        for shape in self._shapes:
            _draw(canvas, shape)
        canvas.save()
        return file.getvalue()

    def _band(self, band: Band) -> None:
        shapes = (shape for group in band.groups for shape in group.shapes)
        self._shapes += _placed(shapes, self._left, self._span, self._height)
        lines = textwrap.wrap(band.label, int(LABELS / LETTER))
        middle, right = self._height + band.height / 2, self._left + self._span + 1.5 * MARGIN
        top = max(middle - (len(lines) - 1) * LINE / 2, self._height + LINE / 2)
        for place, line in enumerate(lines):
            self._write(line, self._left - 1.5 * MARGIN, top + place * LINE, "end", "ink")
        self._write(band.value, right, middle - LINE / 2, "start", "ink")
        self._write(band.remark, right, middle + LINE / 2, "start", "soft", SIZE - 1)
        self._height += max(band.height, len(lines) * LINE)

    def _key(self) -> None:
        x = self._width
        for sample, said in self._chart.key:
            needed = SAMPLE + MARGIN + len(said) * LETTER
            if x + needed > self._width - MARGIN:
                x, self._height = MARGIN, self._height + LINE + 4
            self._shapes += _placed(sample, x, SAMPLE, self._height - LINE / 2 + 2)
            self._write(said, x + SAMPLE + 5, self._height - LINE / 2 + 2, "start", "soft")
            x += needed + MARGIN
        self._height += 4

    def _paragraph(self, text: str, x: float, anchor: str, colour: str) -> None:
        room = self._width - x if anchor == "start" else 2 * min(x, self._width - x)
        for line in textwrap.wrap(text, int((room - MARGIN) / LETTER)):
            self._write(line, x, self._height + LINE / 2, anchor, colour)
            self._height += LINE

    def _write(
        self, text: str, x: float, y: float, anchor: str, colour: str, size: float = SIZE
    ) -> None:
        self._shapes += [Lettering(x, y, text, anchor, colour, size=size)] if text else []


def _placed(
    shapes: Iterable[Primitive], left: float, span: float, top: float
) -> Iterator[Primitive]:
    for shape in shapes:
        x, y = left + shape.x * span, top + shape.y
        match shape:
            case Stroke():
                yield replace(shape, x=x, y=y, to_x=left + shape.to_x * span, to_y=top + shape.to_y)
            case Shade():
                yield replace(shape, x=x, y=y, width=shape.width * span)
            case Lettering():
                yield replace(shape, x=x + shape.shift, y=y, shift=0, size=min(SIZE, shape.size))
            case Pin():
                yield replace(shape, x=x, y=y)


def _draw(canvas: Canvas, shape: Primitive) -> None:
    """In a PDF, heights run upwards. Shades are mixed with white, as some journals bar opacity."""
    x, y = shape.x, -shape.y
    colour = _mixed(shape.colour, round(shape.opacity, 2) if isinstance(shape, Shade) else 1)
    canvas.setFillColor(colour)
    canvas.setStrokeColor(colour)
    match shape:
        case Stroke():
            canvas.setLineWidth(shape.width)
            canvas.setDash([4, 3] if shape.is_dashed else [])
            canvas.line(x, y, shape.to_x, -shape.to_y)
        case Shade():
            canvas.rect(x, y, shape.width, -shape.height, stroke=0, fill=1)
        case Pin():
            (outline, is_filled), path = MARKERS[shape.marker], canvas.beginPath()
            for place, (dx, dy) in enumerate(outline):
                (path.lineTo if place else path.moveTo)(x + dx, y - dy)
            path.close()
            canvas.setLineWidth(1.5)
            canvas.setDash([])
            canvas.drawPath(path, stroke=not is_filled, fill=is_filled)
        case Lettering():
            font = _font()
            text = "".join(
                each if ord(each) in font.face.charToGlyph else f"[U+{ord(each):04X}]"
                for each in shape.text
            )
            before = {"start": 0, "middle": 0.5, "end": 1}[shape.anchor]
            canvas.setFont(font.fontName, shape.size)
            canvas.drawString(
                x - before * font.stringWidth(text, shape.size), y - 0.35 * shape.size, text
            )


@cache
def _mixed(colour: str, opacity: float) -> tuple[float, float, float]:
    red, green, blue = (1 - opacity * (1 - n / 255) for n in bytes.fromhex(COLOURS[colour][0][1:]))
    return red, green, blue


@cache
def _font() -> TTFont:
    """Publishers ask for embedded fonts. This one comes with ReportLab."""
    font = TTFont("causalcheck", "Vera.ttf")
    registerFont(font)
    return font
