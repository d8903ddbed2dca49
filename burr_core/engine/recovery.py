"""What follows a failed attempt: another one after a wait, or a fallback."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import Any

from burr_core.action.driver import Closed
from burr_core.errors import ErrorStandIn
from burr_core.graph import Graph
from burr_core.lifecycle.events import StepStatus
from burr_core.lifecycle.internal import is_from_a_hook
from burr_core.types import Attempt, Cause

interruption: ContextVar[Any] = ContextVar("burr_interruption", default=None)
"""For a map's threads, which Ctrl-C does not reach: an event that it sets."""


class Trial:
    """One step's place among its action's attempts. A step that no policy touches has none."""

    recovery: Attempt | None = None
    """The retry or the fallback that the graph has for the action's error."""
    _has_given_up = False

    def __init__(self, graph: Graph, action: str, due: Attempt | None) -> None:
        self._graph, self._retry = graph, graph.policy_of(action).retry
        self._own = due if due is not None and due.action == action else Attempt(action)

    @property
    def attempt(self) -> Attempt | None:
        """As hooks hear of it."""
        return self._own if self._retry or self._own.cause else None

    async def back_off(self, is_async: bool, error: BaseException | None) -> None:
        """Wait, if this is a retry. `error` is what the attempt before it raised."""
        if self._retry is None or self._own.number == 1:
            return
        wait = max(self._retry.wait_after(self._own.number - 1), self._retry.wait_asked_by(error))
        self._own = self._own._replace(waited=wait)
        interrupted = interruption.get()
        if is_async:
            import asyncio

            await asyncio.sleep(self._own.waited)
        elif interrupted is None:
            time.sleep(self._own.waited)
        else:
            interrupted.wait(self._own.waited)
        if interrupted is not None and interrupted.is_set():
            raise Closed

    def fail(self, error: Exception, may_retry: bool) -> None:
        """Decide what follows this error of the action's."""
        self.recovery = self.recovery_from(error, may_retry)
        self._has_given_up = self.recovery is None and not is_from_a_hook(error)

    def recovery_from(self, error: Exception, may_retry: bool) -> Attempt | None:
        """Return the retry or the fallback that the graph has for this error, if any."""
        if is_from_a_hook(error):  # the action may well have done its work
            return None
        action, number, cause, _ = self._own
        if may_retry and self._retry is not None and self._retry.allows(error, number):
            return Attempt(action, number + 1, cause)
        for edge in self._graph.error_transitions(action):
            if edge.condition.catches(error):
                cause = Cause(action, str(edge.condition.name), *_described(error))
                return Attempt(edge.to.name, cause=cause)
        return None

    def next_attempt(self, status: StepStatus) -> Attempt | None:
        """What the app goes on with. Only the action's own error uses up an attempt."""
        due = self._own._replace(waited=0.0)
        if status == "failed":
            due = due._replace(number=1) if self._has_given_up else self.recovery or due
        return due if status != "completed" and (due.number > 1 or due.cause) else None


def _described(error: Exception) -> tuple[str, str]:
    if isinstance(error, ErrorStandIn):  # from a map's child in another process
        return error.type_name, error.message
    try:
        return type(error).__qualname__, str(error)
    except Exception:  # a broken `__str__` must not cost the fallback
        return type(error).__qualname__, ""
