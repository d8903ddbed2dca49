"""Runs the engine's coroutines for sync and async callers alike.

The engine hands a value to its caller by awaiting a `Handover`. A driver advances the coroutine
to the next one. Under a sync call nothing else is ever awaited, so no event loop is needed.
"""

from __future__ import annotations

import contextvars
import types
from _thread import allocate_lock
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

from burr_core.log import logger

T = TypeVar("T")

_closing_tasks: set[Any] = set()  # the loop holds tasks only weakly


class Handover:
    """A value for the caller. `final` marks an outcome, as against a streamed item."""

    __slots__ = ("final", "value")

    def __init__(self, value: Any, final: bool = False) -> None:
        self.value = value
        self.final = final

    def __await__(self) -> Generator[Handover, None, None]:
        yield self


class Closed(BaseException):
    """The caller has left. Unlike GeneratorExit, this lets the engine await on its way out."""


class Carried(BaseException):
    """Takes a user's StopIteration through a coroutine, which would make it a RuntimeError."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def carried(error: BaseException) -> BaseException:
    return Carried(error) if isinstance(error, StopIteration) else error


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    except Carried as carrier:
        error = carrier.error
    else:
        coroutine.close()
        error = RuntimeError("A sync call met async code. Use the call's async twin.")
    raise error


async def run_async(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return await coroutine
    except Carried as carrier:
        raise carrier.error from None


async def wait_out(future: Any) -> BaseException | None:
    """Wait until the future is done even if cancelled, and return the cancellation put off."""
    import asyncio

    postponed = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as cancellation:
            postponed = cancellation
    if not future.cancelled() and (error := future.exception()) is not None:
        if postponed is None:
            raise error
        raise postponed from error
    return postponed


async def uninterrupted(work: Callable[[], Awaitable[Any]]) -> BaseException | None:
    """As `wait_out`, for work that runs in a task of its own."""
    import asyncio

    has_begun, postponed = False, None

    async def begin() -> None:
        nonlocal has_begun
        has_begun = True
        await work()

    while not has_begun:  # a stopping loop cancels every task, even one yet to start
        task = asyncio.ensure_future(begin())
        postponed = await wait_out(task) or postponed
    task.result()
    return postponed


class Driver:
    """Advances one call inside a private context.

    So the call's spans stay current within it, never leak to the consumer, and survive a move
    to another thread or task.
    """

    def __init__(self, is_async: bool, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.is_async = is_async
        self._coroutine = coroutine
        self.finished = False
        self.closing = False
        self.cut_short: Exception | None = None
        """For the reader, if something other than the reader's own code closed the call."""
        self._advancing = allocate_lock()
        self._context = contextvars.copy_context()
        self._loop: Any = None
        self._guard: Any = None
        self._awaited: Any = None
        self._interrupted = False

    @property
    def running(self) -> bool:
        return self._advancing.locked()

    @types.coroutine
    def advance(self) -> Generator[Any, Any, Handover]:
        """The next handover. The last is final: the coroutine's result, or None after a close."""
        if not self._advancing.acquire(False):
            raise ValueError("This stream is already being read by another thread or task.")
        sent, error = None, cast(BaseException | None, Closed() if self.closing else None)
        try:
            if self.is_async and self._guard is None:
                self._join_loop()
            while True:
                if error is None:
                    awaited = self._context.run(self._coroutine.send, sent)
                else:
                    awaited = self._context.run(self._coroutine.throw, error)
                if type(awaited) is not Handover:
                    self._awaited = awaited
                    try:
                        sent, error = (yield awaited), None
                    except BaseException as thrown:
                        error = thrown
                elif self.closing:
                    error = Closed()
                else:
                    return awaited
        except StopIteration as returned:
            self.finished = True
            return Handover(returned.value, final=True)
        except BaseException as raised:
            self.finished = True
            is_our_cancellation = self._interrupted and type(raised).__name__ == "CancelledError"
            if isinstance(raised, Closed) or is_our_cancellation:
                return Handover(None, final=True)
            raise
        finally:
            self._awaited = None
            self._advancing.release()
            if self.finished and self._guard is not None and not self._guard.ag_running:
                run_now(self._guard.aclose())

    def _join_loop(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._guard = self._close_at_loop_shutdown()
        run_now(self._guard.asend(None))

    async def _close_at_loop_shutdown(self) -> AsyncIterator[None]:
        """A stopping loop cancels tasks, but waits for its async generators to close."""
        try:
            yield
        finally:
            await self.close()

    async def next(self) -> Handover:
        return await self.advance()

    async def close(self) -> None:
        """End the call where it stands. A step under way fails.

        A thread that is reading cannot be interrupted. It ends the call at the next item.
        """
        is_first, self.closing = not self.closing, True
        if is_first and self._awaited is not None:
            self._interrupted = self._awaited.cancel()
        while self.running and self.is_async:
            import asyncio

            await asyncio.sleep(0.001)
        if not (self.finished or self.running):
            await self.advance()

    def abandon(self) -> None:
        """Close from a finalizer, which can neither await nor raise."""
        if self.finished:
            return
        self.closing = True
        if self._loop is not None and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._close_on_loop)
            return
        try:
            run_now(self.close())
        except Exception:
            logger().exception("A stream that was dropped could not be closed cleanly.")

    def _close_on_loop(self) -> None:
        task = self._loop.create_task(self.close())
        _closing_tasks.add(task)
        task.add_done_callback(_closing_tasks.discard)
