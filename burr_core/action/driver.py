"""Runs the engine's coroutines for both sync and async callers.

The engine is written once, as coroutines. A call that gives one answer, such as `run()`, goes
through `run_sync` or `run_async`. A call that yields, such as `iterate()` or `stream_result()`,
gets a `Driver`: the engine passes each value to its caller by awaiting a `Handover`, and the driver
advances the coroutine from one handover to the next. During a sync call the engine awaits nothing
else that suspends, so it needs no event loop.

`asyncio` is imported inside functions, so that a sync program does not pay for loading it.
"""

from __future__ import annotations

import contextvars
import types
from _thread import allocate_lock
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from burr_core.log import logger

T = TypeVar("T")

# An event loop holds only weak references to its tasks, so this set keeps them alive.
_closing_tasks: set[Any] = set()


class Handover:
    """A value that the engine passes to its caller. Awaiting it pauses the engine.

    Attributes:
        value: The value for the caller.
        final: True if the value is the (action, result, state) of a finished step or call. False if
            it is a streamed item, or the action whose stream is about to start.
    """

    __slots__ = ("final", "value")

    def __init__(self, value: Any, final: bool = False) -> None:
        self.value = value
        self.final = final

    def __await__(self) -> Generator[Handover, None, None]:
        yield self


class CallClosed(BaseException):
    """The exception that ends the engine's coroutine when its caller stops early.

    `GeneratorExit` would not do, because the engine must still await hooks and persisters while it
    unwinds.
    """


class WrappedStopIteration(BaseException):
    """A wrapper that takes a user's `StopIteration` out through the engine's coroutines.

    Python turns a `StopIteration` that leaves a coroutine into a `RuntimeError`. `run_sync` and
    `run_async` unwrap the original error.
    """

    def __init__(self, error: BaseException) -> None:
        self.error = error


def wrap_stop_iteration(error: BaseException) -> BaseException:
    """Wrap `error` if it is a `StopIteration`, so that a coroutine can raise it."""
    if isinstance(error, StopIteration):
        return WrappedStopIteration(error)
    return error


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end without an event loop, and return its result.

    Raises:
        RuntimeError: The coroutine suspended, so it does need an event loop.
    """
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    except WrappedStopIteration as wrapper:
        error = wrapper.error
    else:
        coroutine.close()
        error = RuntimeError(
            "A sync call reached async code, which it cannot await. Use the async version of the "
            "call, such as arun() in place of run()."
        )
    # Raising outside the `except` block keeps the wrapper out of the error's `__context__`.
    raise error


async def run_async(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await one of the engine's coroutines, and unwrap a `StopIteration` that it carries out."""
    try:
        return await coroutine
    except WrappedStopIteration as wrapper:
        raise wrapper.error from None


async def wait_despite_cancellation(future: Any) -> BaseException | None:
    """Wait until `future` is done, even if the current task is cancelled meanwhile.

    If the future fails, its error is raised. If the task was cancelled too, the cancellation is
    raised instead, with that error as its cause.

    Returns:
        The `CancelledError` that arrived during the wait, which the caller must raise later, or
        None if there was none.
    """
    import asyncio

    postponed_cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as cancellation:
            postponed_cancellation = cancellation
    if future.cancelled():
        return postponed_cancellation
    error = future.exception()
    if error is None:
        return postponed_cancellation
    if postponed_cancellation is None:
        raise error
    raise postponed_cancellation from error


async def run_despite_cancellation(work: Callable[[], Awaitable[Any]]) -> BaseException | None:
    """Run `work()` to its end in a new task, even if the current task is cancelled meanwhile.

    Returns:
        The `CancelledError` that arrived during the wait, which the caller must raise later, or
        None if there was none.
    """
    import asyncio

    has_started = False
    postponed_cancellation = None

    async def start_work() -> None:
        nonlocal has_started
        has_started = True
        await work()

    # An event loop that shuts down cancels every task, even one that has not started yet. In that
    # case the work gets another task.
    while not has_started:
        task = asyncio.ensure_future(start_work())
        postponed_cancellation = await wait_despite_cancellation(task) or postponed_cancellation
    task.result()
    return postponed_cancellation


class Driver:
    """An object that advances the engine's coroutine for one call, one `Handover` at a time.

    The coroutine runs in its own `contextvars` context. The call's spans therefore stay current
    inside it, never leak into the code that reads its values, and survive a move to another thread
    or task.

    Attributes:
        is_async: True if the call is async, so that the coroutine may wait on the event loop.
        finished: True once the coroutine has returned or raised.
        closing: True once something has asked to end the call early.
        reader_error: The error to raise to the stream's reader if other code closed the call, as a
            later call on the same app does.
    """

    def __init__(self, is_async: bool, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.is_async = is_async
        self._coroutine = coroutine
        self.finished = False
        self.closing = False
        self.reader_error: Exception | None = None
        self._advance_lock = allocate_lock()
        self._context = contextvars.copy_context()
        self._event_loop: Any = None
        self._shutdown_watcher: Any = None
        """The async generator from `_close_at_loop_shutdown`, once an async call has started."""
        self._pending_future: Any = None
        """The future that the coroutine is waiting for, which `close` cancels."""
        self._was_cancelled_by_close = False

    @property
    def running(self) -> bool:
        """Return whether some thread or task is inside `advance` right now."""
        return self._advance_lock.locked()

    @types.coroutine
    def advance(self) -> Generator[Any, Any, Handover]:
        """Run the coroutine up to its next handover, and return that handover. Await this method.

        When the coroutine ends, the handover is final. It holds the coroutine's return value, or
        None if the call was closed.

        Raises:
            ValueError: Another thread or task is already advancing the coroutine.
        """
        if not self._advance_lock.acquire(False):
            raise ValueError("This stream is already being read by another thread or task.")
        to_send = None
        to_throw: BaseException | None = CallClosed() if self.closing else None
        try:
            if self.is_async and self._shutdown_watcher is None:
                self._attach_to_event_loop()
            while True:
                if to_throw is None:
                    awaited = self._context.run(self._coroutine.send, to_send)
                else:
                    awaited = self._context.run(self._coroutine.throw, to_throw)
                if type(awaited) is not Handover:
                    # The coroutine is waiting for the event loop. Pass its future up to the loop,
                    # and pass the loop's answer or exception back down.
                    self._pending_future = awaited
                    try:
                        to_send, to_throw = (yield awaited), None
                    except BaseException as thrown:
                        to_throw = thrown
                elif self.closing:
                    to_throw = CallClosed()
                else:
                    return awaited
        except StopIteration as returned:
            self.finished = True
            return Handover(returned.value, final=True)
        except BaseException as raised:
            self.finished = True
            is_cancellation = type(raised).__name__ == "CancelledError"
            if isinstance(raised, CallClosed) or (is_cancellation and self._was_cancelled_by_close):
                return Handover(None, final=True)
            raise
        finally:
            self._pending_future = None
            self._advance_lock.release()
            # The watcher is running if the watcher itself is closing this call.
            watcher = self._shutdown_watcher
            if self.finished and watcher is not None and not watcher.ag_running:
                run_sync(watcher.aclose())

    def _attach_to_event_loop(self) -> None:
        """Remember the running event loop, and have it close this call when it shuts down."""
        import asyncio

        self._event_loop = asyncio.get_running_loop()
        self._shutdown_watcher = self._close_at_loop_shutdown()
        run_sync(self._shutdown_watcher.asend(None))

    async def _close_at_loop_shutdown(self) -> AsyncIterator[None]:
        """Stay suspended until this generator is closed, and then close the call.

        This is an async generator because an event loop that shuts down waits for those to close.
        It would cancel a task.
        """
        try:
            yield
        finally:
            await self.close()

    async def next(self) -> Handover:
        """Await `advance` in a native coroutine, the type that `run_sync` and `run_async` take."""
        return await self.advance()

    async def close(self) -> None:
        """End the call early. A step that is in progress fails.

        A task that is reading the stream is interrupted, and this method waits for it. A thread
        cannot be interrupted, so it ends the call itself when it reaches the next item.
        """
        is_first_close, self.closing = not self.closing, True
        if is_first_close and self._pending_future is not None:
            self._was_cancelled_by_close = self._pending_future.cancel()
        while self.running and self.is_async:
            import asyncio

            await asyncio.sleep(0.001)
        if not (self.finished or self.running):
            await self.advance()  # This throws `CallClosed` into the coroutine.

    def abandon(self) -> None:
        """Close the call from a finalizer, which can neither await nor raise.

        The closing is scheduled on the call's event loop if that is still open. Otherwise it is
        done at once, and any error is logged.
        """
        if self.finished:
            return
        self.closing = True
        if self._event_loop is not None and not self._event_loop.is_closed():
            self._event_loop.call_soon_threadsafe(self._start_closing_task)
            return
        try:
            run_sync(self.close())
        except Exception:
            logger().exception("A stream that was dropped could not be closed cleanly.")

    def _start_closing_task(self) -> None:
        task = self._event_loop.create_task(self.close())
        _closing_tasks.add(task)
        task.add_done_callback(_closing_tasks.discard)
