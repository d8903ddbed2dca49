"""The classes that streaming actions are written from."""

from __future__ import annotations

import abc
from collections.abc import AsyncIterator, Iterable
from typing import Any

from burr_core.action.base import Action, SingleStepAction
from burr_core.action.wrappers import returns_async_generator
from burr_core.state import State


def _last(items: Iterable[Any]) -> Any:
    last = None
    for last in items:  # noqa: B007
        pass
    return last


async def _last_async(items: AsyncIterator[Any]) -> Any:
    last = None
    async for last in items:  # noqa: B007
        pass
    return last


class StreamingAction(Action):
    """`stream_run` yields items. The last is the result, and goes to `update`."""

    @abc.abstractmethod
    def stream_run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield the items, and last the result."""

    def run(self, state: State[Any], **run_kwargs: Any) -> Any:
        return _last(self.stream_run(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True


class AsyncStreamingAction(Action):
    """`StreamingAction` with an async generator."""

    @abc.abstractmethod
    def stream_run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield the items, and last the result."""

    async def run(self, state: State[Any], **run_kwargs: Any) -> Any:
        return await _last_async(self.stream_run(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True

    def is_async(self) -> bool:
        return True


class SingleStepStreamingAction(SingleStepAction):
    """`stream_run_and_update` yields (item, None) pairs, and last (result, new state)."""

    @abc.abstractmethod
    def stream_run_and_update(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield (item, None) pairs, and last (result, new state)."""

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        drain = _last_async if self.is_async() else _last
        return drain(self.stream_run_and_update(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True

    def is_async(self) -> bool:
        return returns_async_generator(self.stream_run_and_update)
