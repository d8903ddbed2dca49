"""Tracks which task, thread or pool job started which, to tell concurrent calls from others.

Each of those is called a branch here. Two calls that come in a new order are a change if the code
puts them in that order, and are none if they are in branches that merely race.
"""

from __future__ import annotations

import asyncio
import concurrent.futures.thread
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import wrapt

next_moment = itertools.count(1).__next__
"""Returns a number that is greater than every earlier one, to put events in order."""


@dataclass(eq=False)
class Branch:
    """A task, a thread or a job of a thread pool."""

    parent: Branch | None
    started: int = 0
    is_done: Callable[[], bool] = lambda: False
    is_thread: bool = False
    starts_in_any_order: bool = False
    """True for a task of `asyncio.as_completed`."""
    last_answered: int = 0
    """The moment at which its latest external call was answered."""

    @property
    def is_racing(self) -> bool:
        """Whether chance decides if this branch gets to a call before another branch does."""
        return any(branch.is_thread or branch.starts_in_any_order for branch in self.lineage())

    def lineage(self) -> list[Branch]:
        """Return this branch, the one that started it, and so on."""
        return [self, *self.parent.lineage()] if self.parent else [self]


_ROOT = Branch(None)
"""The branch of all code that no tracked branch runs, such as a sync action's own."""
_trackers: list[list[Branch]] = []
_branches: WeakKeyDictionary[Any, Branch] = WeakKeyDictionary()
"""The branch of each task, of each thread, and of each job's future."""
_running_job = threading.local()


@contextlib.contextmanager
def tracking_branches() -> Iterator[list[Branch]]:
    """Give a list to which each branch is added that is started during the block."""
    _install()
    started: list[Branch] = []
    _trackers.append(started)
    try:
        yield started
    finally:
        _trackers.pop()
        _branches.clear()


def current_branch() -> Branch:
    """Return the branch that the current code runs in."""
    task = None
    with contextlib.suppress(RuntimeError):  # No event loop is running.
        task = asyncio.current_task()
    for key in (task, getattr(_running_job, "future", None), threading.current_thread()):
        if key is not None and key in _branches:
            return _branches[key]
    return _ROOT


def branch_of(task: asyncio.Future[Any]) -> Branch | None:
    """Return the branch of a task, or None if it was not started while branches were tracked."""
    return _branches.get(task)


@functools.cache
def _install() -> None:
    """Patch the ways to start a branch. The patches do nothing while no block tracks branches."""
    # A job's own class is patched, because wrapping its function would hide it from the guard.
    job_class = concurrent.futures.thread._WorkItem
    wrapt.wrap_function_wrapper(job_class, "__init__", _create_job)
    wrapt.wrap_function_wrapper(job_class, "run", _run_job)
    wrapt.wrap_function_wrapper(threading.Thread, "start", _start_thread)
    wrapt.wrap_function_wrapper(asyncio.BaseEventLoop, "create_task", _create_task)
    # Patching `as_completed` itself would miss the modules that have imported it by name.
    if hasattr(concurrent.futures._base, "_yield_finished_futures"):
        wrapt.wrap_function_wrapper(concurrent.futures._base, "_yield_finished_futures", _in_order)


def _add_branch(key: Any, is_done: Callable[[], bool], is_thread: bool) -> None:
    for started in _trackers[-1:]:
        branch = _branches[key] = Branch(current_branch(), next_moment(), is_done, is_thread)
        started.append(branch)


def _create_job(wrapped: Any, job: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    _add_branch(job.future, job.future.done, is_thread=True)


def _run_job(wrapped: Any, job: Any, args: Any, kwargs: Any) -> None:
    _running_job.future = job.future
    try:
        wrapped(*args, **kwargs)
    finally:
        _running_job.future = None


def _in_order(wrapped: Any, unused: Any, args: Any, kwargs: Any) -> Any:
    """Make `concurrent.futures.as_completed` give jobs in the order in which they were answered.

    It gives those that are done already in the order of a set, and in a replay most of them are.
    """
    if _trackers:  # The function takes the jobs from the end of this list.
        args[0].sort(key=lambda future: _branches.get(future, _ROOT).last_answered, reverse=True)
    return wrapped(*args, **kwargs)


def _start_thread(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> None:
    # A pool's own thread is no branch, since each of its jobs is one.
    if getattr(thread, "_target", None) is not concurrent.futures.thread._worker:
        _add_branch(thread, lambda: bool(thread.ident) and not thread.is_alive(), is_thread=True)
    wrapped(*args, **kwargs)


def _create_task(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    task = wrapped(*args, **kwargs)
    _add_branch(task, task.done, is_thread=False)
    return task
