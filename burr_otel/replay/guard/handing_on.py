"""Follows a step's work into threads, executors, tasks and queues, and waits for it to end."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.patching import check_before, replace
from burr_otel.replay.guard.stops import (
    UNGUARDED,
    Owner,
    SideEffectStopped,
    Step,
    current_owner,
    owned_by,
)

_SECONDS_FOR_UNFINISHED_WORK = 1.0
_SECONDS_FOR_A_CONSUMER = 0.05
_POOLS = "concurrent.futures.", "multiprocessing.pool"


def install() -> None:
    """Patch the ways in which code hands work on. Outside a replay they work as before."""
    for kind, name, wrapper in (
        (threading.Thread, "start", _start_thread),
        (concurrent.futures.ThreadPoolExecutor, "submit", _submit),
        (asyncio.BaseEventLoop, "create_task", _create_task),
    ):
        replace(kind, name, _only_with_an_owner(getattr(kind, name), wrapper))
    for queue_kind in (queue.Queue, queue.SimpleQueue):
        check_before(queue_kind, "put put_nowait", _note_queue)


def _only_with_an_owner(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        current = current_owner()
        if current is None:
            return original(*args, **kwargs)
        return wrapper(original, current, *args, **kwargs)

    return method


def _heir(current: Owner, work: Any = None) -> Owner | None:
    """Return the owner of work that the current code hands on. Only a step is inherited."""
    if current.step is None:
        return None
    line = callers.users_line(current.step.session.agent_packages)
    is_telemetry = callers.is_telemetry(work) or (current.is_telemetry and line is None)
    return Owner(current.step, line or current.line, is_telemetry)


def _start_thread(start: Any, current: Owner, thread: Any) -> None:
    # A pool's thread serves others later, so it has no owner. Each piece of its work has one.
    target = getattr(thread, "_target", None)
    is_a_pools = str(getattr(target, "__module__", "")).startswith(_POOLS)
    heir = None if is_a_pools else _heir(current, thread)
    if heir is not None and heir.step is not None and not heir.is_telemetry:
        heir.step.threads.append(thread)
    run = thread.run

    def run_for_its_owner() -> None:
        del thread.run
        try:
            with owned_by(heir):
                run()
        except BaseException as error:  # A stop is reported, so its aftermath need not be printed.
            has_stops = heir is not None and heir.step is not None and heir.step.stops
            if not (has_stops or isinstance(error, SideEffectStopped)):
                raise

    thread.run = run_for_its_owner
    start(thread)


def _submit(submit: Any, current: Owner, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    step, heir = current.step, _heir(current, work)
    if step is not None and callers.is_allowed_caller(step.session.agent_packages):
        heir = UNGUARDED

    def run_for_its_owner() -> Any:
        with owned_by(heir):
            return work(*args, **kwargs)

    future = submit(pool, run_for_its_owner)
    if heir is not None and heir.step is not None and not heir.is_telemetry:
        heir.step.futures.append(future)
    return future


def _create_task(create_task: Any, current: Owner, *args: Any, **kwargs: Any) -> Any:
    with owned_by(_heir(current) or current):  # The task copies the context.
        return create_task(*args, **kwargs)


def _note_queue(target: Any, *arguments: Any) -> None:
    """Note a queue that the user's own code fills, since an older thread may be reading it."""
    current = current_owner()
    if current is not None and current.step is not None:
        packages = current.step.session.agent_packages
        for module, caller in callers.stack():
            if module == "multiprocessing.pool." or callers.is_user_code(caller, packages):
                current.step.queues[target] = callers.users_line(packages)
            if ".guard." not in module:  # Only the direct caller counts.
                break


def wait_for_unfinished_work(step: Step) -> None:
    """Give the work that a step did not wait for a moment, so that its effects are on the list."""
    deadline = time.monotonic() + _SECONDS_FOR_UNFINISHED_WORK
    for target in list(step.queues):
        threading.Event().wait(_SECONDS_FOR_A_CONSUMER)
        while not target.empty() and time.monotonic() < deadline:
            threading.Event().wait(_SECONDS_FOR_A_CONSUMER)
    for thread in step.threads:  # These lists may grow meanwhile.
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
    for future in step.futures:
        if not future.done():
            concurrent.futures.wait([future], max(0, deadline - time.monotonic()))
