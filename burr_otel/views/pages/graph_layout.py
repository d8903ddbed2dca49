"""Graphviz places the boxes, edges and labels of a graph. It gets their sizes, and no text."""

from __future__ import annotations

import functools
import importlib.util
import json
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from burr_otel.views.pages.transitions import Path, Transition
from burr_otel.views.text import printable

MAX_TRANSITIONS = 300
LINE_HEIGHT = 15
_MOST_ROWS_CROSSED = 1600  # by all edges together; at 7,000 a layout takes over a minute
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


def draw(path: Path) -> Drawing | None:
    """None if the graph is too tangled to lay out soon, or to read.

    Each label is a node in the middle of its edge. Beside one, it could pass for the next's.
    """
    if len(path.taken) > MAX_TRANSITIONS:
        return None
    boxes = {name: _label(_lines(name), 24, 16) for name in path.visits}
    labels = {one: _caption(one, len(steps)) for one, steps in path.taken.items()}
    number = {one: n for n, one in enumerate([*boxes, *labels])}
    ends = {one: (number[one.source], number[one.target]) for one in labels}
    rows = _rows(len(boxes), ends.values())
    length = sum(abs(rows[a] - rows[b]) for a, b in ends.values())
    if length > _MOST_ROWS_CROSSED:
        return None
    # An edge that leads up is laid out from its end, so that its label goes halfway.
    rises = {one: rows[a] > rows[b] for one, (a, b) in ends.items()}
    halves = []
    for one, pair in ends.items():
        upper, lower = pair[::-1] if rises[one] else pair
        halves += [(upper, number[one]), (number[one], lower)]
    nodes = [*boxes.values(), *labels.values()]
    sizes = tuple((node.width, node.height) for node in nodes)
    layout = _laid_out(sizes, tuple(halves), length > _MOST_ROWS_CROSSED // 5)
    nodes = [node._replace(x=x, y=y) for node, (x, y) in zip(nodes, layout.places, strict=True)]
    arrows = {}
    for n, one in enumerate(labels):
        first, second = layout.curves[2 * n : 2 * n + 2]
        first, second = (second[::-1], first[::-1]) if rises[one] else (first, second)
        label = nodes[number[one]]
        arrows[one] = Arrow(f"M{_curve(first)} L{_curve(second)}", label if label.lines else None)
    return Drawing(layout.width, layout.height, dict(zip(boxes, nodes, strict=False)), arrows)


def _lines(text: str) -> list[str]:
    wrapped = textwrap.wrap(printable(text), _CELLS_A_LINE, break_long_words=False) or [""]
    lines = [part for line in wrapped for part in chop_cells(line, _CELLS_A_LINE + 8) or [""]]
    if len(lines) > _MOST_LINES:  # names that are alike mostly differ at the end
        lines[_MOST_LINES - 2 : -1] = ["…"]
    return lines


def _label(lines: list[str], spare_width: int, spare_height: int) -> Label:
    width = max(map(cell_len, lines)) * _CELL_WIDTH + spare_width
    return Label(0, 0, round(width), len(lines) * LINE_HEIGHT + spare_height, lines)


def _caption(transition: Transition, count: int) -> Label:
    lines = [] if transition.condition == "default" else _lines(transition.condition)
    lines += [f"\N{MULTIPLICATION SIGN}{count:,}"] if count else []
    return _label(lines, 12, 6) if lines else Label(0, 0, 2, 2, [])


def _curve(points: list[str]) -> str:
    return f"{points[0]} C{' '.join(points[1:])}"


class _Layout(NamedTuple):
    width: float
    height: float
    places: list[tuple[float, float]]
    curves: list[list[str]]
    """For each edge, the points of its Bezier curves."""


def _graph(count: int, edges: Iterable[tuple[int, int]], **settings: object) -> Any:
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, **settings)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(dir="none")
    graph.add_nodes_from(range(count))
    for n, (tail, head) in enumerate(edges):
        graph.add_edge(tail, head, str(n), id=n)
    return graph


def _rows(count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """The row of each node, which is the first phase of a layout and takes no time."""
    graph = _graph(count, edges, phase=1)
    graph.layout("dot")
    return [int(graph.get_node(n).attr["rank"]) for n in range(count)]


@functools.lru_cache(maxsize=16)
def _laid_out(
    sizes: tuple[tuple[float, float], ...], edges: tuple[tuple[int, int], ...], hurries: bool
) -> _Layout:
    effort = {"nslimit": 3, "mclimit": 0.5} if hurries else {}
    graph = _graph(len(sizes), edges, nodesep=0.3, ranksep=0.33, **effort)
    for n, (width, height) in enumerate(sizes):
        graph.add_node(n, width=width / _POINTS_AN_INCH, height=height / _POINTS_AN_INCH)
    found = json.loads(graph.draw(format="json0", prog="dot"))
    left, bottom, right, top = map(float, found["bb"].split(","))

    def point(text: str) -> tuple[float, float]:
        """Graphviz counts from the bottom."""
        x, y = map(float, text.split(","))
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN, 1)

    places = {int(node["name"]): point(node["pos"]) for node in found["objects"]}
    curves = {int(edge["id"]): map(point, edge["pos"].split()) for edge in found["edges"]}
    return _Layout(
        right - left + 2 * _MARGIN,
        top - bottom + 2 * _MARGIN,
        [places[n] for n in range(len(sizes))],
        [[f"{x},{y}" for x, y in curves[n]] for n in range(len(edges))],
    )
