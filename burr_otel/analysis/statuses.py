"""This module says where an app stands after its last turn: waiting, finished or failed."""

from __future__ import annotations

from burr_otel.history.apps import App, Turn

STATUSES = "running", "waiting", "finished", "failed"

FAILED_OUTCOMES = "error", "max_steps"
"""The outcomes of a turn that ended with an error."""
_UNFINISHED_OUTCOMES = "cancelled", "unknown"


def status_after_last_turn(app: App) -> str:
    """Return the app's status, provided that its last turn is not running any more."""
    outcome = app.outcome
    if outcome in FAILED_OUTCOMES or outcome in _UNFINISHED_OUTCOMES:
        return "failed"
    if outcome == "no_next_action":
        return "finished"
    if outcome == "halt_before" or app.next_action or _has_way_forward(app.last_turn):
        return "waiting"
    return "finished"


def _has_way_forward(turn: Turn) -> bool:
    """Return whether a transition leads on from the turn's last action.

    A span names no next action if finding it would mean calling a condition of the user's again.
    """
    transitions, _ = turn.graph()
    if not turn.steps or type(transitions) is not list:
        return False
    last_action = turn.steps[-1].action
    conditions = [
        edge[-1] for edge in transitions if type(edge) is list and edge[:1] == [last_action]
    ]
    return any(not str(condition).startswith("on_error(") for condition in conditions)
