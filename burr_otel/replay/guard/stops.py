"""Decides whether a side effect is stopped, and which replayed step is responsible for it.

Each check in this package that detects a side effect calls `stop`. What happens then depends on
the owner of the calling code, which says on whose behalf the code runs:

- Code that a step owns gets `SideEffectStopped`, and the effect is added to the step's list.
- Code that is `UNGUARDED`, such as the replay's own, is allowed to continue.
- Code with no owner, such as a thread from before the replay, gets `StoppedInAnotherThread`.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.permits import current_permit

_HARMLESS_FILES = os.devnull, "/dev/stdout", "/dev/stderr", "/dev/tty"


class SideEffectStopped(BaseException):
    """The exception that the guard raises in a step's code when that code attempts a side effect.

    It is not an `Exception`, because an SDK would catch one of those and retry.
    """


class Stop(NamedTuple):
    """A record of one side effect that the guard stopped."""

    effect: str
    """A description of what the code tried to do, such as `connect to 127.0.0.1:8080`."""
    line: str | None
    """The line of the user's code that led to the effect, or None if it is unknown."""
    call_name: str | None = None
    """The `call_name` of the permit under which the effect was attempted."""


class StoppedInAnotherThread(PermissionError):
    """The error that the guard raises for a side effect in a thread that no step started.

    It is an ordinary error, so that a long-lived worker thread can handle it and keep running.
    """

    def __init__(self, stop: Stop) -> None:
        super().__init__(f"A replay is running, and does not let any thread {stop.effect}.")
        self.stop = stop


@dataclass(eq=False)
class GuardSession:
    """The guard's state for one whole replay."""

    scratch_folder: str
    """The folder that `tempfile` uses during the replay. Guarded code may write in it."""
    agent_packages: Collection[str]
    """The top-level packages of the agent's actions, which always count as the user's code."""
    allows_everything: bool = False
    """True if side effects are stopped only where a permit says so."""
    current_step: GuardedStep | None = None
    """The step that is being replayed, or None between steps."""


@dataclass(eq=False)
class GuardedStep:
    """The guard's state for one replayed step: what was stopped, and its background work."""

    session: GuardSession
    is_running: bool = True
    """True until the step's own code has ended. Its background work may continue after that."""
    stops: list[Stop] = field(default_factory=list)
    threads: list[threading.Thread] = field(default_factory=list)
    """The threads that the step started."""
    futures: list[Any] = field(default_factory=list)
    """The futures of the work that the step submitted to thread pools."""
    queues: dict[Any, str | None] = field(default_factory=dict)
    """The queues that the step put an item into, each with the user's line that led to it."""
    user_queues: set[Any] = field(default_factory=set)
    """The queues that the user's code filled for the step directly, and not through a library."""
    puts: list[Any] = field(default_factory=list)
    """One entry for each item put into `user_queues`. Threads can safely append to a list."""
    takes: list[Any] = field(default_factory=list)
    """One entry for each item that a thread was seen to take from `user_queues`."""
    busy_consumers: set[tuple[Any, threading.Thread]] = field(default_factory=set)
    """Each thread that took an item from one of `user_queues` and has not come back for the next,
    paired with that queue."""


class Owner(NamedTuple):
    """A record of the step on whose behalf some code runs.

    The threads, tasks and thread pool jobs that the code starts belong to the same step.
    """

    step: GuardedStep | None
    """The step, or None for code that is not guarded, such as the replay itself."""
    line: str | None = None
    """The user's line that started this work. It is reported if the stack has no user code."""
    is_telemetry: bool = False
    """True for a telemetry library's own work, which is allowed unless it calls user code."""


UNGUARDED = Owner(None)

active_sessions: list[GuardSession] = []
"""The sessions of the replays that are running, oldest first."""

stopped_consumers: WeakKeyDictionary[Any, tuple[threading.Thread, str]] = WeakKeyDictionary()
"""A map from each queue that a step filled to the thread that was stopped afterwards, and to the
effect that it attempted. That thread is assumed to be the queue's consumer."""

# The owner is stored twice. The context variable follows the code into tasks and copied contexts.
# The thread-local still applies when a thread runs code in an unrelated context.
_context_owner: ContextVar[Owner | None] = ContextVar("burr_otel_guard_owner", default=None)
_thread_local = threading.local()


def current_owner() -> Owner | None:
    """Return the owner of the current code, or None if neither a step nor the replay started it."""
    thread_owner: Owner | None = getattr(_thread_local, "owner", None)
    context_owner = _context_owner.get()
    if thread_owner is UNGUARDED:
        return thread_owner
    # After the replay, a thread that a step started may be serving other callers. Only the context
    # then shows whether this particular work came from the step.
    if not active_sessions or thread_owner is None:
        return context_owner
    # `asyncio.to_thread` copies the context before the user's line is recorded. So the thread's
    # owner may know more than the context's.
    if context_owner is None or thread_owner.is_telemetry or context_owner.line is None:
        return thread_owner
    return context_owner


@contextlib.contextmanager
def owned_by(owner: Owner | None) -> Iterator[None]:
    """Run a block of code on behalf of `owner`.

    An owner with a step is inherited by every copy of the context. `UNGUARDED` applies only to the
    current thread. Otherwise a task that the agent starts on import would never be guarded.
    """
    previous_owner, _thread_local.owner = getattr(_thread_local, "owner", None), owner
    token = _context_owner.set(None if owner is UNGUARDED else owner)
    try:
        yield
    finally:
        _context_owner.reset(token)
        _thread_local.owner = previous_owner


def unguarded() -> contextlib.AbstractContextManager[None]:
    """Return a context manager that allows side effects in the current thread.

    The replay uses it for its own work, such as reading a checkpoint during a step.
    """
    return owned_by(UNGUARDED)


def guarding_session() -> GuardSession | None:
    """Return the session that guards the current code, or None if the code is not guarded.

    That is the newest active session. A thread that a step started stays guarded by the step's
    session even after the replay has returned.
    """
    owner = current_owner()
    session = next(reversed(active_sessions), None)
    if owner is not None:
        if owner.step is None:
            return None
        session = session or owner.step.session
    if session is None:
        return None
    allows_everything = current_permit().allows_everything
    if allows_everything is None:
        allows_everything = session.allows_everything
    return None if allows_everything else session


def may_change_file(path: Any) -> bool:
    """Return whether the current code may write to `path`.

    Guarded code may write only in the scratch folder and to devices like `/dev/null`.
    """
    session = guarding_session()
    name = os.fsdecode(path)
    if session is None or name in _HARMLESS_FILES:
        return True
    return os.path.realpath(name).startswith(session.scratch_folder + os.sep)


def stop(effect: str) -> None:
    """Raise an exception to prevent a side effect, unless the current code is allowed to have it.

    Args:
        effect: A phrase that completes "The code tried to ...", such as `write to out.txt`.

    Raises:
        SideEffectStopped: The code runs on behalf of a step.
        StoppedInAnotherThread: The code runs in a thread that no step started.
    """
    session = guarding_session()
    owner = current_owner()
    if session is None or is_exempt(session.agent_packages):
        return
    line = callers.innermost_user_line(session.agent_packages)

    if owner is not None and owner.step is not None:
        # A thread that an earlier step started may now be working for the current step.
        new_stop = Stop(effect, line or owner.line, current_permit().call_name)
        _record_stop(session.current_step or owner.step, new_stop)
        raise SideEffectStopped(f"A replay does not let its code {effect}.")

    step = session.current_step
    # If the step has put an item into a queue, this thread is probably processing that item.
    if step is not None and step.queues:
        _record_stop(step, Stop(effect, line or [*step.queues.values()][-1]))
    raise StoppedInAnotherThread(Stop(effect, line))


def is_exempt(agent_packages: Collection[str]) -> bool:
    """Return whether the current code is logging or telemetry, whose side effects are allowed."""
    owner = current_owner()
    has_step = owner is not None and owner.step is not None
    if not has_step and callers.is_unrelated_thread(threading.current_thread()):
        return True
    if owner and owner.is_telemetry and callers.innermost_user_line(agent_packages) is None:
        return True
    return callers.is_allowed_caller(agent_packages)


def stop_network_traffic(effect: str) -> None:
    """Stop a side effect as `stop` does, unless the current permit allows network traffic."""
    if not current_permit().allows_network:
        stop(effect)


def stop_if_owned(effect: str) -> None:
    """Stop a side effect as `stop` does, but allow it in threads that no step started.

    Such threads must still be able to manage and end their child processes.
    """
    if current_owner() is not None:
        stop(effect)


def _record_stop(step: GuardedStep, new_stop: Stop) -> None:
    step.stops.append(new_stop)
    for queue in list(step.queues):
        stopped_consumers[queue] = threading.current_thread(), new_stop.effect


def find_stop_in_causes(error: BaseException | None) -> Stop | None:
    """Return the stop in another thread that caused `error`, or None if there was none.

    This searches `error` and its chain of causes for a `StoppedInAnotherThread`.
    """
    seen_ids = set()
    while error is not None and id(error) not in seen_ids:
        if isinstance(error, StoppedInAnotherThread):
            return error.stop
        seen_ids.add(id(error))
        error = error.__cause__ or error.__context__
    return None
