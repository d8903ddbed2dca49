"""Tracks the items that a replayed step puts into queues, until their consumers finish with them.

A queue's consumer may be a thread from before the replay, which has no owner. These records let
the guard wait for that thread, and report its side effects for the step. A consumer counts as busy
from the moment that it takes an item until it looks for the next one.
"""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.patches import check_before, force_setattr
from burr_otel.replay.guard.stops import (
    GuardedStep,
    current_owner,
    guarding_session,
    stop,
    stopped_consumers,
)

# Frames of these modules are on the stack between the caller of `put` and the check.
_QUEUE_MODULES = "queue.", "burr_otel.replay.guard."


def install() -> None:
    """Patch the standard library's queues. Outside a replay they behave as before."""
    check_before(queue.SimpleQueue, "put put_nowait", _record_put)
    for name in "get", "get_nowait":
        force_setattr(queue.SimpleQueue, name, _track_consumer(getattr(queue.SimpleQueue, name)))
    # The agent may already hold a reference to the original `put` or `get`, so the methods that
    # they call are patched instead. `get` calls `_qsize` before it waits, and `_get` afterwards.
    for queue_class in (queue.Queue, queue.PriorityQueue, queue.LifoQueue):
        check_before(queue_class, "_put", _record_put)
        check_before(queue_class, "_get", _record_taken_item)
        check_before(queue_class, "_qsize", _record_idle_consumer)


def is_unfinished(step: GuardedStep) -> bool:
    """Return whether an item that `step` queued may still be waiting, or be in a consumer's hands.

    A thread that uses the original `SimpleQueue.get` takes its item unseen. That item counts as
    unfinished for as long as the guard waits.
    """
    put_count = len(step.puts)
    return (
        len(step.takes) < put_count
        or not all(user_queue.empty() for user_queue in list(step.user_queues))
        or any(thread.is_alive() for _, thread in list(step.busy_consumers))
        # A consumer may have passed its item to another queue during the checks above.
        or len(step.puts) > put_count
    )


def _current_step() -> GuardedStep | None:
    session = guarding_session()
    return session.current_step if session else None


def _record_put(target_queue: Any, *unused: Any) -> None:
    """Record that a step, or a consumer of one of its items, is putting an item into a queue."""
    owner, step = current_owner(), _current_step()
    if owner is None:
        this_thread = threading.current_thread()
        if step is None or all(busy is not this_thread for _, busy in list(step.busy_consumers)):
            return
    elif owner.step is None or owner.is_telemetry:
        return
    else:
        step = owner.step.session.current_step or owner.step
    agent_packages = step.session.agent_packages

    outer_frames = (
        (module, frame)
        for module, frame in callers.stack()
        if not module.startswith(_QUEUE_MODULES)
    )
    caller_module, caller = next(outer_frames, ("", None))
    if caller is None:
        return
    # An executor's own queue needs no record, because `background_work` tracks its jobs.
    is_thread_pool = caller_module.startswith("concurrent.futures.")
    if is_thread_pool or callers.is_telemetry_module(caller_module):
        return
    if callers.is_allowed_caller(agent_packages):
        return

    if owner is not None:
        # If an earlier stop ended the consumer, the step could wait for it forever. So the step is
        # stopped now, with the effect that the consumer attempted then.
        consumer, effect = stopped_consumers.get(target_queue, (None, ""))
        if consumer is not None and not consumer.is_alive():
            stop(effect)
        step.queues[target_queue] = callers.innermost_user_line(agent_packages) or owner.line
    # A `multiprocessing` thread pool queues the user's jobs, so its queue counts as the user's.
    if caller_module == "multiprocessing.pool." or callers.is_user_code(caller, agent_packages):
        step.puts.append(target_queue)
        step.user_queues.add(target_queue)


def _record_taken_item(source_queue: Any) -> None:
    """Record that this thread is taking an item that the current step may have queued."""
    step, owner = _current_step(), current_owner()
    if step is None or source_queue not in step.user_queues:
        return
    # The step's own threads and jobs are not marked busy, because the guard waits for them anyway.
    if owner is None or owner.step is not step:
        step.busy_consumers.add((source_queue, threading.current_thread()))
    step.takes.append(source_queue)


def _record_idle_consumer(source_queue: Any) -> None:
    """Record that this thread is looking for another item, so it has finished the last one."""
    step = _current_step()
    if step is not None and source_queue in step.user_queues:
        step.busy_consumers.discard((source_queue, threading.current_thread()))


def _track_consumer(original_get: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `get` method for `SimpleQueue` that records when its caller is idle or busy."""

    @functools.wraps(original_get)
    def get(source_queue: Any, *args: Any, **kwargs: Any) -> Any:
        _record_idle_consumer(source_queue)
        item = original_get(source_queue, *args, **kwargs)
        _record_taken_item(source_queue)
        return item

    return get
