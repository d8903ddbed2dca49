"""This module finds how far to compare two branches, if one of them is paused behind the other.

A fork often runs only a turn or two, while its parent went on for many. What the parent did later
is no difference between them, because the fork has not got there yet.
"""

from __future__ import annotations

from itertools import groupby

from burr_otel.history.apps import App, Step

_PAUSED_OUTCOMES = "halt_before", "halt_after", "step"
"""The outcomes of a turn after which the app waits to be called again."""


def waiting_for(outcome: str, next_action: str | None) -> str | None:
    """Return the action before which an app is paused, given how its last turn ended, or None."""
    return next_action if outcome in _PAUSED_OUTCOMES else None


def action_after_pause(app: App) -> str | None:
    """Return the action before which `app` is paused, or None if it is not paused."""
    return waiting_for(app.outcome, app.next_action)


def steps_as_far_as(paused: list[Step], other: list[Step], are_alike: bool) -> int:
    """Return how many of the `other` steps correspond to those of a paused branch.

    Args:
        paused: The steps of the paused branch since the two parted.
        other: The steps of the other branch since then.
        are_alike: Whether each paused step made the same changes as its counterpart.
    """
    if are_alike:
        completed = [index for index, step in enumerate(other) if step.status == "completed"]
        count = sum(step.status == "completed" for step in paused)
        return completed[count - 1] + 1 if count else 0
    # Once they differ, only whole turns correspond, because each begins with the same inputs.
    paused_turns, other_turns = _turns(paused), _turns(other)
    if _is_run_step_by_step(paused) != _is_run_step_by_step(other):
        return len(other)
    return sum(map(len, other_turns[: len(paused_turns)]))


def _turns(steps: list[Step]) -> list[list[Step]]:
    return [list(turn) for _, turn in groupby(steps, key=lambda step: step.span.parent)]


def _is_run_step_by_step(steps: list[Step]) -> bool:
    return bool(steps) and steps[-1].app.outcome == "step"
