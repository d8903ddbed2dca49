"""Tracks a call such as `run()` on an Apache Burr app: its arguments, and why it stopped."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from burr_core.lifecycle import CallStarted


def read_call_arguments(arguments: dict[str, Any]) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """Return a call's `inputs`, `halt_before` and `halt_after`, as `CallStarted` holds them."""
    inputs = arguments.get("inputs")
    if not isinstance(inputs, dict):
        inputs = None
    return inputs, _as_tuple(arguments.get("halt_before")), _as_tuple(arguments.get("halt_after"))


def _as_tuple(halts: object) -> tuple[str, ...]:
    if isinstance(halts, str):
        return (halts,)
    if isinstance(halts, Collection):
        return tuple(halts)
    # The argument is None or an iterator. Reading an iterator would leave it empty for Apache Burr.
    return ()


@dataclass
class OpenCall:
    """A call that has started and not yet ended."""

    started: CallStarted
    is_wrapped: bool
    """True if a wrapper from `wrappers.py` ends the call, and false if Apache Burr's hook does."""
    earlier_error: BaseException | None
    """The exception that the caller was already handling when the call began."""
    steps: int = 0
    """The number of steps that have started."""
    last_action: Any = None

    def stop_reason(
        self, error: BaseException | None, next_action: Any, is_next_action_known: bool
    ) -> str | None:
        """Return the value of the `burr.stop_reason` attribute, or None if it is unknown.

        Args:
            error: The exception that ended the call, if any.
            next_action: The action that would run next. None if there is none or it is unknown.
            is_next_action_known: False if the next action could not be looked up.
        """
        method = self.started.method.value
        if isinstance(error, Exception):
            return "error"
        if error is not None:
            return "cancelled"
        if self.steps and method in ("step", "astep"):
            return "step"
        halts_after = _matches_any(self.last_action, self.started.halt_after)
        halts_before = _matches_any(next_action, self.started.halt_before)
        # If both apply, `halt_before` is reported, except by `stream_result`.
        if halts_after and method == "stream_result":
            return "halt_after"
        if halts_before:
            return "halt_before"
        if halts_after:
            return "halt_after"
        if self.started.halt_before and not is_next_action_known:
            return None
        return "no_next_action"


def _matches_any(action: Any, halts: Collection[str]) -> bool:
    """Return whether `halts` names `action`, by its name or by one of its tags."""
    if not action:
        return False
    return action.name in halts or any(f"@tag:{tag}" in halts for tag in action.tags)
