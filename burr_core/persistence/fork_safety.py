"""Keeps stores usable in a child process, whatever other threads were doing at the fork."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_stores: weakref.WeakSet[ForkSafe] = weakref.WeakSet()
_registering = threading.RLock()
_forking = threading.local()
"""`held` has the locks that this thread took for its fork. An interrupt may leave some out."""


class ForkSafe:
    """A store that a fork waits for, if it is in use under its `_lock`."""

    _lock: Any

    def _guard_against_forks(self) -> None:
        self._lock = threading.RLock()
        with _registering:
            _stores.add(self)

    def _leave_the_parents_connections(self, was_idle: bool) -> None:
        """Runs in the child."""


def _before() -> None:
    held = _forking.held = []
    _registering.acquire()
    held.append(_registering)
    for store in list(_stores):
        store._lock.acquire()
        held.append(store._lock)


def _in_parent() -> None:
    for lock in reversed(vars(_forking).pop("held", ())):
        lock.release()


def _in_child() -> None:
    global _registering
    held, _registering = vars(_forking).pop("held", ()), threading.RLock()
    for store in list(_stores):
        was_idle, store._lock = store._lock in held, threading.RLock()
        store._leave_the_parents_connections(was_idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
