"""Graphviz places the boxes, edges and labels of a graph. It gets their sizes, and no text."""

from __future__ import annotations

import importlib.util
import json
import textwrap
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from burr_otel.views.pages.transitions import Path, Transition
from burr_otel.views.text import printable

MAX_TRANSITIONS = 300
LINE_HEIGHT = 15
_CELL_WIDTH = 7.3  # of a monospace letter at 12 px
_CELLS_A_LINE, _MOST_LINES = 24, 4
_POINTS_AN_INCH = 72
_MARGIN = 8


class Label(NamedTuple):
    """A box around its centre."""

    x: float
    y: float
    width: float
    height: float
    lines: list[str]


class Arrow(NamedTuple):
    curve: str
    label: Label | None


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: dict[str, Label]
    arrows: dict[Transition, Arrow]


def can_draw() -> bool:
    return importlib.util.find_spec("pygraphviz") is not None


def draw(path: Path) -> Drawing:
    import pygraphviz

    boxes = {name: _label(_lines(name), 24, 16) for name in path.visits}
    labels = {one: _caption(one, len(steps)) for one, steps in path.taken.items()}
    numbers = {name: number for number, name in enumerate(boxes)}
    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.3, ranksep=0.35)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    for name, box in boxes.items():
        size = {"width": box.width / _POINTS_AN_INCH, "height": box.height / _POINTS_AN_INCH}
        graph.add_node(numbers[name], **size)
    for number, (one, label) in enumerate(labels.items()):
        room = {"label": _blank(label)} if label else {}
        graph.add_edge(numbers[one.source], numbers[one.target], str(number), id=number, **room)
    laid_out = json.loads(graph.draw(format="json0", prog="dot"))
    return _read(laid_out, boxes, labels)


def _lines(text: str) -> list[str]:
    wrapped = textwrap.wrap(printable(text), _CELLS_A_LINE, break_long_words=False) or [""]
    lines = [part for line in wrapped for part in chop_cells(line, _CELLS_A_LINE + 8) or [""]]
    if len(lines) > _MOST_LINES:  # names that are alike mostly differ at the end
        lines[_MOST_LINES - 2 : -1] = ["…"]
    return lines


def _label(lines: list[str], spare_width: int, spare_height: int) -> Label:
    width = max(map(cell_len, lines)) * _CELL_WIDTH + spare_width
    return Label(0, 0, round(width), len(lines) * LINE_HEIGHT + spare_height, lines)


def _caption(transition: Transition, count: int) -> Label | None:
    lines = [] if transition.condition == "default" else _lines(transition.condition)
    lines += [f"\N{MULTIPLICATION SIGN}{count:,}"] if count else []
    return _label(lines, 10, 4) if lines else None


def _blank(label: Label) -> str:
    size = f'WIDTH="{label.width}" HEIGHT="{label.height}"'
    return f'<<TABLE BORDER="0" FIXEDSIZE="TRUE" {size}><TR><TD></TD></TR></TABLE>>'


def _read(
    laid_out: dict[str, Any], boxes: dict[str, Label], labels: dict[Transition, Label | None]
) -> Drawing:
    left, bottom, right, top = map(float, laid_out["bb"].split(","))

    def point(text: str) -> tuple[float, float]:
        """Graphviz counts from the bottom."""
        x, y = map(float, text.split(",")[-2:])
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN, 1)

    def placed(label: Label, at: str) -> Label:
        x, y = point(at)
        return label._replace(x=x, y=y)

    names, transitions, arrows = list(boxes), list(labels), {}
    for node in laid_out.get("objects", ()):
        name = names[int(node["name"])]
        boxes[name] = placed(boxes[name], node["pos"])
    for edge in laid_out.get("edges", ()):
        tip, start, *controls = ("{},{}".format(*point(one)) for one in edge["pos"].split())
        label = labels[transition := transitions[int(edge["id"])]]
        curve = f"M{start} C{' '.join(controls)} L{tip}"
        arrows[transition] = Arrow(curve, label and placed(label, edge["lp"]))
    return Drawing(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN, boxes, arrows)
