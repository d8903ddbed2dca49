"""Computes where the boxes, arrows and labels of an app's graph go, for `graph.html` to draw.

Graphviz does the layout. It gets only numbered nodes and their sizes, so it never interprets a
user's text. A transition's label is laid out as a node in the middle of the arrow, which makes the
arrow two edges. Graphviz would put an ordinary label beside its arrow, where a reader could take
it for the label of the next one.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from burr_otel.views.pages.transitions import GraphPath, Transition
from burr_otel.views.text import printable

MAX_TRANSITIONS = 300
# The layout time depends on how many rows all the edges cross in total. At 7,000 it takes over a
# minute.
_MAX_ROWS_CROSSED = 1600
_MAX_ROWS_CROSSED_AT_FULL_EFFORT = _MAX_ROWS_CROSSED // 5

# Lengths are in pixels, which Graphviz calls points.
LINE_HEIGHT = 15
_CHARACTER_WIDTH = 7.3  # in a monospace font of 12 px
_MARGIN = 8
_POINTS_PER_INCH = 72

_CHARACTERS_PER_LINE = 24
_MAX_WORD_LENGTH = 32
_MAX_LINES = 4

_Edge = tuple[int, int]
"""The numbers of the nodes at which an edge starts and ends."""
_Point = tuple[float, float]


class Box(NamedTuple):
    """A rectangle with lines of text in it. `x` and `y` are its centre."""

    x: float
    y: float
    width: float
    height: float
    lines: list[str]


class Arrow(NamedTuple):
    """A transition. `curve` is the `d` attribute of an SVG path."""

    curve: str
    label: Box | None


class Drawing(NamedTuple):
    """A whole graph, with a box for each action and an arrow for each transition."""

    width: float
    height: float
    boxes: dict[str, Box]
    arrows: dict[Transition, Arrow]


def can_draw() -> bool:
    """Return whether the optional Graphviz package is installed."""
    return importlib.util.find_spec("pygraphviz") is not None


def draw(path: GraphPath) -> Drawing | None:
    """Lay out the graph of `path`. Return None if it would be unreadable, or take too long."""
    if len(path.taken) > MAX_TRANSITIONS:
        return None
    # Each action and each transition is a node, and Graphviz knows it by its number.
    boxes: dict[str | Transition, Box] = {action: _action_box(action) for action in path.visits}
    for transition, steps in path.taken.items():
        boxes[transition] = _label_box(transition, len(steps))
    numbers = {node: number for number, node in enumerate(boxes)}

    edges = [(numbers[transition.source], numbers[transition.target]) for transition in path.taken]
    rows = _assign_rows(len(path.visits), edges)
    rows_crossed = sum(abs(rows[source] - rows[target]) for source, target in edges)
    if rows_crossed > _MAX_ROWS_CROSSED:
        return None

    # An arrow that points up is laid out backwards, so that its label lands halfway along it.
    upward: set[Transition] = set()
    half_edges: list[_Edge] = []
    for transition, (start, end) in zip(path.taken, edges, strict=True):
        if rows[start] > rows[end]:
            upward.add(transition)
            start, end = end, start
        half_edges += [(start, numbers[transition]), (numbers[transition], end)]

    sizes = tuple((box.width, box.height) for box in boxes.values())
    low_effort = rows_crossed > _MAX_ROWS_CROSSED_AT_FULL_EFFORT
    layout = _lay_out(sizes, tuple(half_edges), low_effort)
    for node, (x, y) in zip(numbers, layout.centres, strict=True):
        boxes[node] = boxes[node]._replace(x=x, y=y)

    arrows = {}
    for index, transition in enumerate(path.taken):
        first_half, second_half = layout.curves[2 * index : 2 * index + 2]
        if transition in upward:
            first_half, second_half = second_half[::-1], first_half[::-1]
        curve = f"M{_svg_curve(first_half)} L{_svg_curve(second_half)}"
        label = boxes[transition]
        arrows[transition] = Arrow(curve, label if label.lines else None)
    action_boxes = {action: boxes[action] for action in path.visits}
    return Drawing(layout.width, layout.height, action_boxes, arrows)


def _action_box(action: str) -> Box:
    return _box_around(_wrap(action), extra_width=24, extra_height=16)


def _label_box(transition: Transition, times_taken: int) -> Box:
    lines = []
    if transition.condition != "default":
        lines += _wrap(transition.condition)
    if times_taken:
        lines.append(f"\N{MULTIPLICATION SIGN}{times_taken:,}")
    if not lines:  # The arrow still needs a node in its middle.
        return Box(0, 0, 2, 2, [])
    return _box_around(lines, extra_width=12, extra_height=6)


def _box_around(lines: list[str], extra_width: int, extra_height: int) -> Box:
    width = max(map(cell_len, lines)) * _CHARACTER_WIDTH + extra_width
    return Box(0, 0, round(width), len(lines) * LINE_HEIGHT + extra_height, lines)


def _wrap(text: str) -> list[str]:
    lines = []
    for line in textwrap.wrap(printable(text), _CHARACTERS_PER_LINE, break_long_words=False):
        lines += chop_cells(line, _MAX_WORD_LENGTH) or [""]
    if len(lines) > _MAX_LINES:  # Keep the last line, because similar names tend to differ there.
        lines[_MAX_LINES - 2 : -1] = ["…"]
    return lines or [""]


def _svg_curve(points: list[_Point]) -> str:
    start, *controls = (f"{x},{y}" for x, y in points)
    return f"{start} C{' '.join(controls)}"


class _Layout(NamedTuple):
    width: float
    height: float
    centres: list[_Point]
    """The centre of each node."""
    curves: list[list[_Point]]
    """The points of each edge's Bezier curves."""


def _new_graph(node_count: int, edges: Iterable[_Edge], **settings: object) -> Any:
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, **settings)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(dir="none")
    graph.add_nodes_from(range(node_count))
    for number, (start, end) in enumerate(edges):
        graph.add_edge(start, end, str(number), id=number)
    return graph


def _assign_rows(node_count: int, edges: Iterable[_Edge]) -> list[int]:
    """Return the row of each node. This runs only the first phase of a layout, which is fast."""
    graph = _new_graph(node_count, edges, phase=1)
    graph.layout("dot")
    return [int(graph.get_node(number).attr["rank"]) for number in range(node_count)]


@functools.lru_cache(maxsize=16)
def _lay_out(
    sizes: tuple[tuple[float, float], ...], edges: tuple[_Edge, ...], low_effort: bool
) -> _Layout:
    """Run Graphviz on nodes with the given widths and heights."""
    iteration_limits = {"nslimit": 3, "mclimit": 0.5} if low_effort else {}
    graph = _new_graph(len(sizes), edges, nodesep=0.3, ranksep=0.33, **iteration_limits)
    for number, (width, height) in enumerate(sizes):
        graph.add_node(number, width=width / _POINTS_PER_INCH, height=height / _POINTS_PER_INCH)
    output = json.loads(graph.draw(format="json0", prog="dot"))
    left, bottom, right, top = map(float, output["bb"].split(","))

    def svg_point(position: str) -> _Point:
        x, y = map(float, position.split(","))
        # Graphviz measures y from the bottom, and SVG from the top.
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN, 1)

    centres = {int(node["name"]): svg_point(node["pos"]) for node in output["objects"]}
    curves = {
        int(edge["id"]): list(map(svg_point, edge["pos"].split())) for edge in output["edges"]
    }
    return _Layout(
        width=right - left + 2 * _MARGIN,
        height=top - bottom + 2 * _MARGIN,
        centres=[centres[number] for number in range(len(sizes))],
        curves=[curves[number] for number in range(len(edges))],
    )
