"""Decides whether a side effect is stopped, and which step it counts against."""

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

_HARMLESS_FILES = os.devnull, "/dev/stdout", "/dev/stderr", "/dev/tty"


class SideEffectStopped(BaseException):
    """Ends the code that tried a side effect. An SDK would retry an ordinary exception."""


class Stop(NamedTuple):
    """One side effect that was stopped."""

    effect: str
    """What the code tried to do, such as `connect to 127.0.0.1:8080`."""
    line: str | None
    """The line of the user's code that led to it, if that is known."""


class StoppedInAnotherThread(PermissionError):
    """Refuses a side effect in a thread that no step has started, and that should carry on."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(f"A replay is running, and does not let any thread {stop.effect}.")
        self.stop = stop


@dataclass(eq=False)
class Session:
    """What holds for a whole replay."""

    scratch: str
    """The folder that `tempfile` uses meanwhile."""
    agent_packages: Collection[str]
    step: Step | None = None
    """The step that is running."""


@dataclass(eq=False)
class Step:
    """What the guard knows of one replayed step, and of the work that it has handed on."""

    session: Session
    is_running: bool = True
    stops: list[Stop] = field(default_factory=list)
    threads: list[threading.Thread] = field(default_factory=list)
    futures: list[Any] = field(default_factory=list)
    queues: dict[Any, str | None] = field(default_factory=dict)
    """The queues that the step put something into, each with the user's line that led to it."""
    own_queues: set[Any] = field(default_factory=set)
    """The queues that the user's code filled itself, and not through a library."""


class Owner(NamedTuple):
    """On whose behalf some code runs. It goes along into threads, executors and tasks."""

    step: Step | None
    """None for code that is not guarded, such as the replay itself."""
    line: str | None = None
    """The user's line that handed the work on, for a stack that has no code of the user's."""
    is_telemetry: bool = False
    """A telemetry library's own work is let through, unless it calls the user's code."""


UNGUARDED = Owner(None)

sessions: list[Session] = []
"""The replays that are running."""

stopped_readers: WeakKeyDictionary[Any, tuple[threading.Thread, str]] = WeakKeyDictionary()
"""Maps a queue that a step filled to the thread that was then stopped, and to what it tried."""

_of_context: ContextVar[Owner | None] = ContextVar("burr_otel_guard_owner", default=None)
_of_thread = threading.local()


def current_owner() -> Owner | None:
    """Return None for code that neither the replay nor a step has started."""
    own: Owner | None = getattr(_of_thread, "owner", None)
    carried = _of_context.get()
    if not sessions and own is not UNGUARDED:  # A step's thread may now be serving other callers.
        return carried
    if own is None or carried is None:
        return own or carried
    # `asyncio.to_thread` copies the context before the line that handed the work on is known.
    return own if own is UNGUARDED or own.is_telemetry or carried.line is None else carried


@contextlib.contextmanager
def owned_by(owner: Owner | None) -> Iterator[None]:
    """Run a block on behalf of this owner.

    A step goes along with every copy of the context. `UNGUARDED` stays with this thread, or a
    task that the agent starts when it is imported would be unguarded for ever.
    """
    before, _of_thread.owner = getattr(_of_thread, "owner", None), owner
    token = _of_context.set(None if owner is UNGUARDED else owner)
    try:
        yield
    finally:
        _of_context.reset(token)
        _of_thread.owner = before


def unguarded() -> contextlib.AbstractContextManager[None]:
    """Let the replay's own work through, such as reading a checkpoint during a step."""
    return owned_by(UNGUARDED)


def guarding_session() -> Session | None:
    """Return the session that guards the current code, or None if the code may do as it likes.

    A thread that a step has started stays guarded, even after the replay has returned.
    """
    current = current_owner()
    if current is None:
        return next(reversed(sessions), None)
    return None if current.step is None else next(reversed(sessions), current.step.session)


def is_scratch(path: Any) -> bool:
    """Return whether guarded code may change this file."""
    session, name = guarding_session(), os.fsdecode(path)
    if session is None or name in _HARMLESS_FILES:
        return True
    return os.path.realpath(name).startswith(session.scratch + os.sep)


def stop(effect: str) -> None:
    """Refuse an effect of the current code, unless that code is allowed to have it.

    Raises:
        SideEffectStopped: The code runs on behalf of a step.
        StoppedInAnotherThread: The code runs in some other thread.
    """
    session, current = guarding_session(), current_owner()
    if session is None or callers.is_allowed_caller(session.agent_packages):
        return
    line = callers.users_line(session.agent_packages)
    if current is not None and current.step is not None:
        if current.is_telemetry and line is None:
            return
        # A thread that an earlier step started may be working for the one that is running.
        _count(session.step or current.step, Stop(effect, line or current.line))
        raise SideEffectStopped(f"A replay does not let its code {effect}.")
    if callers.is_bystander(threading.current_thread()):
        return
    step = session.step
    if step is not None and step.queues:  # The thread is likely to be doing what the step asked.
        _count(step, Stop(effect, line or [*step.queues.values()][-1]))
    raise StoppedInAnotherThread(Stop(effect, line))


def _count(step: Step, stopped: Stop) -> None:
    step.stops.append(stopped)
    for queue in list(step.queues):
        stopped_readers[queue] = threading.current_thread(), stopped.effect


def stop_behind(error: BaseException | None) -> Stop | None:
    """Return the stop in another thread that led to this error, if there was one."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, StoppedInAnotherThread):
            return error.stop
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def stop_if_for_a_step(effect: str) -> None:
    """Refuse an effect of a step only. Other threads have child processes to manage and to end."""
    if current_owner() is not None:
        stop(effect)
