"""Draws the P99s as bars, in an SVG file."""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import indent, tostring

from extender.replay.chart import add_element, new_svg

_LEFT, _RIGHT, _TOP, _ROW = 200, 650, 56, 22
_SHORTEST_MS, _LONGEST_MS = 10, 10_000
_OURS, _OTHERS = "#0072b2", "#999999"


def draw(p99s: Mapping[str, Mapping[str, float]], objective_ms: float) -> str:
    """The scale is logarithmic, because an overloaded node is slower by powers of ten."""

    def x_of(ms: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(max(ms / _SHORTEST_MS, 1), _LONGEST_MS / _SHORTEST_MS)

    bottom = _TOP + _ROW * sum(1 + len(each) for each in p99s.values())
    svg = new_svg(
        "The payment service's P99, measured: the median of the seeds (logarithmic scale)", bottom + 36
    )
    for ms in (10, 100, 1000, 10_000):
        add_element(svg, "line", x1=x_of(ms), x2=x_of(ms), y1=_TOP, y2=bottom, stroke="#ddd")
        add_element(svg, "text", f"{ms:,} ms", x=x_of(ms), y=bottom + 18, text_anchor="middle")
    y, objective = _TOP, x_of(objective_ms)
    for title, by_name in p99s.items():
        add_element(svg, "text", title, x=12, y=y + 16, font_weight="bold")
        for name, p99 in by_name.items():
            y += _ROW
            colour = _OURS if name.startswith("slo-extender") else _OTHERS
            add_element(svg, "text", name, x=_LEFT - 8, y=y + 14, text_anchor="end")
            add_element(svg, "rect", x=_LEFT, y=y + 2, width=x_of(p99) - _LEFT, height=_ROW - 6, fill=colour)
            add_element(svg, "text", f"{p99:,.0f} ms", x=max(x_of(p99), objective) + 6, y=y + 14)
        y += _ROW
    dashed = {"stroke": "#d55e00", "stroke_dasharray": "4 3"}
    add_element(svg, "line", None, x1=objective, x2=objective, y1=_TOP, y2=bottom, **dashed)
    add_element(svg, "text", "objective", x=objective, y=_TOP - 6, text_anchor="middle", fill="#d55e00")
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"
