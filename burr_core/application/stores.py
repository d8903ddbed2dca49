"""Checks of the persisters ("stores") that `ApplicationBuilder` loads from and saves to."""

from __future__ import annotations

import contextlib
from typing import Any

from burr_core.errors import BurrError, NotInitializedError


async def check_store(store: Any, is_async: bool) -> None:
    """Check that `store` is a persister that this build can use.

    This coroutine suspends only for an async store, so `build()` runs it without an event loop.

    Args:
        store: The object that was passed to `with_state_persister` or `initialize_from`.
        is_async: True under `abuild()`, and false under `build()`.

    Raises:
        BurrError: The object is one of Apache Burr's trackers.
        ValueError: The object is not a persister, or it needs the other build method.
        NotInitializedError: The store has no table yet.
    """
    class_name = type(store).__name__
    # On Apache Burr an app can resume from a tracker's log. Here that log would stay empty.
    if any(base.__module__.startswith("burr.tracking") for base in type(store).__mro__):
        raise BurrError(
            f"burr_core never writes to Apache Burr's {class_name}, so the app would start from "
            "its default state every time. Give a persister, such as SQLitePersister, to both "
            "with_state_persister() and initialize_from()."
        )
    if not hasattr(store, "is_async"):
        raise ValueError(
            f"{class_name} is not a persister. Use or derive from one in burr_core.persistence."
        )
    if store.is_async() != is_async:
        if is_async:
            raise ValueError(f"{class_name} is sync, so build the app with build().")
        raise ValueError(f"{class_name} is async, so build the app with await abuild().")
    if hasattr(store, "is_initialized"):
        # A custom store does not have to implement this method.
        with contextlib.suppress(NotImplementedError):
            is_initialized = store.is_initialized()
            if is_async:
                is_initialized = await is_initialized
            if not is_initialized:
                raise NotInitializedError.for_persister(store)


def database_of(store: Any) -> object:
    """Return a value that is equal for two stores that hold the same rows.

    The builder uses this to tell whether an app saves to the database that it was loaded from. A
    built-in SQL store names its database and its table in `_database_identity`.
    """
    store = getattr(store, "sync", store)  # An async store may be a wrapper around a sync one.
    return getattr(store, "_database_identity", None) or id(store)
