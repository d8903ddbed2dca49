"""Checkpoints: the interfaces, the hook that saves, and the built-in stores."""

from burr_core.errors import CheckpointConflictError, CorruptCheckpointError, NotInitializedError
from burr_core.persistence.base import (
    AsyncBaseStateLoader,
    AsyncBaseStatePersister,
    AsyncBaseStateSaver,
    BaseStateLoader,
    BaseStatePersister,
    BaseStateSaver,
    PersistedStateData,
)
from burr_core.persistence.catalog import AppSummary
from burr_core.persistence.hook import PersisterHook, PersisterHookAsync
from burr_core.persistence.memory import (
    AsyncDevNullPersister,
    AsyncInMemoryPersister,
    DevNullPersister,
    InMemoryPersister,
)
from burr_core.persistence.sqlite import AsyncSQLitePersister, SQLitePersister, SQLLitePersister

__all__ = [
    "AppSummary",
    "AsyncBaseStateLoader",
    "AsyncBaseStatePersister",
    "AsyncBaseStateSaver",
    "AsyncDevNullPersister",
    "AsyncInMemoryPersister",
    "AsyncSQLitePersister",
    "BaseStateLoader",
    "BaseStatePersister",
    "BaseStateSaver",
    "CheckpointConflictError",
    "CorruptCheckpointError",
    "DevNullPersister",
    "InMemoryPersister",
    "NotInitializedError",
    "PersistedStateData",
    "PersisterHook",
    "PersisterHookAsync",
    "SQLLitePersister",
    "SQLitePersister",
]
