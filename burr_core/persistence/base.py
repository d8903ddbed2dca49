"""What a store must offer."""

from __future__ import annotations

import abc
from time import gmtime, strftime, time_ns
from typing import Any, Literal, TypedDict

from burr_core.state import State

Status = Literal["completed", "failed"]


class PersistedStateData(TypedDict):
    """One checkpoint. `position` is the action that ran, and `created_at` is in UTC."""

    partition_key: str
    app_id: str
    sequence_id: int
    position: str
    state: State[Any]
    created_at: str
    status: str


class BaseStateLoader(abc.ABC):
    """A store that `initialize_from` can load from."""

    @abc.abstractmethod
    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """That row, else the app's newest, else with no app id the partition's newest."""

    @abc.abstractmethod
    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """The partition's apps, the last one written first."""

    def is_async(self) -> bool:
        return False


class BaseStateSaver(abc.ABC):
    """A store that `with_state_persister` can save to."""

    def initialize(self) -> None:  # noqa: B027
        """Create whatever the store needs. It is safe to call again."""

    def is_initialized(self) -> bool:
        """If this is implemented, `build()` refuses a store that is not ready."""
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
        """Store the whole row, or raise and store none of it.

        The keyword `follows` is a `ParentPointer` to the row in this store that the step started
        from, if there is one. A store should refuse the save if that app has since been deleted.
        """

    def is_async(self) -> bool:
        return False


class BaseStatePersister(BaseStateLoader, BaseStateSaver):
    """A store that both loads and saves. Derive your own from this."""


class AsyncBaseStateLoader(abc.ABC):
    """`BaseStateLoader` with async methods, for `abuild()`."""

    @abc.abstractmethod
    async def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """As `BaseStateLoader.load`."""

    @abc.abstractmethod
    async def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """As `BaseStateLoader.list_app_ids`."""

    def is_async(self) -> bool:
        return True


class AsyncBaseStateSaver(abc.ABC):
    """`BaseStateSaver` with async methods, for `abuild()`."""

    async def initialize(self) -> None:  # noqa: B027
        """As `BaseStateSaver.initialize`."""

    async def is_initialized(self) -> bool:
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
        """As `BaseStateSaver.save`."""

    def is_async(self) -> bool:
        return True


class AsyncBaseStatePersister(AsyncBaseStateLoader, AsyncBaseStateSaver):
    """`BaseStatePersister` with async methods, for `abuild()`."""


Loader = BaseStateLoader | AsyncBaseStateLoader
Saver = BaseStateSaver | AsyncBaseStateSaver


def check_keep_last(keep_last: int) -> None:
    if keep_last < 1:
        raise ValueError(
            f"keep_last must be 1 or more, not {keep_last}. To keep none, use delete()."
        )


def utc_now() -> str:
    """A row's `created_at`: SQL's timestamp form, to the microsecond."""
    seconds, microseconds = divmod(time_ns() // 1000, 1_000_000)
    return f"{strftime('%Y-%m-%d %H:%M:%S', gmtime(seconds))}.{microseconds:06}"


def as_key(identifier: object) -> str:
    """A partition key or an app id as it is stored. None is the empty partition."""
    return "" if identifier is None else str(identifier)
