"""Checks of the stores that the builder is given."""

from __future__ import annotations

import contextlib
from typing import Any

from burr_core.errors import BurrError, NotInitializedError


async def check_store(store: Any, is_async: bool) -> None:
    if any(base.__module__.startswith("burr.tracking") for base in type(store).__mro__):
        raise BurrError(
            f"Nothing writes to Apache Burr's {type(store).__name__} here, so every turn would "
            "start afresh. Give a persister, such as SQLitePersister, to both "
            "with_state_persister() and initialize_from()."
        )
    if not hasattr(store, "is_async"):
        raise ValueError(f"{type(store).__name__} is not a persister: see burr_core.persistence.")
    if store.is_async() != is_async:
        raise ValueError(
            f"{type(store).__name__} is {'sync' if is_async else 'async'}, so it needs "
            f"{'build()' if is_async else 'await abuild()'}."
        )
    if hasattr(store, "is_initialized"):
        with contextlib.suppress(NotImplementedError):
            if not (await store.is_initialized() if is_async else store.is_initialized()):
                raise NotInitializedError.of(store)


def database_of(store: Any) -> object:
    """Return a value that is equal for two stores that hold the same rows."""
    store = getattr(store, "sync", store)
    return getattr(store, "_address", None) or id(store)
