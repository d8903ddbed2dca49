"""Keeps stores usable in a child process, whatever other threads were doing at the fork."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_stores: weakref.WeakSet[ForkSafe] = weakref.WeakSet()
_registering = threading.RLock()
_held: list[Any] = []


class ForkSafe:
    """A store that a fork waits for, if it is in use under its `_lock`."""

    _lock: Any

    def _guard_against_forks(self) -> None:
        self._lock = threading.RLock()
        with _registering:
            _stores.add(self)

    def _leave_the_parents_connections(self) -> None:
        """Runs in the child."""


def _before() -> None:
    _registering.acquire()
    _held.append(_registering)
    for store in list(_stores):
        store._lock.acquire()
        _held.append(store._lock)


def _in_parent() -> None:
    # The last to go is the one that lets another thread's fork begin.
    for lock in [_held.pop() for _ in range(len(_held))]:
        lock.release()


def _in_child() -> None:
    _in_parent()
    for store in list(_stores):
        store._leave_the_parents_connections()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
