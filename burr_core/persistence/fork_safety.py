"""Keeps persisters usable in a child process after `os.fork()`.

A child inherits its parent's locks and connections, but not the threads that were using them. So
before a fork, the handlers here take every persister's lock, which waits for work in progress.
Afterwards the parent releases the locks. The child gets new locks, and drops the connections.

This module is about operating system forks, and has nothing to do with forking an application.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_stores: weakref.WeakSet[ForkSafe] = weakref.WeakSet()
_stores_lock = threading.RLock()
# The attribute `held_locks` lists the locks that this thread has taken for its fork. It lacks
# some of them if a KeyboardInterrupt ended the wait for a lock.
_forking_thread = threading.local()


class ForkSafe:
    """A mixin for a persister that has a `_lock`. A fork waits until no other thread holds it."""

    _lock: Any

    def _create_fork_safe_lock(self) -> None:
        """Create `_lock`, and register this persister with the fork handlers."""
        self._lock = threading.RLock()
        with _stores_lock:
            _stores.add(self)

    def _drop_inherited_connections(self, was_idle: bool) -> None:
        """Stop using the parent process's connections, without disturbing the parent.

        This method is called in the child, right after a fork.

        Args:
            was_idle: Whether the fork held `_lock`, so that no other thread was using the store.
        """


def _before_fork() -> None:
    held_locks = _forking_thread.held_locks = []
    _stores_lock.acquire()
    held_locks.append(_stores_lock)
    for store in list(_stores):
        store._lock.acquire()
        held_locks.append(store._lock)


def _after_fork_in_parent() -> None:
    for lock in reversed(vars(_forking_thread).pop("held_locks", ())):
        lock.release()


def _after_fork_in_child() -> None:
    global _stores_lock
    held_locks = vars(_forking_thread).pop("held_locks", ())
    _stores_lock = threading.RLock()
    for store in list(_stores):
        was_idle = store._lock in held_locks
        store._lock = threading.RLock()
        store._drop_inherited_connections(was_idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
