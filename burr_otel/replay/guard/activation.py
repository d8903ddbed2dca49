"""Turns the guard on for a replay, and watches one step at a time."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Collection, Iterator

from burr_otel.replay.guard import audit, background_work, connections, open_files
from burr_otel.replay.guard.stops import Owner, Session, Step, Stop, owned_by, sessions, unguarded
from burr_otel.replay.guard.watchdog import interrupting_stopped_steps

_until_exit: list[contextlib.ExitStack] | None = None


@contextlib.contextmanager
def guard_until_exit() -> Iterator[None]:
    """Keep each guard that this block turns on until the process ends.

    An action may have left work for a background thread or for an exit handler.
    """
    global _until_exit
    _until_exit = []
    _install()  # before the agent is imported, since it may keep a function that is patched
    with unguarded():
        yield


@functools.cache
def _install() -> None:
    """Install the checks, once. An audit hook cannot be removed, so they stay, and do nothing."""
    sys.addaudithook(audit.on_audit_event)
    connections.install()
    background_work.install()
    open_files.install()


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the folder for temporary files. It lasts until exit, since code may cache a path."""
    return tempfile.TemporaryDirectory(prefix="burr-otel-", ignore_cleanup_errors=True)


class Guard:
    """Within `with Guard(...)`, no other thread has side effects, nor does code within `step()`.

    Args:
        agent_packages: The top-level packages of the agent's actions.
        is_on: If False, nothing is stopped.
    """

    def __init__(self, agent_packages: Collection[str], is_on: bool = True) -> None:
        self._agent_packages, self._is_on = agent_packages, is_on
        self._session: Session | None = None

    def __enter__(self) -> Guard:
        if not self._is_on:
            return self
        _install()
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as own_work:
            own_work.enter_context(unguarded())
            scratch = os.path.realpath(_scratch_folder().name)
            undo.enter_context(_setting(tempfile, "tempdir", scratch))
            undo.enter_context(_setting(sys, "dont_write_bytecode", True))
            undo.enter_context(open_files.guarding_open_files(scratch))
            self._session = Session(scratch, self._agent_packages)
            own_work.enter_context(interrupting_stopped_steps(self._session))
            sessions.append(self._session)
            undo.callback(sessions.remove, self._session)
            self._undo, self._own_work = undo.pop_all(), own_work.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        if self._session is None:
            return
        with self._own_work:
            if _until_exit is None:
                self._undo.close()
            else:
                _until_exit.append(self._undo)

    @contextlib.contextmanager
    def step(self) -> Iterator[list[Stop]]:
        """Guard a block of the user's code, and give the list of what is stopped in it.

        The verdict must come from that list, since any code may catch or wrap the exception.
        """
        if self._session is None:
            yield []
            return
        step = self._session.step = Step(self._session)
        try:
            try:
                with owned_by(Owner(step)):
                    yield step.stops
            except BaseException as error:  # Ours may come inside a group, or as another class.
                if isinstance(error, KeyboardInterrupt) or not step.stops:
                    raise
            step.is_running = False
            background_work.wait_for_unfinished_work(step)
        finally:
            self._session.step = None


@contextlib.contextmanager
def _setting(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)
