"""Checkpoints: the interfaces, the hook that saves, and the built-in stores."""

import importlib
from typing import TYPE_CHECKING, Any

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
from burr_core.persistence.hook import PersisterHook, PersisterHookAsync

if TYPE_CHECKING:
    from burr_core.persistence.memory import (
        AsyncDevNullPersister,
        AsyncInMemoryPersister,
        DevNullPersister,
        InMemoryPersister,
    )
    from burr_core.persistence.sqlite import AsyncSQLitePersister, SQLitePersister, SQLLitePersister

__all__ = [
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


def __getattr__(name: str) -> Any:
    """The stores load on first use, which keeps `import burr_core` quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "sqlite" if "SQL" in name else "memory"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
