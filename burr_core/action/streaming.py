"""The base classes of streaming actions, which yield items before they give their result.

A streaming call, such as `stream_result()`, passes the items on to its caller. Any other call runs
the generator to its end and uses only the last thing that it yields.
"""

from __future__ import annotations

import abc
from collections.abc import AsyncIterator, Iterable
from typing import Any

from burr_core.action.base import Action, SingleStepAction
from burr_core.action.wrappers import returns_async_generator
from burr_core.state import State


def _last_item(items: Iterable[Any]) -> Any:
    last = None
    for last in items:  # noqa: B007
        pass
    return last


async def _last_item_async(items: AsyncIterator[Any]) -> Any:
    last = None
    async for last in items:  # noqa: B007
        pass
    return last


class StreamingAction(Action):
    """An action whose `stream_run` is a generator.

    The last item is the action's result, and is passed to `update`. A subclass defines `reads`,
    `writes`, `stream_run` and `update`.
    """

    @abc.abstractmethod
    def stream_run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield each item, and finally the result. The inputs arrive as keyword arguments."""

    def run(self, state: State[Any], **run_kwargs: Any) -> Any:
        return _last_item(self.stream_run(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True


class AsyncStreamingAction(Action):
    """An action like `StreamingAction`, whose `stream_run` is an async generator."""

    @abc.abstractmethod
    def stream_run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield each item, and finally the result. The inputs arrive as keyword arguments."""

    async def run(self, state: State[Any], **run_kwargs: Any) -> Any:
        return await _last_item_async(self.stream_run(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True

    def is_async(self) -> bool:
        return True


class SingleStepStreamingAction(SingleStepAction):
    """A streaming action whose generator also gives the new state.

    A subclass defines `reads`, `writes` and `stream_run_and_update`, which may be sync or async.
    """

    @abc.abstractmethod
    def stream_run_and_update(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Yield (item, None) for each item, and finally (result, new state)."""

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        if self.is_async():
            return _last_item_async(self.stream_run_and_update(state, **run_kwargs))
        return _last_item(self.stream_run_and_update(state, **run_kwargs))

    @property
    def streaming(self) -> bool:
        return True

    def is_async(self) -> bool:
        return returns_async_generator(self.stream_run_and_update)
