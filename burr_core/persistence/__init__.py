"""Persisters, which save an application's state after each step and load it again.

A saved state is called a checkpoint, and a persister is also called a store. `base` defines the
interfaces, `hook` connects a persister to an application, and `memory`, `sqlite` and `postgres`
hold the built-in persisters. Import `postgres` directly, because it needs the `postgres` extra.
"""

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
