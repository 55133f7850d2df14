"""Draws exposure against node count, as an SVG file that needs nothing else."""

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from extender.policy.suggest import printable
from extender.replay.engine import SizedOutcome

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 64, 696, 48, 340
_LEGEND_LINE = 20
# Okabe and Ito's colours, which stay apart for colour-blind readers; the dashes do so in print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("none", "8 4", "2 3", "10 3 2 3")


def _ticks(low: float, high: float, finest: float) -> list[float]:
    rough = max((high - low) / 6, finest)
    power = 10 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def add_element(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    values = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, values)
    element.text = text and printable(text, 100)
    return element


def new_svg(title: str, height: int) -> Element:
    frame = {"viewBox": f"0 0 {_WIDTH} {height}", "width": str(_WIDTH), "role": "img"}
    svg = Element("svg", frame | {"font-family": "sans-serif", "font-size": "13"})
    svg.set("xmlns", "http://www.w3.org/2000/svg")
    add_element(svg, "title", title)
    add_element(svg, "rect", width="100%", height="100%", fill="white")
    add_element(svg, "text", title, x=_LEFT, y=26, font_size=15, font_weight="bold")
    return svg


def draw(title: str, curves: Mapping[str, Sequence[SizedOutcome]]) -> str:
    points = [point for curve in curves.values() for point in curve]
    across = _ticks(min(each.nodes for each in points), max(each.nodes for each in points), 1)
    up = _ticks(0, max(each.outcome.total for each in points), 0.01)

    def x_of(nodes: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (nodes - across[0]) / (across[-1] - across[0])

    def y_of(total: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * total / up[-1]

    svg = new_svg(title, _BOTTOM + 64 + _LEGEND_LINE * len(curves))
    for total in up:
        add_element(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y_of(total), y2=y_of(total), stroke="#ddd")
        add_element(svg, "text", f"{total:g}%", x=_LEFT - 6, y=y_of(total) + 4, text_anchor="end")
    for nodes in across:
        add_element(svg, "text", f"{nodes:g}", x=x_of(nodes), y=_BOTTOM + 20, text_anchor="middle")
    add_element(svg, "text", "nodes", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 40, text_anchor="middle")
    turned = f"translate(16 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
    add_element(svg, "text", "CPU demand exposed or unplaced", transform=turned, text_anchor="middle")
    for index, (name, curve) in enumerate(curves.items()):
        colour, dashes = _COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)]
        pen = add_element(svg, "g", fill="none", stroke=colour, stroke_width=2, stroke_dasharray=dashes)
        places = [(x_of(each.nodes), y_of(each.outcome.total)) for each in sorted(curve)]
        add_element(pen, "polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in places))
        for x, y in places:
            add_element(svg, "circle", cx=x, cy=y, r=3, fill=colour)
        line = _BOTTOM + 60 + _LEGEND_LINE * index
        add_element(pen, "line", x1=_LEFT, x2=_LEFT + 36, y1=line, y2=line)
        add_element(svg, "text", name, x=_LEFT + 44, y=line + 4)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"
