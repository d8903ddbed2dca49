"""A fork tree as one lane for each app. Places along a lane are in percent of its width."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from burr_otel.analysis import App, Family, History, Relative, Step

_LEAST_DISTANCE = 1.6

Point = tuple[float, Step, bool]
"""A place, its step, and whether that is an end, a failure or a branch point."""


@dataclass
class Lane:
    member: Relative
    start: float
    """Where it leaves its parent's lane, if it has one."""
    end: float
    points: list[Point]
    failures: list[Step]
    is_joined: bool
    branches: list[float] = field(default_factory=list)
    """Where lines leave it downwards."""
    crossings: list[float] = field(default_factory=list)
    """Where the lines to later lanes pass through its row."""


def lanes(history: History, family: Family) -> list[Lane]:
    apps = [member.app for member in family.members]
    last = max((step.sequence_id for app in apps for step in app.steps), default=0)
    forked = {
        (history.parent_of(app), app.forked_from.sequence_id) for app in apps if app.forked_from
    }

    def place(sequence_id: int | None) -> float:
        return round(100 * min(sequence_id or 0, last) / max(last, 1), 2)

    found: list[Lane] = []
    rows: dict[App | None, int] = {app: row for row, app in enumerate(apps)}
    for row, member in enumerate(family.members):
        app = member.app
        steps = [step for step in app.steps if not app.is_superseded(step)]
        failures = [step for step in steps if step.error]
        branching = [step for step in steps if (app, step.sequence_id) in forked]
        points = _points(steps, [*steps[:1], *steps[-1:], *branching, *failures], place)
        start = place(app.forked_from.sequence_id) if app.forked_from else 0.0
        end = max([start, *(x for x, _, _ in points)])
        above = rows.get(history.parent_of(app), row)
        found.append(Lane(member, start, end, points, failures, above < row))
        if above < row:
            found[above].branches.append(start)
            for between in found[above + 1 : row]:
                between.crossings.append(start)
    return found


def _points(steps: list[Step], special: list[Step], place: Callable[[int], float]) -> list[Point]:
    """The special steps, which come last so as to lie on top, and as many others as fit."""
    marked = {step: place(step.sequence_id) for step in special}
    plain: list[Point] = []
    for step in steps:
        x = place(step.sequence_id)
        is_free = not plain or x - plain[-1][0] >= _LEAST_DISTANCE
        if is_free and all(abs(x - other) >= _LEAST_DISTANCE for other in marked.values()):
            plain.append((x, step, False))
    return [*plain, *((x, step, True) for step, x in marked.items())]
