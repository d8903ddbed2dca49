"""Where things go in the report's two drawings."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from burr_otel import names
from burr_otel.analysis import App, Family, Step

_LANE, _LEFT, _TREE_WIDTH, _MOST_DOTS = 58, 24, 470, 40
_ROW, _COLUMN, _BOX_WIDTH, _BOX_HEIGHT = 62, 170, 140, 28
_LABEL_LENGTH = 18

_Edge = tuple[str, str, bool]
"""From, to, and whether it follows a failure."""


@dataclass
class Picture:
    width: int = 0
    height: int = 0
    shapes: list[dict[str, Any]] = field(default_factory=list)
    edges: list[dict[str, Any]] = field(default_factory=list)


def fork_tree(family: Family) -> Picture:
    """One lane an app, with sequence ids running from left to right."""
    last = max(
        (step.sequence_id for member in family.members for step in member.app.steps), default=0
    )
    scale = min(64, (_TREE_WIDTH - 2 * _LEFT) / max(last, 1))
    picture, lanes = Picture(_TREE_WIDTH + 60, _LANE * len(family.members) + 10), {}
    for lane, member in enumerate(family.members):
        app, y = member.app, 34 + lane * _LANE
        lanes[app.partition_key, app.app_id] = y
        steps = [step for step in app.steps if not app.is_superseded(step)]
        steps = steps if last <= _MOST_DOTS else steps[:1] + steps[1:][-1:]
        dots = [(round(_LEFT + step.sequence_id * scale), step) for step in steps]
        xs = [x for x, _ in dots] or [_LEFT]
        picture.shapes.append({"app": app, "y": y, "left": min(xs), "right": max(xs), "dots": dots})
        source = app.forked_from
        if source is not None and (above := lanes.get((source.partition_key, source.app_id))):
            x = round(_LEFT + (source.sequence_id or 0) * scale)
            picture.edges.append(
                {"path": f"M{x},{above} V{y - 14} Q{x},{y} {min(x + 14, min(xs))},{y} H{min(xs)}"}
            )
    return picture


def _edge(source: str, target: str, condition: object) -> _Edge:
    return source, target, str(condition).startswith("on_error(")


def graph(app: App, line: list[Step]) -> Picture:
    """Actions in rows by their distance from the first, with the transitions taken marked."""
    conditions: dict[_Edge, str] = {}
    for turn in app.turns:
        edges = turn.graph()[0]
        for edge in edges if isinstance(edges, list) else ():
            match edge:
                case [str(source), str(target), str(condition)]:
                    conditions[_edge(source, target, condition)] = condition
    taken: Counter[_Edge] = Counter()
    for step in line:
        if step[names.TRANSITION_FROM]:
            ends = _edge(step[names.TRANSITION_FROM], step.action, step[names.TRANSITION_CONDITION])
            taken[ends] += step.attempt == 1
            conditions[ends] = step[names.TRANSITION_CONDITION]
    visits = Counter(step.action for step in line)

    pairs = [ends[:2] for ends in conditions]
    rows = _rows([*visits, *(name for pair in pairs for name in pair)], pairs)
    width = _COLUMN * max(map(len, rows)) + 120
    picture, centres = Picture(width, _ROW * len(rows)), {}
    for depth, row in enumerate(rows):
        for column, name in enumerate(row):
            x, y = centres[name] = (
                width // 2 + round((column - (len(row) - 1) / 2) * _COLUMN),
                30 + depth * _ROW,
            )
            label = name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 1]}…"
            picture.shapes.append(
                {"name": name, "label": label, "x": x, "y": y, "visits": visits[name]}
            )
    for ends, condition in conditions.items():
        picture.edges.append(
            _arrow(centres[ends[0]], centres[ends[1]])
            | {"condition": condition, "taken": taken[ends], "on_error": ends[2]}
        )
    return picture


def _rows(actions: list[str], edges: list[tuple[str, str]]) -> list[list[str]]:
    """Each action goes below all that lead to it, leaving aside the edges that close a loop."""
    targets: dict[str, list[str]] = {name: [] for name in actions}
    for source, target in edges:
        targets[source].append(target)
    seen: set[str] = set()
    finished: list[str] = []
    pending = [(name, False) for name in reversed(targets)]
    while pending:
        name, is_done = pending.pop()
        if is_done:
            finished.append(name)
        elif name not in seen:
            seen.add(name)
            pending += [(name, True), *((target, False) for target in targets[name])]
    order = {name: n for n, name in enumerate(reversed(finished))}
    depths = dict.fromkeys(order, 0)
    for name in order:
        for target in targets[name]:
            if order[target] > order[name]:
                depths[target] = max(depths[target], depths[name] + 1)
    return [
        [name for name in order if depths[name] == depth]
        for depth in range(max(depths.values()) + 1)
    ]


def _arrow(start: tuple[int, int], end: tuple[int, int]) -> dict[str, Any]:
    (x1, y1), (x2, y2) = start, end
    if y2 - y1 == _ROW:
        y1, y2 = y1 + _BOX_HEIGHT // 2, y2 - _BOX_HEIGHT // 2
        return {"path": f"M{x1},{y1} L{x2},{y2}", "x": (x1 + x2) // 2, "y": (y1 + y2) // 2}
    # Longer edges go round the boxes: down on the right, back up on the left.
    side = 1 if y2 >= y1 else -1
    x1, x2 = x1 + side * _BOX_WIDTH // 2, x2 + side * _BOX_WIDTH // 2
    bulge = (max if side > 0 else min)(x1, x2) + side * (28 if y1 == y2 else 60)
    y1, y2 = (y1 + 7, y2 - 7) if y1 == y2 else (y1, y2)
    return {
        "path": f"M{x1},{y1} C{bulge},{y1} {bulge},{y2} {x2},{y2}",
        "x": bulge + side * 30,
        "y": (y1 + y2) // 2,
    }
