"""Enforces the `timeout` that `with_policy` sets on an async action."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from burr_core.log import logger

_GRACE_SECONDS = 0.1  # A busy event loop runs its timers a little late.


class Deadline:
    """The time that one attempt at an action has left.

    The clock runs only inside `run`, so it stops while a stream waits for its reader.

    The standard library has nothing suitable: `asyncio.timeout` is missing from Python 3.10, and
    there `wait_for` moves the action to another task, away from its open spans.
    """

    def __init__(self, action_name: str, seconds: float) -> None:
        self._seconds_left = seconds
        self._message = f"Action {action_name!r} took longer than its timeout of {seconds:g} s."

    async def run(
        self, function: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Await `function(*args, **kwargs)`, and cancel it if the remaining time runs out.

        Raises:
            TimeoutError: The time ran out, during this call or an earlier one.
        """
        import asyncio

        if self._seconds_left <= 0:
            raise TimeoutError(self._message)
        loop = asyncio.get_running_loop()
        task: Any = asyncio.current_task()
        has_expired = False
        start_time = loop.time()
        earlier_cancellations = _count_cancellations(task)

        def expire() -> None:
            nonlocal has_expired
            has_expired = task.cancel()
            if loop.time() > expiry_time + _GRACE_SECONDS:
                self._warn_of_blocking(loop.time() - expiry_time)

        expiry_time = start_time + self._seconds_left
        timer = loop.call_at(expiry_time, expire)
        try:
            return await function(*args, **kwargs)
        except asyncio.CancelledError as cancellation:
            # If other code has cancelled the task too, it must see its `CancelledError`.
            if not has_expired or _count_cancellations(task) > earlier_cancellations + 1:
                raise
            raise TimeoutError(self._message) from cancellation
        finally:
            timer.cancel()
            if has_expired:
                self._seconds_left = 0
                if sys.version_info >= (3, 11):
                    task.uncancel()
            else:
                # The function ended late and yet the timer never fired, so the loop was blocked.
                if loop.time() > expiry_time + _GRACE_SECONDS / 10:
                    self._warn_of_blocking(loop.time() - expiry_time)
                self._seconds_left -= loop.time() - start_time

    def _warn_of_blocking(self, seconds_late: float) -> None:
        logger().warning(
            "%s It could not be cancelled for %.2f s more, because a call blocked the event loop. "
            "Use an async client, or move that call into asyncio.to_thread().",
            self._message,
            seconds_late,
        )


def _count_cancellations(task: Any) -> int:
    """Return the number of pending requests to cancel `task`. Python 3.10 does not count them."""
    if sys.version_info >= (3, 11):
        return task.cancelling()  # type: ignore[no-any-return]
    return 0
