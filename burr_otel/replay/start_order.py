"""Makes `asyncio.as_completed` start its coroutines in the order of the recorded run.

That function starts them in the order of a set, which differs from run to run. Mostly this does not
matter, since `call_order.py` holds each call back until its turn. But if the coroutines share a
semaphore, one that is held back keeps the others from making their calls at all. The first run of
the step then shows which coroutine makes which call, and a second run starts them in that order.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from burr_otel.replay.branches import Branch, branch_of


class StartOrder:
    """The order in which each call of `as_completed` in one step starts its coroutines."""

    def __init__(self) -> None:
        self._orders: list[list[int]] = []
        """For each call of `as_completed`, the indexes of its coroutines in the order to use."""
        self._branches: list[list[Branch | None]] = []
        """For each call in the latest run, the branch of each of its coroutines."""

    @property
    def can_be_learned(self) -> bool:
        """Whether the step has used `as_completed`, and has not been run in a learned order."""
        return bool(self._branches) and not self._orders

    def learn(self, first_call_of: Callable[[Branch | None], int]) -> None:
        """Order the coroutines by the index of the first recorded call that each has made."""
        for branches in self._branches:
            first_calls = list(map(first_call_of, branches))
            self._orders.append(sorted(range(len(branches)), key=first_calls.__getitem__))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Patch `asyncio.as_completed` during the block, which is one run of the step."""
        module: Any = asyncio
        original = module.as_completed
        self._branches = []

        def as_completed(fs: Any, **options: Any) -> Any:
            is_one_awaitable = asyncio.isfuture(fs) or asyncio.iscoroutine(fs)
            if is_one_awaitable or asyncio._get_running_loop() is None:
                return original(fs, **options)
            return original(self._start(list(dict.fromkeys(fs))), **options)

        module.as_completed = as_completed
        try:
            yield
        finally:
            module.as_completed = original

    def _start(self, awaitables: list[Any]) -> list[Any]:
        order = list(range(len(awaitables)))
        number = len(self._branches)
        if number < len(self._orders) and len(self._orders[number]) == len(order):
            order = self._orders[number]
        for index in order:
            awaitables[index] = asyncio.ensure_future(awaitables[index])
        self._branches.append(list(map(branch_of, awaitables)))
        for branch in filter(None, self._branches[-1]):
            branch.starts_in_any_order = True
        return awaitables
