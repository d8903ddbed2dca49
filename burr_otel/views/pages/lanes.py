"""Lays out a tree of forks for `family.html`, like the branches in a graph of Git commits.

Each app gets one horizontal lane, with a dot for each step. A vertical line leads from the step
at which a fork was made down to the fork's lane. An x position is a percentage of the lane's
width, in proportion to the sequence id.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from burr_otel.analysis import Family, History, Relative, Step

_MIN_DOT_DISTANCE = 1.6


class Dot(NamedTuple):
    """A step on a lane."""

    x: float
    step: Step
    is_special: bool
    """Whether the step is the first, the last, a failure or the source of a fork."""


@dataclass
class Lane:
    """The row of one app."""

    member: Relative
    start: float
    """The x at which the lane leaves its parent's lane, or 0 if the app is not a fork."""
    end: float
    dots: list[Dot]
    failures: list[Step]
    has_parent_above: bool
    branches: list[float] = field(default_factory=list)
    """The x of each vertical line that starts on this lane."""
    crossings: list[float] = field(default_factory=list)
    """The x of each vertical line that passes through this row on its way to a lower lane."""


def lanes(history: History, family: Family) -> list[Lane]:
    """Return a lane for each member of `family`, from top to bottom."""
    apps = [member.app for member in family.members]
    rows = {app: row for row, app in enumerate(apps)}
    last_sequence_id = max((step.sequence_id for app in apps for step in app.steps), default=0)
    fork_points = {
        (history.parent_of(app), app.forked_from.sequence_id) for app in apps if app.forked_from
    }

    def x_of(sequence_id: int | None) -> float:
        return round(100 * min(sequence_id or 0, last_sequence_id) / max(last_sequence_id, 1), 2)

    result: list[Lane] = []
    for row, member in enumerate(family.members):
        app = member.app
        steps = [step for step in app.steps if not app.is_superseded(step)]
        failures = [step for step in steps if step.error]
        fork_sources = [step for step in steps if (app, step.sequence_id) in fork_points]
        dots = _dots(steps, [*steps[:1], *steps[-1:], *fork_sources, *failures], x_of)
        start = x_of(app.forked_from.sequence_id) if app.forked_from else 0.0
        end = max([start, *(dot.x for dot in dots)])

        parent = history.parent_of(app)
        has_parent_above = False
        if parent in rows and rows[parent] < row:
            has_parent_above = True
            parent_lane, *lanes_between = result[rows[parent] :]
            parent_lane.branches.append(start)
            for lane in lanes_between:
                lane.crossings.append(start)
        result.append(Lane(member, start, end, dots, failures, has_parent_above))
    return result


def _dots(steps: list[Step], special_steps: list[Step], x_of: Callable[[int], float]) -> list[Dot]:
    """Return a dot for every special step, and for as many other steps as fit between them."""
    special = [Dot(x_of(step.sequence_id), step, True) for step in dict.fromkeys(special_steps)]
    plain: list[Dot] = []
    for step in steps:
        x = x_of(step.sequence_id)
        if plain and x - plain[-1].x < _MIN_DOT_DISTANCE:
            continue
        if all(abs(x - dot.x) >= _MIN_DOT_DISTANCE for dot in special):
            plain.append(Dot(x, step, False))
    return [*plain, *special]  # SVG draws the later dots on top.
