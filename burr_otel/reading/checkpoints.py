"""Opens the database that `--db` names, and reads checkpoints from it.

A checkpoint is the row in which an app saved its state after a step. A missing database or table
is an error: this module never creates one.
"""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.persistence import SQLitePersister
from burr_otel.reading.errors import TraceError
from burr_otel.reading.paths import expand_path

if TYPE_CHECKING:
    from burr_core.persistence.postgres import PostgreSQLPersister

    Store = SQLitePersister | PostgreSQLPersister

DEFAULT_TABLE = "burr_state"

# SQLAlchemy's URLs also name a driver, as in `postgresql+psycopg://`.
_POSTGRES_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")
_POSTGRES_CONNECTION_STRING = re.compile(r"(host|dbname|user|service) *=")


class Checkpoint(NamedTuple):
    """One checkpoint, with its state as plain JSON and without the runtime's own keys."""

    partition_key: str
    app_id: str
    sequence_id: int
    action: str
    status: str
    state: dict[str, Any]


class _Database(NamedTuple):
    store: Store
    name: str
    """The name to show in messages."""
    error_type: type[Exception]
    """The base class of the driver's errors."""


@contextlib.contextmanager
def open_store(place: str, table: str = DEFAULT_TABLE) -> Iterator[Store]:
    """Open a store of checkpoints for the length of a `with` block.

    Args:
        place: A SQLite file, or a PostgreSQL URL or connection string.
        table: The table that holds the checkpoints.

    Raises:
        TraceError: The database or the table is missing, or the database fails within the block.
    """
    if _POSTGRES_SCHEME.match(place) or _POSTGRES_CONNECTION_STRING.match(place):
        store, name, error_type = _postgres_database(place, table)
    else:
        store, name, error_type = _sqlite_database(place, table)
    try:
        with store:
            if not store.is_initialized():
                raise TraceError(f"{name} has no table {table!r}. Name yours with --table.")
            yield store
    except error_type as error:
        # Name the database only once, hide its address, and keep the message on one line.
        reason = str(error).removeprefix(f"{name}: ").replace(place, "…")
        raise TraceError(f"Cannot use {name}: {' '.join(reason.split())}") from None


def _postgres_database(address: str, table: str) -> _Database:
    try:
        import psycopg

        from burr_core.persistence.postgres import PostgreSQLPersister
    except ImportError:
        raise TraceError(
            "Reading PostgreSQL needs its driver: pip install 'burr-otel[postgres]'."
        ) from None
    store = PostgreSQLPersister(_POSTGRES_SCHEME.sub("postgresql://", address), table)
    return _Database(store, "PostgreSQL", psycopg.Error)  # The address may hold a password.


def _sqlite_database(place: str, table: str) -> _Database:
    path = expand_path(place.removeprefix("sqlite:///"))
    if re.match(r"[\w+]+://", path):
        raise TraceError("--db takes a SQLite file, or a URL that begins with postgresql://.")
    if not os.path.isfile(path):
        raise TraceError(f"Cannot read {path}: there is no such file.")
    return _Database(SQLitePersister(path, table), path, sqlite3.Error)


def read_checkpoint(
    store: Store, app_id: str, sequence_id: int | None = None, partition_key: str | None = None
) -> Checkpoint:
    """Return the checkpoint of one step of an app.

    A fork has no rows for the steps before it was forked, so those are read from its parent.

    Args:
        store: The open store.
        app_id: The app's id.
        sequence_id: The step's number. By default the app's last step is read.
        partition_key: The app's partition. It may be omitted if only one partition has the app.

    Raises:
        TraceError: The app or the step is missing, or several partitions have the app.
    """
    app = _find_partition(store, app_id, partition_key), app_id
    visited = set()
    last_step = None
    while app not in visited:  # In a damaged database, the parents may form a cycle.
        visited.add(app)
        newest_row = store.peek(*app)
        if newest_row is None:
            break
        if last_step is None:
            last_step = newest_row["sequence_id"]
        if sequence_id is None or sequence_id == newest_row["sequence_id"]:
            return _row_as_checkpoint(*app, newest_row)
        if 0 <= sequence_id < newest_row["sequence_id"]:
            row = store.peek(*app, sequence_id)
            if row is not None and row["sequence_id"] == sequence_id:
                return _row_as_checkpoint(*app, row)

        parent = newest_row["state"].get("__CHECKPOINT", {}).get("parent")
        if not parent:
            break
        parent_id, parent_partition, forked_at_step = parent[:3]
        if forked_at_step is None or sequence_id > forked_at_step:
            break
        app = parent_partition or "", parent_id
    raise TraceError(
        f"The database has no step {sequence_id} of {app_id!r}. Its last step is {last_step}."
    )


def _find_partition(store: Store, app_id: str, partition_key: str | None) -> str:
    """Return `partition_key` if it has the app. If it is None, return the only one that does."""
    if partition_key is not None:
        if not store.peek(partition_key, app_id):
            raise TraceError(f"The database has no app {app_id!r} in partition {partition_key!r}.")
        return partition_key
    keys = sorted(app.partition_key for app in store.list_apps() if app.app_id == app_id)
    if not keys:
        raise TraceError(f"The database has no app {app_id!r}.")
    if len(keys) > 1:
        listed = ", ".join(map(repr, keys))
        raise TraceError(f"App {app_id!r} is in the partitions {listed}. Choose with --partition.")
    return keys[0]


def _row_as_checkpoint(partition_key: str, app_id: str, row: Mapping[str, Any]) -> Checkpoint:
    state = {key: value for key, value in row["state"].items() if not key.startswith("__")}
    action = row["position"]
    return Checkpoint(partition_key, app_id, row["sequence_id"], action, row["status"], state)
