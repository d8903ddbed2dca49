"""The containers that `stream_result()` and the other streaming calls return.

A container is an iterator over the items of one streaming step. The step runs only while the
container is read, and `get()` gives the step's result and the new state.
"""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from burr_core.action.driver import Driver, run_async, run_sync
from burr_core.state import State

DataT = TypeVar("DataT")
ItemT = TypeVar("ItemT")
_ContainerT = TypeVar("_ContainerT", bound="_Container[Any, Any]")

_END: Any = object()


class _Container(Generic[DataT, ItemT]):
    """The logic that the sync and the async container share.

    The methods are coroutines, which the sync container runs without an event loop.

    Args:
        driver: The driver of the call that runs the step, or None if the step has already run.
        state: The state that `get()` returns, unless the driver finishes the step.
        result: The result that `get()` returns, unless the driver finishes the step.
    """

    def __init__(self, driver: Driver | None, state: State[DataT], result: Any = None) -> None:
        self._driver = driver
        self._result_and_state = result, state
        # A container that is garbage collected before its end must not leave the step open.
        self._finalizer = None if driver is None else weakref.finalize(self, driver.abandon)

    @classmethod
    def pass_through(cls: type[_ContainerT], results: Any, final_state: State[Any]) -> _ContainerT:
        """Return a container with no items, for a step that has already run.

        Args:
            results: The result that `get()` returns.
            final_state: The state that `get()` returns.
        """
        return cls(None, final_state, results)

    async def _next_item(self) -> ItemT:
        """Run the step up to its next item and return that item, or `_END` if there is none."""
        driver = self._driver
        if driver is not None and driver.reader_error is not None:
            raise driver.reader_error
        if driver is None or driver.finished or driver.closing:
            await self._close()
            return _END  # type: ignore[no-any-return]
        handover = await driver.advance()
        if not handover.final:
            return handover.value  # type: ignore[no-any-return]
        if handover.value is not None:  # The value is None if the call was closed meanwhile.
            _action, result, state = handover.value
            self._result_and_state = result, state
        self._release_driver()
        return _END  # type: ignore[no-any-return]

    async def _read_to_end(self) -> tuple[ItemT, State[DataT]]:
        while await self._next_item() is not _END:
            pass
        return self._result_and_state

    async def _close(self) -> None:
        driver = self._driver
        if driver is not None:
            await driver.close()
            if driver.finished:
                self._release_driver()

    def _release_driver(self) -> None:
        """Forget the driver, so that closing or dropping this container no longer ends the call."""
        self._driver = None
        if self._finalizer is not None:
            self._finalizer.detach()


class StreamingResultContainer(_Container[DataT, ItemT], Iterator[ItemT]):
    """An iterator over the items of a streaming step, and a context manager that closes it.

    Read all the items, or call `get()`, to complete the step. The step fails if you leave the `for`
    loop or the `with` block before the last item, or drop the container.
    """

    def __next__(self) -> ItemT:
        item = run_sync(self._next_item())
        if item is _END:
            raise StopIteration
        return item

    def __iter__(self) -> Iterator[ItemT]:
        try:
            while (item := run_sync(self._next_item())) is not _END:
                yield item
        except GeneratorExit:
            self.close()
            raise

    def get(self) -> tuple[ItemT, State[DataT]]:
        """Run the step to its end, discarding any unread items.

        Returns:
            The action's result and the new state. If the stream was closed early or has already
            raised an error, the result is None and the state is the one from before the step.
        """
        return run_sync(self._read_to_end())

    def close(self) -> None:
        """Stop the stream. A step that has not finished fails."""
        run_sync(self._close())

    def __enter__(self) -> StreamingResultContainer[DataT, ItemT]:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncStreamingResultContainer(_Container[DataT, ItemT], AsyncIterator[ItemT]):
    """The async version of `StreamingResultContainer`.

    Use it in `async with`, which waits until a step that you left early has been saved as failed.
    After a `break` without `async with`, a background task saves it a moment later.
    """

    async def __anext__(self) -> ItemT:
        item = await run_async(self._next_item())
        if item is _END:
            raise StopAsyncIteration
        return item

    def __aiter__(self) -> AsyncIterator[ItemT]:
        return _AsyncForIterator(self)

    async def get(self) -> tuple[ItemT, State[DataT]]:
        """Run the step to its end, discarding any unread items.

        Returns:
            The action's result and the new state. If the stream was closed early or has already
            raised an error, the result is None and the state is the one from before the step.
        """
        return await run_async(self._read_to_end())

    async def aclose(self) -> None:
        """Stop the stream. A step that has not finished fails."""
        await self._close()

    async def __aenter__(self) -> AsyncStreamingResultContainer[DataT, ItemT]:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class _AsyncForIterator(AsyncIterator[ItemT]):
    """The iterator of one `async for` loop, which closes the stream when the loop drops it.

    Its `__del__` runs as soon as the loop is left by `break`. An async generator would not notice
    the `break` until the event loop finalized it.
    """

    def __init__(self, container: AsyncStreamingResultContainer[Any, ItemT]) -> None:
        self._container = container
        self.aclose = container.aclose

    async def __anext__(self) -> ItemT:
        return await self._container.__anext__()

    def __del__(self) -> None:
        if self._container._driver is not None:
            self._container._driver.abandon()
