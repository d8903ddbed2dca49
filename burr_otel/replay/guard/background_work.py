"""Tracks the work that a replayed step passes to threads, thread pools, asyncio tasks and queues.

A side effect in such work must be reported for the step that caused it. So the patches here give
each new thread, job and task an `Owner`, which names the step and the user's line that started it.
They also record the work on the step, so that the guard can wait for it when the step ends.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from burr_otel.replay.guard import callers, queued_work
from burr_otel.replay.guard.patches import force_setattr
from burr_otel.replay.guard.permits import Permit, current_permit, permitted
from burr_otel.replay.guard.stops import (
    UNGUARDED,
    GuardedStep,
    Owner,
    SideEffectStopped,
    current_owner,
    owned_by,
)

_SECONDS_FOR_UNFINISHED_WORK = 1.0
_SECONDS_BETWEEN_QUEUE_CHECKS = 0.01
_THREAD_POOL_MODULES = "concurrent.futures.", "multiprocessing.pool"


def install() -> None:
    """Patch the methods that start background work. Outside a replay they behave as before."""
    for patched_class, method_name, replacement in (
        (threading.Thread, "start", _start_thread),
        (concurrent.futures.ThreadPoolExecutor, "submit", _submit_to_pool),
        (asyncio.BaseEventLoop, "create_task", _create_task),
    ):
        original = getattr(patched_class, method_name)
        force_setattr(patched_class, method_name, _replace_when_owned(original, replacement))
    queued_work.install()


def _replace_when_owned(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that calls `replacement(original, owner, ...)` if its caller has an owner.

    For any other caller, the method just calls `original`.
    """

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        owner = current_owner()
        if owner is None:
            return original(*args, **kwargs)
        return replacement(original, owner, *args, **kwargs)

    return method


def _owner_for_new_work(parent: Owner, is_telemetry: bool = False) -> Owner | None:
    """Return the owner for work that the current code starts, given that code's own owner.

    The work inherits the parent's step. It does not inherit `UNGUARDED`, and gets no owner then.
    """
    if parent.step is None:
        return None
    line = callers.innermost_user_line(parent.step.session.agent_packages)
    # Work that telemetry starts is telemetry too, unless user code is involved.
    is_telemetry |= parent.is_telemetry and line is None
    return Owner(parent.step, line or parent.line, is_telemetry)


def _start_thread(original_start: Any, parent: Owner, thread: Any) -> None:
    """Start `thread` so that it runs on behalf of the parent's step."""
    function = callers.thread_function(thread)
    is_pool_worker = str(getattr(function, "__module__", "")).startswith(_THREAD_POOL_MODULES)
    if is_pool_worker:
        # A pool's thread will later serve other callers. Each of its jobs gets an owner instead.
        owner, permit = None, Permit()
    else:
        permit = current_permit()
        arguments = [*getattr(thread, "_args", ()), *getattr(thread, "_kwargs", {}).values()]
        owner = _owner_for_new_work(parent, callers.is_telemetry_work(function, arguments))
    if owner is not None and owner.step is not None and not owner.is_telemetry:
        owner.step.threads.append(thread)
    original_run = thread.run

    def run_with_owner() -> None:
        del thread.run  # This removes the override that is set below.
        try:
            with owned_by(owner), permitted(permit):
                original_run()
        except BaseException as error:
            # The replay reports each stop, so an error that follows one needs no traceback.
            step_has_stops = owner is not None and owner.step is not None and owner.step.stops
            if not (step_has_stops or isinstance(error, SideEffectStopped)):
                raise

    thread.run = run_with_owner
    original_start(thread)


def _submit_to_pool(
    original_submit: Any, parent: Owner, pool: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Submit a job to a thread pool so that it runs on behalf of the parent's step."""
    is_telemetry = callers.is_telemetry_work(function, [*args, *kwargs.values()])
    owner = _owner_for_new_work(parent, is_telemetry)
    # A caller that may have side effects, such as a log handler, may have them in a pool too.
    if parent.step is not None and callers.is_allowed_caller(parent.step.session.agent_packages):
        owner = UNGUARDED
    permit = current_permit()

    def run_with_owner() -> Any:
        with owned_by(owner), permitted(permit):
            return function(*args, **kwargs)

    future = original_submit(pool, run_with_owner)
    if owner is not None and owner.step is not None and not owner.is_telemetry:
        owner.step.futures.append(future)
    return future


def _create_task(original_create_task: Any, parent: Owner, *args: Any, **kwargs: Any) -> Any:
    """Create an asyncio task that knows which line of the user's code created it."""
    # The task copies the current context, and the owner with it.
    with owned_by(_owner_for_new_work(parent) or parent):
        return original_create_task(*args, **kwargs)


def wait_for_unfinished_work(step: GuardedStep) -> None:
    """Wait briefly for a step's background work, so that its side effects get into `step.stops`."""
    deadline = time.monotonic() + _SECONDS_FOR_UNFINISHED_WORK
    while queued_work.is_unfinished(step) and time.monotonic() < deadline:
        threading.Event().wait(_SECONDS_BETWEEN_QUEUE_CHECKS)
    # These two lists are not copied, because running work may add to them during the loops.
    for thread in step.threads:
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
    for future in step.futures:
        if not future.done():
            concurrent.futures.wait([future], max(0, deadline - time.monotonic()))
