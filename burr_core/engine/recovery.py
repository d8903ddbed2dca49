"""Decides what follows when an action fails: a retry, a fallback, or nothing.

A retry runs the same action again after a wait, as the action's `Retry` policy allows. A fallback
is the action that an `on_error` transition leads to. Either one runs as a step of its own.
"""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import Any

from burr_core.action.driver import CallClosed
from burr_core.errors import ErrorStandIn
from burr_core.graph import Graph
from burr_core.lifecycle.events import StepStatus
from burr_core.lifecycle.internal import is_from_a_hook
from burr_core.types import Attempt, Cause
from burr_core.visibility.external import skips_waits

stop_waiting_event: ContextVar[Any] = ContextVar("burr_interruption", default=None)
"""Holds a `threading.Event` that ends the wait before a retry, or None.

Ctrl-C reaches only the main thread, so a parallel action sets this event to stop its workers.
"""


class RecoveryPlanner:
    """A helper of one step that counts its action's attempts and chooses a retry or a fallback.

    A step has one only if its action has a `Retry` or an `on_error` transition, or if a retry or a
    fallback is pending.
    """

    recovery: Attempt | None = None
    """The retry or the fallback that `record_failure` chose, if it found one."""
    _has_given_up = False
    """True if the action itself failed, and neither a retry nor a fallback applies."""

    def __init__(self, graph: Graph, action_name: str, pending: Attempt | None) -> None:
        self._graph = graph
        self._retry = graph.policy_of(action_name).retry
        if pending is not None and pending.action == action_name:
            self._current = pending
        else:
            self._current = Attempt(action_name)

    @property
    def attempt(self) -> Attempt | None:
        """The `attempt` for hooks. It is None unless the action has a `Retry` or is a fallback."""
        if self._retry or self._current.cause:
            return self._current
        return None

    async def back_off(self, is_async: bool, previous_error: BaseException | None) -> None:
        """Wait as long as the retry policy asks, if this step is a retry.

        `previous_error` may ask for a longer wait, as with a `Retry-After` header.

        Raises:
            CallClosed: The `stop_waiting_event` event was set.
        """
        if self._retry is None or self._current.number == 1 or skips_waits():
            return
        seconds = max(
            self._retry.wait_after(self._current.number - 1),
            self._retry.wait_requested_by(previous_error),
        )
        self._current = self._current._replace(waited=seconds)
        stop_event = stop_waiting_event.get()
        if is_async:
            import asyncio

            await asyncio.sleep(seconds)
        elif stop_event is None:
            time.sleep(seconds)
        else:
            stop_event.wait(seconds)
        if stop_event is not None and stop_event.is_set():
            raise CallClosed

    def record_failure(self, error: Exception, may_retry: bool) -> None:
        """Choose the retry or the fallback for the action's `error`, and keep it in `recovery`."""
        self.recovery = self.find_recovery(error, may_retry)
        self._has_given_up = self.recovery is None and not is_from_a_hook(error)

    def find_recovery(self, error: Exception, may_retry: bool) -> Attempt | None:
        """Return the retry that applies to `error`, or else the fallback, or else None."""
        # If a hook raised the error, the action may well have done its work already.
        if is_from_a_hook(error):
            return None
        action_name, number, cause, _ = self._current
        if may_retry and self._retry is not None and self._retry.allows(error, number):
            return Attempt(action_name, number + 1, cause)
        for transition in self._graph.error_transitions(action_name):
            if transition.condition.catches(error):
                type_name, message = _describe_error(error)
                cause = Cause(action_name, str(transition.condition.name), type_name, message)
                return Attempt(transition.to.name, cause=cause)
        return None

    def next_attempt(self, status: StepStatus) -> Attempt | None:
        """Return the retry or the fallback that is pending after this step ends with `status`.

        Only an error of the action itself uses up an attempt. After a hook's error, a cancellation
        or a failed save, the same attempt is still pending.
        """
        if status == "completed":
            return None
        pending = self._current._replace(waited=0.0)
        if status == "failed":
            if self._has_given_up:
                # The caller gets the error. If it calls again, the attempts are counted anew.
                pending = pending._replace(number=1)
            elif self.recovery is not None:
                pending = self.recovery
        is_retry_or_fallback = pending.number > 1 or pending.cause is not None
        return pending if is_retry_or_fallback else None


def _describe_error(error: Exception) -> tuple[str, str]:
    """Return the type name and the message of `error`."""
    if isinstance(error, ErrorStandIn):  # A sub-application in another process raised the original.
        return error.type_name, error.message
    try:
        return type(error).__qualname__, str(error)
    except Exception:  # A broken `__str__` must not prevent the fallback.
        return type(error).__qualname__, ""
