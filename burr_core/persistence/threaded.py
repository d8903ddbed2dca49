"""The async twin of a store: the same code, on a worker thread."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import functools
from collections.abc import AsyncIterator, Coroutine, Generator
from datetime import datetime, timedelta
from typing import Any, TypeVar

from burr_core.action.driver import wait_out
from burr_core.persistence.base import AsyncBaseStatePersister, PersistedStateData
from burr_core.persistence.catalog import AppSummary

_Self = TypeVar("_Self", bound="ThreadedPersister")


class ThreadedPersister(AsyncBaseStatePersister):
    """Neither I/O nor serialization runs on the event loop, and no loop is tied to it."""

    sync: Any
    """The sync store behind this one."""

    async def initialize(self) -> None:
        await asyncio.to_thread(self.sync.initialize)

    async def is_initialized(self) -> bool:
        return bool(await asyncio.to_thread(self.sync.is_initialized))

    async def load(self, *args: Any, **kwargs: Any) -> PersistedStateData | None:
        row: PersistedStateData | None = await asyncio.to_thread(self.sync.load, *args, **kwargs)
        return row

    async def list_app_ids(self, *args: Any, **kwargs: Any) -> list[str]:
        return list(await asyncio.to_thread(self.sync.list_app_ids, *args, **kwargs))

    async def save(self, *args: Any, **kwargs: Any) -> None:
        """A cancellation waits for the save, since the thread cannot be stopped."""
        save = functools.partial(contextvars.copy_context().run, self.sync.save, *args, **kwargs)
        postponed = await wait_out(asyncio.get_running_loop().run_in_executor(None, save))
        if postponed is not None:
            raise postponed

    async def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        return int(await asyncio.to_thread(self.sync.prune, partition_key, app_id, keep_last))

    async def delete(self, partition_key: str | None, app_id: str) -> int:
        return int(await asyncio.to_thread(self.sync.delete, partition_key, app_id))

    async def list_apps(self, *partition_keys: str | None) -> list[AppSummary]:
        return list(await asyncio.to_thread(self.sync.list_apps, *partition_keys))

    async def walk(
        self, partition_key: str | None, app_id: str
    ) -> AsyncIterator[PersistedStateData]:
        rows = self.sync.walk(partition_key, app_id)
        while (row := await asyncio.to_thread(next, rows, None)) is not None:
            yield row

    async def delete_partition(self, partition_key: str | None) -> int:
        return int(await asyncio.to_thread(self.sync.delete_partition, partition_key))

    async def delete_idle(self, since: datetime | timedelta) -> int:
        return int(await asyncio.to_thread(self.sync.delete_idle, since))

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        self.sync.set_serde_kwargs(serde_kwargs)

    async def cleanup(self) -> None:
        await asyncio.to_thread(self.sync.cleanup)

    def copy(self: _Self) -> _Self:
        twin = copy.copy(self)
        twin.sync = self.sync.copy()
        return twin

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.cleanup()


class Opening(Coroutine[Any, Any, _Self]):
    """A coroutine that gives a store at once, and that `async with` takes too."""

    def __init__(self, store: _Self) -> None:
        self._store = store

    def __await__(self) -> Generator[Any, Any, _Self]:
        yield from ()
        return self._store

    def send(self, value: Any) -> Any:
        raise StopIteration(self._store)

    def throw(self, *error: Any) -> Any:
        return self.__await__().throw(*error)

    def close(self) -> None:
        """Nothing is open until the store is used."""

    async def __aenter__(self) -> _Self:
        return self._store

    async def __aexit__(self, *exc_info: object) -> None:
        await self._store.cleanup()
