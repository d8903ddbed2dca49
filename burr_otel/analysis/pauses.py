"""This module finds how far to compare two branches, if one of them is paused behind the other.

A fork often runs only a turn or two, while its parent went on for many. What the parent did later
is no difference between them, because the fork has not got there yet.
"""

from __future__ import annotations

from burr_otel.history.apps import App, Step
from burr_otel.reading.spans import SpanKey

_PAUSED_OUTCOMES = "halt_before", "halt_after", "step"
"""The outcomes of a turn after which the app waits to be called again."""


def waiting_for(outcome: str, next_action: str | None) -> str | None:
    """Return the action before which an app is paused, given how its last turn ended, or None."""
    return next_action if outcome in _PAUSED_OUTCOMES else None


def action_after_pause(app: App) -> str | None:
    """Return the action before which `app` is paused, or None if it is not paused."""
    return waiting_for(app.outcome, app.next_action)


def steps_as_far_as(
    paused: list[Step], next_action: str, other: list[Step], are_alike: bool
) -> int:
    """Return how many of the `other` steps correspond to those of a paused branch.

    Args:
        paused: The steps of the paused branch since the two parted.
        next_action: The action before which it is paused.
        other: The steps of the other branch since then.
        are_alike: Whether each paused step made the same changes as its counterpart.
    """
    if are_alike:
        completed = [index for index, step in enumerate(other) if step.status == "completed"]
        count = sum(step.status == "completed" for step in paused)
        return completed[count - 1] + 1 if count else 0
    # Once they differ, the other has gone as far when it comes to the same action once more than
    # the paused branch did, or when it takes one more set of inputs.
    further_runs = _runs_of(next_action, other)[len(_runs_of(next_action, paused)) :]
    further_inputs = _first_inputs_of_turns(other)[len(_first_inputs_of_turns(paused)) :]
    return min([len(other), *further_runs, *further_inputs])


def _runs_of(action: str, steps: list[Step]) -> list[int]:
    return [at for at, step in enumerate(steps) if step.action == action and step.attempt == 1]


def _first_inputs_of_turns(steps: list[Step]) -> list[int]:
    """Return the position of the first step in each turn that took an input."""
    positions: dict[SpanKey, int] = {}
    for position, step in enumerate(steps):
        if step.inputs:
            positions.setdefault(step.span.parent, position)
    return list(positions.values())
