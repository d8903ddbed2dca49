"""An async action's time-out."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from burr_core.log import logger

_SECONDS_OF_GRACE = 0.1  # A busy event loop runs its timers a little late.


class Deadline:
    """The time that one attempt has left. It does not run while a stream waits for its reader.

    `asyncio.timeout` is missing from Python 3.10, and there `wait_for` moves the action to another
    task, away from its open spans.
    """

    def __init__(self, action: str, seconds: float) -> None:
        self._left = seconds
        self._message = f"Action {action!r} took longer than its timeout of {seconds:g} s."

    async def within(self, work: Callable[..., Awaitable[Any]], /, *args: Any, **named: Any) -> Any:
        """Await the work, and cancel it with `TimeoutError` when the time is up."""
        import asyncio

        if self._left <= 0:
            raise TimeoutError(self._message)
        loop, has_expired = asyncio.get_running_loop(), False
        task: Any = asyncio.current_task()
        started, others = loop.time(), _cancellations(task)

        def expire() -> None:
            nonlocal has_expired
            has_expired = task.cancel()
            if loop.time() > due + _SECONDS_OF_GRACE:
                self._warn_of_blocking(loop.time() - due)

        due = started + self._left
        timer = loop.call_at(due, expire)
        try:
            return await work(*args, **named)
        except asyncio.CancelledError as cancellation:
            if not has_expired or _cancellations(task) > others + 1:
                raise
            raise TimeoutError(self._message) from cancellation
        finally:
            timer.cancel()
            if not has_expired and loop.time() > due + _SECONDS_OF_GRACE / 10:
                self._warn_of_blocking(loop.time() - due)
            self._left = 0 if has_expired else self._left - (loop.time() - started)
            if has_expired and sys.version_info >= (3, 11):
                task.uncancel()

    def _warn_of_blocking(self, seconds_late: float) -> None:
        logger().warning(
            "%s It could not be cancelled for %.2f s more, because a call blocked the event loop. "
            "Use an async client, or move that call into asyncio.to_thread().",
            *(self._message, seconds_late),
        )


def _cancellations(task: Any) -> int:
    return task.cancelling() if sys.version_info >= (3, 11) else 0
