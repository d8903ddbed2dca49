"""Runs an async action or app to its end from synchronous code.

One event loop serves the whole process, as it does in a server. An agent's module may hold a
semaphore or a client, which belongs to the loop that first used it and fails on any other.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_ITERATIONS_FOR_CLOSING = 10

_loop_is_in_use = threading.Lock()


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run `coroutine` on the process's loop, even if another loop is running, as in a notebook.

    As with `asyncio.run`, the tasks that are left when it ends are cancelled.
    """
    with contextlib.ExitStack() as cleanup:
        if _loop_is_in_use.acquire(blocking=False):
            cleanup.callback(_loop_is_in_use.release)
            loop = _loop_of_process(os.getpid())
        else:  # An action has started a replay of its own.
            loop = cleanup.enter_context(contextlib.closing(asyncio.new_event_loop()))
        task = loop.create_task(coroutine)
        if asyncio._get_running_loop() is None:
            return _run_task(loop, task)
        with ThreadPoolExecutor(1) as executor:
            job = executor.submit(contextvars.copy_context().run, _run_task, loop, task)
            try:
                return job.result()
            except BaseException:  # Ctrl-C reaches only this thread.
                loop.call_soon_threadsafe(task.cancel)
                raise


@functools.cache
def _loop_of_process(process_id: int) -> asyncio.AbstractEventLoop:
    """Return the loop of a process. A forked child must not use its parent's."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_log_unless_ours)

    @atexit.register
    def close_loop() -> None:
        if os.getpid() == process_id and not loop.is_running():
            loop.close()

    return loop


def _log_unless_ours(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an error that nobody retrieved, unless it is one with which a replay ends a task.

    Those are no `Exception`s, and the replay reports each of them itself.
    """
    error = context.get("exception")
    if error is None or isinstance(error, Exception):
        loop.default_exception_handler(context)


def _run_task(loop: asyncio.AbstractEventLoop, task: asyncio.Task[Any]) -> Any:
    try:
        return loop.run_until_complete(task)
    finally:
        _end_remaining_tasks(loop)
        if task.done() and not task.cancelled():
            task.exception()  # This keeps asyncio from logging an error that we have raised.


def _end_remaining_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Cancel every task of the loop, so that none of them goes on during the next step."""
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    # A task that awaited one which raised these raises them again. Another Ctrl-C ends the wait.
    for _ in range(len(tasks)):
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
            break
    # An async generator that was left open is closed by a task, which is only scheduled so far.
    for _ in range(_ITERATIONS_FOR_CLOSING):
        loop.call_soon(loop.stop)
        loop.run_forever()
        if not asyncio.all_tasks(loop):
            break
