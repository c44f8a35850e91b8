"""A line plot as SVG, which needs no plotting library and can stand inside a page."""

import math
from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = ("#1f6feb", "#d1600a", "#1a7f37", "#8250df", "#cf222e", "#57606a")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 320, 62, 462, 34, 272

Points = Sequence[tuple[float, float]]


def line_plot(title: str, x_label: str, y_label: str, series: Mapping[str, Points]) -> str:
    everything = [point for points in series.values() for point in points]
    x_ticks, y_ticks = (_ticks(max((point[axis] for point in everything), default=1)) for axis in (0, 1))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(_LEFT + x / x_ticks[-1] * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - y / y_ticks[-1] * (_BOTTOM - _TOP), 1
        )

    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_WIDTH / 2, 20, title, 'font-weight="bold" text-anchor="middle"'),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_label, 'text-anchor="middle"'),
        _text(-(_TOP + _BOTTOM) / 2, 16, y_label, 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    parts += [_text(place(tick, 0)[0], _BOTTOM + 16, f"{tick:g}", 'text-anchor="middle"') for tick in x_ticks]
    for tick in y_ticks:
        height = place(0, tick)[1]
        parts += [
            f'<path d="M{_LEFT} {height}H{_RIGHT}" stroke="#ddd"/>',
            _text(_LEFT - 6, height + 4, f"{tick:g}", 'text-anchor="end"'),
        ]
    for index, (name, points) in enumerate(series.items()):
        colour, placed = _COLOURS[index % len(_COLOURS)], [place(*point) for point in sorted(points)]
        path = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in placed if len(placed) <= 20]
        parts.append(
            _text(_RIGHT - 4, _BOTTOM - 8 - 15 * (len(series) - 1 - index), name, f'text-anchor="end" fill="{colour}"')
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="12">{"".join(parts)}</svg>\n'
    )


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'


def _ticks(highest: float) -> list[float]:
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= highest)
    return [round(step * index, 9) for index in range(math.ceil(highest / step - 1e-9) + 1)]
