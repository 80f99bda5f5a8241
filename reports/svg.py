"""Shapes as SVG: inside the page, where they stretch and follow the theme, and as a file."""

import re
from collections.abc import Iterable

from markupsafe import Markup, escape

from causalcheck.reports.drawing import (
    COLOURS,
    MARKERS,
    TEXT_SIZE,
    Lettering,
    Outline,
    Pin,
    Primitive,
    Shade,
    Stroke,
)
from causalcheck.reports.marks import IN_A_FIGURE

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def inline(shapes: Iterable[Primitive]) -> Markup:
    """Each shape's class is its colour. The page defines the markers once."""
    return Markup("".join(_element(shape, is_inline=True) for shape in shapes))


def marker_definitions() -> Markup:
    polygons = (
        f'<polygon id="m-{name}" points="{_points(outline)}" {_paint(filled, "currentColor")}/>'
        for name, (outline, filled) in MARKERS.items()
    )
    return Markup("".join(polygons))


def as_file(title: str, shapes: Iterable[Primitive], width: float, height: float) -> str:
    """`shapes` are placed in pixels."""
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="{TEXT_SIZE}"><title>{_text(title)}</title>'
    )
    elements = (_element(shape, is_inline=False) for shape in shapes)
    return "\n".join([f"<!-- {IN_A_FIGURE} -->", opening, *elements, "</svg>\n"])


def _element(shape: Primitive, is_inline: bool) -> str:
    def across(x: float) -> str:
        return f"{100 * x:.4g}%" if is_inline else f"{x:.1f}"

    colour, y = COLOURS[shape.colour][0], f"{round(shape.y, 1):g}"
    paint = "stroke" if isinstance(shape, Stroke) else "fill"
    painted = f'class="c-{shape.colour}"' if is_inline else f'{paint}="{colour}"'
    at = f'x="{across(shape.x)}" y="{y}"'
    match shape:
        case Stroke():
            ends = f'x1="{across(shape.x)}" y1="{y}" '
            ends += f'x2="{across(shape.to_x)}" y2="{round(shape.to_y, 1):g}"'
            style = f' stroke-width="{shape.width:g}"' * (shape.width != 1)
            style += ' stroke-dasharray="4 3"' * shape.is_dashed
            return f"<line {ends} {painted}{style}/>"
        case Shade():
            size = f'width="{across(shape.width)}" height="{shape.height:g}"'
            return f'<rect {at} {size} {painted} opacity="{shape.opacity:.2f}"/>'
        case Pin() if is_inline:
            return f'<use href="#m-{shape.marker}" {at} {painted}/>'
        case Pin():
            outline, is_filled = MARKERS[shape.marker]
            points = _points([(shape.x + dx, shape.y + dy) for dx, dy in outline])
            return f'<polygon points="{points}" {_paint(is_filled, colour)}/>'
        case Lettering():
            style = f' dx="{shape.shift:g}"' * bool(shape.shift)
            style += f' font-size="{shape.size:g}"' * (shape.size != TEXT_SIZE)
            anchor = f'dy=".35em" text-anchor="{shape.anchor}"'
            return f"<text {at} {anchor} {painted}{style}>{_text(shape.text)}</text>"


def _paint(is_filled: bool, colour: str) -> str:
    return f'fill="{colour}"' if is_filled else f'fill="none" stroke="{colour}" stroke-width="1.5"'


def _points(outline: Outline) -> str:
    return " ".join(f"{x:z.1f},{y:z.1f}" for x, y in outline)


def _text(text: str) -> str:
    return str(escape(NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)))
