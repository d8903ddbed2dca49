"""Defines `Guard`, which turns the checks on for a replay and collects what each step attempted."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Collection, Iterator

from burr_otel.replay.guard import audit, background_work, connections, open_files
from burr_otel.replay.guard.stops import (
    GuardedStep,
    GuardSession,
    Owner,
    Stop,
    active_sessions,
    owned_by,
    unguarded,
)
from burr_otel.replay.guard.watchdog import interrupt_stopped_steps

# This becomes a list once `guard_until_exit` is used. It holds the cleanups that guards then skip,
# because some of them would run if they were garbage collected.
_skipped_cleanups: list[contextlib.ExitStack] | None = None


@contextlib.contextmanager
def guard_until_exit() -> Iterator[None]:
    """Make every `Guard` that is entered from now on stay active until the process ends.

    The command line uses this, because an action may have left work for a background thread or an
    exit handler. The block itself is unguarded, apart from the steps that it replays.
    """
    global _skipped_cleanups
    _skipped_cleanups = []
    # The patches must be installed before the agent is imported. Otherwise the agent could keep a
    # reference to an unpatched function.
    _install_checks()
    with unguarded():
        yield


def lasts_until_exit() -> bool:
    """Return whether `guard_until_exit` has been used in this process."""
    return _skipped_cleanups is not None


@functools.cache
def _install_checks() -> None:
    """Install the audit hook and the patches, once per process.

    An audit hook cannot be removed. So all the checks stay, and do nothing outside a replay.
    """
    sys.addaudithook(audit.on_audit_event)
    connections.install()
    background_work.install()
    open_files.install()


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the folder for temporary files. It lasts until exit, since code may cache a path."""
    return tempfile.TemporaryDirectory(prefix="burr-otel-", ignore_cleanup_errors=True)


class Guard:
    """A context manager that stops side effects during a replay.

    The thread that enters it is guarded only inside `step()`, so the replay can do its own work
    between steps. Other threads are guarded for the whole time.

        with Guard(["my_agent"]) as guard:
            with guard.step() as stops:
                run_the_action()
            print(stops)

    Args:
        agent_packages: The top-level packages of the agent's actions. Their code counts as the
            user's, even if it is installed in site-packages.
        is_on: Pass False to get a guard that stops nothing.
        allows_everything: Pass True to get a guard that stops side effects only in a call whose
            permit forbids them.
    """

    def __init__(
        self, agent_packages: Collection[str], is_on: bool = True, allows_everything: bool = False
    ) -> None:
        self._allows_everything = allows_everything
        self._agent_packages = agent_packages
        self._is_on = is_on
        self._session: GuardSession | None = None

    def __enter__(self) -> Guard:
        if not self._is_on:
            return self
        _install_checks()
        # `process_cleanup` turns the guard off, which `guard_until_exit` prevents.
        # `thread_cleanup` undoes what was set up for this thread, and always runs.
        with contextlib.ExitStack() as process_cleanup, contextlib.ExitStack() as thread_cleanup:
            thread_cleanup.enter_context(unguarded())
            scratch_folder = os.path.realpath(_scratch_folder().name)
            if not self._allows_everything:
                process_cleanup.enter_context(_override(tempfile, "tempdir", scratch_folder))
            process_cleanup.enter_context(_override(sys, "dont_write_bytecode", True))
            process_cleanup.enter_context(open_files.guard_open_files(scratch_folder))
            self._session = GuardSession(
                scratch_folder, self._agent_packages, self._allows_everything
            )
            thread_cleanup.enter_context(interrupt_stopped_steps(self._session))
            active_sessions.append(self._session)
            process_cleanup.callback(active_sessions.remove, self._session)
            # The setup has succeeded, so both cleanups are put off until `__exit__`.
            self._process_cleanup, self._thread_cleanup = (
                process_cleanup.pop_all(),
                thread_cleanup.pop_all(),
            )
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._session is None:
            return
        with self._thread_cleanup:
            if _skipped_cleanups is None:
                self._process_cleanup.close()
            else:
                _skipped_cleanups.append(self._process_cleanup)

    @contextlib.contextmanager
    def step(self) -> Iterator[list[Stop]]:
        """Guard a block of the user's code, and yield the list that collects its stopped effects.

        Check that list after the block. The guard's exception proves nothing, because any code may
        catch or wrap it. Once an effect has been stopped, every exception from the block is
        suppressed, except KeyboardInterrupt.
        """
        if self._session is None:
            yield []
            return
        step = self._session.current_step = GuardedStep(self._session)
        try:
            try:
                with owned_by(Owner(step)):
                    yield step.stops
            except BaseException as error:
                # `SideEffectStopped` may arrive in an exception group, or wrapped in another error.
                if isinstance(error, KeyboardInterrupt) or not step.stops:
                    raise
            step.is_running = False
            background_work.wait_for_unfinished_work(step)
        finally:
            self._session.current_step = None


@contextlib.contextmanager
def _override(module: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute of `module` for the duration of a block."""
    previous_value = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, previous_value)
