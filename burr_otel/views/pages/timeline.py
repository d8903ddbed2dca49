"""Lays out the timeline of a turn for `step.html`: a bar for each step, and for each of its calls.

A position is a percentage of the timeline's width.
"""

from __future__ import annotations

from typing import NamedTuple

from burr_otel.analysis import Step
from burr_otel.reading.span_content import BLOCK_NAME

STEPS_PER_TIMELINE = 40
"""A longer turn is divided into several timelines, and a step's page shows the one that has it."""
_CALLS_PER_STEP = 8
_MIN_WIDTH = 0.6


class Bar(NamedTuple):
    """One row of a timeline."""

    kind: str
    """`step`, `model` for a call to a model, or `block` for a traced function or block."""
    label: str
    step: Step
    seconds: float
    has_failed: bool
    x: float
    width: float


class Timeline(NamedTuple):
    """The bars of some steps."""

    seconds: float
    rows: list[tuple[Bar, list[Bar], int]]
    """The bar of each step, the bars of its first calls, and the number of its other calls."""


def steps_around(step: Step, steps_of_turn: list[Step]) -> tuple[Step, ...]:
    """Return the steps of the timeline that has `step`."""
    first = steps_of_turn.index(step) // STEPS_PER_TIMELINE * STEPS_PER_TIMELINE
    return tuple(steps_of_turn[first : first + STEPS_PER_TIMELINE])


def timeline(steps: tuple[Step, ...]) -> Timeline:
    """Return the timeline of consecutive steps of one turn."""
    first = min(step.span.start for step in steps)
    length = max(max(step.span.end for step in steps) - first, 1)

    def bar(kind: str, label: str, step: Step, start: int, end: int, error: str | None) -> Bar:
        # A child may have run on a machine whose clock differs, so keep its bar in the picture.
        x = min(max(100 * (start - first) / length, 0), 100 - _MIN_WIDTH)
        width = min(max(100 * (end - start) / length, _MIN_WIDTH), 100 - x)
        return Bar(
            kind, label, step, (end - start) / 1e9, bool(error), round(x, 2), round(width, 2)
        )

    rows = []
    for step in steps:
        bars = []
        for span in step.inner_spans:
            if name := span.attributes.get(BLOCK_NAME):
                bars.append(bar("block", name, step, span.start, span.end, span.error))
        for call in (*step.calls, *(call for call in step.own_calls if call.is_replayed)):
            model = call.usage.model or "a model"
            bars.append(bar("model", model, step, call.start, call.end, call.error))
        bars.sort(key=lambda one: one.x)
        step_bar = bar("step", step.action, step, step.span.start, step.span.end, step.error)
        rows.append((step_bar, bars[:_CALLS_PER_STEP], len(bars[_CALLS_PER_STEP:])))
    return Timeline(length / 1e9, rows)
