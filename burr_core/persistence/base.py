"""The interfaces that a persister implements, and small helpers for the built-in persisters.

A checkpoint is identified by a partition key (a group of apps, such as one user's), an app id
and a sequence id (the number of the step).
"""

from __future__ import annotations

import abc
from time import gmtime, strftime, time_ns
from typing import Any, Literal, TypedDict

from burr_core.state import State

Status = Literal["completed", "failed"]


class PersistedStateData(TypedDict):
    """A checkpoint, as a persister's `load` returns it.

    Attributes:
        partition_key: The partition that the app belongs to.
        app_id: The id of the app.
        sequence_id: The number of the step.
        position: The name of the action that the step ran.
        state: The state after the step.
        created_at: The time of the save, in UTC.
        status: Either "completed" or "failed".
    """

    partition_key: str
    app_id: str
    sequence_id: int
    position: str
    state: State[Any]
    created_at: str
    status: str


class BaseStateLoader(abc.ABC):
    """A store that `ApplicationBuilder.initialize_from` can load checkpoints from."""

    @abc.abstractmethod
    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """Load one checkpoint.

        Args:
            partition_key: The partition to look in.
            app_id: The app to load. None loads the newest checkpoint in the whole partition.
            sequence_id: The step to load. None loads the app's newest step.
            **kwargs: Options that a subclass defines.

        Returns:
            The checkpoint, or None if there is no such checkpoint.
        """

    @abc.abstractmethod
    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Return the ids of the apps in a partition, with the most recently saved first."""

    def is_async(self) -> bool:
        """Return whether this store's methods must be awaited."""
        return False


class BaseStateSaver(abc.ABC):
    """A store that `ApplicationBuilder.with_state_persister` can save checkpoints to."""

    def initialize(self) -> None:  # noqa: B027
        """Create whatever the store needs, such as tables. Calling this again is safe."""

    def is_initialized(self) -> bool:
        """Return whether the store is ready for use.

        If a subclass implements this method, `build()` refuses a store that is not ready.

        Raises:
            NotImplementedError: The store cannot tell. `build()` then skips the check.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: Status,
        **kwargs: Any,
    ) -> None:
        """Store a whole checkpoint, or raise an error and store no part of it.

        Args:
            partition_key: The partition that the app belongs to.
            app_id: The id of the app.
            sequence_id: The number of the step.
            position: The name of the action that the step ran.
            state: The state to store.
            status: Either "completed" or "failed".
            **kwargs: May hold `follows`, a `ParentPointer` to the checkpoint in this store that
                the step started from. A store should refuse the save if that checkpoint's app has
                since been deleted, because saving would bring the deleted state back.
        """

    def is_async(self) -> bool:
        """Return whether this store's methods must be awaited."""
        return False


class BaseStatePersister(BaseStateLoader, BaseStateSaver):
    """A store that both loads and saves checkpoints. Derive your own persister from this class."""


class AsyncBaseStateLoader(abc.ABC):
    """A `BaseStateLoader` with async methods, for an app that is built with `abuild()`."""

    @abc.abstractmethod
    async def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """Load one checkpoint. `BaseStateLoader.load` describes the arguments."""

    @abc.abstractmethod
    async def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Return the ids of the apps in a partition, with the most recently saved first."""

    def is_async(self) -> bool:
        """Return whether this store's methods must be awaited."""
        return True


class AsyncBaseStateSaver(abc.ABC):
    """A `BaseStateSaver` with async methods, for an app that is built with `abuild()`."""

    async def initialize(self) -> None:  # noqa: B027
        """Create whatever the store needs, such as tables. Calling this again is safe."""

    async def is_initialized(self) -> bool:
        """Return whether the store is ready for use. See `BaseStateSaver.is_initialized`."""
        raise NotImplementedError

    @abc.abstractmethod
    async def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: Status,
        **kwargs: Any,
    ) -> None:
        """Store a whole checkpoint or no part of it. See `BaseStateSaver.save`."""

    def is_async(self) -> bool:
        """Return whether this store's methods must be awaited."""
        return True


class AsyncBaseStatePersister(AsyncBaseStateLoader, AsyncBaseStateSaver):
    """A `BaseStatePersister` with async methods, for an app that is built with `abuild()`."""


Loader = BaseStateLoader | AsyncBaseStateLoader
Saver = BaseStateSaver | AsyncBaseStateSaver


def check_keep_last(keep_last: int) -> None:
    """Raise ValueError if the `keep_last` argument of `prune` would keep no checkpoint."""
    if keep_last < 1:
        raise ValueError(
            f"keep_last must be 1 or more, not {keep_last}. "
            "To remove all of an app's checkpoints, call delete()."
        )


def utc_now() -> str:
    """Return the current UTC time for `created_at`, as a SQL timestamp with microseconds."""
    seconds, microseconds = divmod(time_ns() // 1000, 1_000_000)
    return f"{strftime('%Y-%m-%d %H:%M:%S', gmtime(seconds))}.{microseconds:06}"


def id_as_text(identifier: object) -> str:
    """Return a partition key or an app id as the text that is stored. None is stored as ""."""
    return "" if identifier is None else str(identifier)
