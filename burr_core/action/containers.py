"""What the caller of a streaming step holds: its items, then its result and state."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from burr_core.action.driver import Driver, run_async, run_now
from burr_core.state import State

DataT = TypeVar("DataT")
ItemT = TypeVar("ItemT")
_ContainerT = TypeVar("_ContainerT", bound="_Container[Any, Any]")

_END: Any = object()


class _Container(Generic[DataT, ItemT]):
    def __init__(self, driver: Driver | None, state: State[DataT], result: Any = None) -> None:
        self._driver = driver
        self._outcome = result, state
        self._on_drop = None if driver is None else weakref.finalize(self, driver.abandon)

    @classmethod
    def pass_through(cls: type[_ContainerT], results: Any, final_state: State[Any]) -> _ContainerT:
        """A container with no items, for a step that has already run."""
        return cls(None, final_state, results)

    async def _next(self) -> ItemT:
        driver = self._driver
        if driver is not None and driver.cut_short is not None:
            raise driver.cut_short
        if driver is None or driver.finished or driver.closing:
            await self._close()
            return _END  # type: ignore[no-any-return]
        handover = await driver.advance()
        if not handover.final:
            return handover.value  # type: ignore[no-any-return]
        if handover.value is not None:
            self._outcome = handover.value[1:]
        self._let_go()
        return _END  # type: ignore[no-any-return]

    async def _drain(self) -> tuple[ItemT, State[DataT]]:
        while await self._next() is not _END:
            pass
        return self._outcome

    async def _close(self) -> None:
        if (driver := self._driver) is not None:
            await driver.close()
            if driver.finished:
                self._let_go()

    def _let_go(self) -> None:
        self._driver = None
        if self._on_drop is not None:
            self._on_drop.detach()


class StreamingResultContainer(_Container[DataT, ItemT], Iterator[ItemT]):
    """Leaving a `for` loop or a `with` block early, or dropping it, fails the step."""

    def __next__(self) -> ItemT:
        item = run_now(self._next())
        if item is _END:
            raise StopIteration
        return item

    def __iter__(self) -> Iterator[ItemT]:
        try:
            while (item := run_now(self._next())) is not _END:
                yield item
        except GeneratorExit:
            self.close()
            raise

    def get(self) -> tuple[ItemT, State[DataT]]:
        """Finish the stream. After a close or an error: None, and the state before the step."""
        return run_now(self._drain())

    def close(self) -> None:
        run_now(self._close())

    def __enter__(self) -> StreamingResultContainer[DataT, ItemT]:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncStreamingResultContainer(_Container[DataT, ItemT], AsyncIterator[ItemT]):
    """Use it in `async with`: after a bare `break`, the failed step is saved a moment later."""

    async def __anext__(self) -> ItemT:
        item = await run_async(self._next())
        if item is _END:
            raise StopAsyncIteration
        return item

    def __aiter__(self) -> AsyncIterator[ItemT]:
        return _Loop(self)

    async def get(self) -> tuple[ItemT, State[DataT]]:
        """Finish the stream. After a close or an error: None, and the state before the step."""
        return await run_async(self._drain())

    async def aclose(self) -> None:
        await self._close()

    async def __aenter__(self) -> AsyncStreamingResultContainer[DataT, ItemT]:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class _Loop(AsyncIterator[ItemT]):
    """Serves one `async for`. Unlike an async generator, it notices a `break` at once."""

    def __init__(self, container: AsyncStreamingResultContainer[Any, ItemT]) -> None:
        self._container = container
        self.aclose = container.aclose

    async def __anext__(self) -> ItemT:
        return await self._container.__anext__()

    def __del__(self) -> None:
        if self._container._driver is not None:
            self._container._driver.abandon()
