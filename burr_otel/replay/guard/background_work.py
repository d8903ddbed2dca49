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
from burr_otel.replay.guard.patches import check_before, replace
from burr_otel.replay.guard.stops import (
    UNGUARDED,
    Owner,
    SideEffectStopped,
    Step,
    current_owner,
    owned_by,
    stop,
    stopped_readers,
)

_SECONDS_FOR_UNFINISHED_WORK = 1.0
_SECONDS_FOR_A_CONSUMER = 0.05
_QUEUE_MODULES = "queue.", "burr_otel.replay.guard."
_POOLS = "concurrent.futures.", "multiprocessing.pool"


def install() -> None:
    """Patch the ways in which code hands work on. Outside a replay they work as before."""
    for kind, name, wrapper in (
        (threading.Thread, "start", _start_thread),
        (concurrent.futures.ThreadPoolExecutor, "submit", _submit),
        (asyncio.BaseEventLoop, "create_task", _create_task),
    ):
        replace(kind, name, _only_with_an_owner(getattr(kind, name), wrapper))
    check_before(queue.SimpleQueue, "put put_nowait", _note_queue)
    for queue_kind in (queue.Queue, queue.PriorityQueue, queue.LifoQueue):
        check_before(queue_kind, "_put", _note_queue)  # The agent may hold the original `put`.


def _only_with_an_owner(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        current = current_owner()
        if current is None:
            return original(*args, **kwargs)
        return wrapper(original, current, *args, **kwargs)

    return method


def _heir(current: Owner, is_telemetry: bool = False) -> Owner | None:
    """Return the owner of work that the current code hands on. Only a step is inherited."""
    if current.step is None:
        return None
    line = callers.users_line(current.step.session.agent_packages)
    is_telemetry |= current.is_telemetry and line is None
    return Owner(current.step, line or current.line, is_telemetry)


def _start_thread(start: Any, current: Owner, thread: Any) -> None:
    # A pool's thread serves others later, so it has no owner. Each piece of its work has one.
    work = callers.work_of(thread)
    is_a_pools = str(getattr(work, "__module__", "")).startswith(_POOLS)
    arguments = [*getattr(thread, "_args", ()), *getattr(thread, "_kwargs", {}).values()]
    heir = None if is_a_pools else _heir(current, callers.is_own_work_of_telemetry(work, arguments))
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
    is_telemetry = callers.is_own_work_of_telemetry(work, [*args, *kwargs.values()])
    step, heir = current.step, _heir(current, is_telemetry)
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
    """Note a queue that a step fills, since an older thread may be reading it."""
    current = current_owner()
    if current is None or current.step is None or current.is_telemetry:
        return
    step = current.step.session.step or current.step
    packages = step.session.agent_packages
    outside = (pair for pair in callers.stack() if not pair[0].startswith(_QUEUE_MODULES))
    module, caller = next(outside, ("", None))
    if caller is None or module.startswith("concurrent.futures.") or callers.is_telemetry(module):
        return
    if callers.is_allowed_caller(packages):
        return
    reader, effect = stopped_readers.get(target, (None, ""))
    if reader is not None and not reader.is_alive():  # The step would wait for it for ever.
        stop(effect)
    step.queues[target] = callers.users_line(packages) or current.line
    if module == "multiprocessing.pool." or callers.is_user_code(caller, packages):
        step.own_queues.add(target)


def wait_for_unfinished_work(step: Step) -> None:
    """Give the work that a step did not wait for a moment, so that its effects are on the list."""
    deadline = time.monotonic() + _SECONDS_FOR_UNFINISHED_WORK
    for target in list(step.own_queues):
        threading.Event().wait(_SECONDS_FOR_A_CONSUMER)
        while not target.empty() and time.monotonic() < deadline:
            threading.Event().wait(_SECONDS_FOR_A_CONSUMER)
    for thread in step.threads:  # These lists may grow meanwhile.
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
    for future in step.futures:
        if not future.done():
            concurrent.futures.wait([future], max(0, deadline - time.monotonic()))
