"""The base of the built-in async persisters, which run a sync persister on worker threads."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import functools
from collections.abc import AsyncIterator, Coroutine, Generator
from datetime import datetime, timedelta
from typing import Any, TypeVar

from burr_core.action.driver import wait_despite_cancellation
from burr_core.persistence.base import AsyncBaseStatePersister, PersistedStateData
from burr_core.persistence.catalog import AppSummary
from burr_core.persistence.hook import accepts_frozen_values, takes_frozen_values

_Self = TypeVar("_Self", bound="ThreadedPersister")


class ThreadedPersister(AsyncBaseStatePersister):
    """An async persister that calls the methods of a sync persister on worker threads.

    Neither I/O nor serialization blocks the event loop, and one instance can be used from any
    event loop. Each method has the arguments, result and errors of the sync method of that name.
    """

    sync: Any
    """The sync persister that does the work. A subclass sets it in its constructor."""

    async def initialize(self) -> None:
        """Create whatever the store needs, such as tables."""
        await asyncio.to_thread(self.sync.initialize)

    async def is_initialized(self) -> bool:
        """Return whether the store is ready for use."""
        return bool(await asyncio.to_thread(self.sync.is_initialized))

    async def load(self, *args: Any, **kwargs: Any) -> PersistedStateData | None:
        """Load one checkpoint, or return None if there is no such checkpoint."""
        row: PersistedStateData | None = await asyncio.to_thread(self.sync.load, *args, **kwargs)
        return row

    async def list_app_ids(self, *args: Any, **kwargs: Any) -> list[str]:
        """Return the ids of the apps in a partition, with the most recently saved first."""
        return list(await asyncio.to_thread(self.sync.list_app_ids, *args, **kwargs))

    @takes_frozen_values
    async def save(self, *args: Any, **kwargs: Any) -> None:
        """Store one checkpoint.

        A thread cannot be stopped, so a cancellation is raised only after the save has ended.
        """
        if not accepts_frozen_values(self.sync):
            kwargs.pop("frozen", None)
            kwargs.pop("app_storage", None)
        save = functools.partial(contextvars.copy_context().run, self.sync.save, *args, **kwargs)
        cancellation = await wait_despite_cancellation(
            asyncio.get_running_loop().run_in_executor(None, save)
        )
        if cancellation is not None:
            raise cancellation

    async def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Delete all but the newest `keep_last` checkpoints of an app, and count those deleted."""
        return int(await asyncio.to_thread(self.sync.prune, partition_key, app_id, keep_last))

    async def delete(self, partition_key: str | None, app_id: str) -> int:
        """Delete an app and its sub-applications, and return the number of checkpoints deleted."""
        return int(await asyncio.to_thread(self.sync.delete, partition_key, app_id))

    async def list_apps(self, *partition_keys: str | None) -> list[AppSummary]:
        """Return a summary of each app in these partitions, or in all if none is given."""
        return list(await asyncio.to_thread(self.sync.list_apps, *partition_keys))

    async def walk(
        self, partition_key: str | None, app_id: str
    ) -> AsyncIterator[PersistedStateData]:
        """Yield an app's checkpoints from oldest to newest, loading one at a time."""
        rows = self.sync.walk(partition_key, app_id)
        while (row := await asyncio.to_thread(next, rows, None)) is not None:
            yield row

    async def delete_partition(self, partition_key: str | None) -> int:
        """Delete each app in a partition, and return the number of checkpoints deleted."""
        return int(await asyncio.to_thread(self.sync.delete_partition, partition_key))

    async def delete_idle(self, since: datetime | timedelta) -> int:
        """Delete the apps with no recent step, and return the number of checkpoints deleted."""
        return int(await asyncio.to_thread(self.sync.delete_idle, since))

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        """Replace the keywords that are passed to serializers and deserializers."""
        self.sync.set_serde_kwargs(serde_kwargs)

    async def cleanup(self) -> None:
        """Close the store's connections. Using the store again reopens them."""
        await asyncio.to_thread(self.sync.cleanup)

    def copy(self: _Self) -> _Self:
        """Return an async persister that wraps the result of the sync persister's `copy`."""
        duplicate = copy.copy(self)
        duplicate.sync = self.sync.copy()
        return duplicate

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.cleanup()


class AwaitablePersister(Coroutine[Any, Any, _Self]):
    """The result of an async persister's `from_values` or `from_config`.

    Both `await` and `async with` accept it, and give the persister. It never has to wait, because
    a persister connects on first use. Leaving `async with` closes the persister's connections.
    """

    def __init__(self, store: _Self) -> None:
        self._store = store

    def __await__(self) -> Generator[Any, Any, _Self]:
        yield from ()  # `__await__` must be a generator, even though it never suspends.
        return self._store

    def send(self, value: Any) -> Any:
        raise StopIteration(self._store)

    def throw(self, *error: Any) -> Any:
        return self.__await__().throw(*error)

    def close(self) -> None:
        """Do nothing, because no connection is open until the store is used."""

    async def __aenter__(self) -> _Self:
        return self._store

    async def __aexit__(self, *exc_info: object) -> None:
        await self._store.cleanup()
