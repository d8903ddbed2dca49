"""Opens the store that `--db` names. It is never created."""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.persistence import SQLitePersister
from burr_otel.reading.errors import TraceError
from burr_otel.reading.paths import expanded

if TYPE_CHECKING:
    from burr_core.persistence.postgres import PostgreSQLPersister

    Store = SQLitePersister | PostgreSQLPersister

DEFAULT_TABLE = "burr_state"

_POSTGRES_URL = r"postgres(?:ql)?(?:\+\w+)?://"


class Checkpoint(NamedTuple):
    """One row, with its state as plain JSON."""

    partition_key: str
    app_id: str
    sequence_id: int
    action: str
    status: str
    state: dict[str, Any]


@contextlib.contextmanager
def opened(place: str, table: str = DEFAULT_TABLE) -> Iterator[Store]:
    """A SQLite file, or a PostgreSQL URL or connection string. Its faults become TraceErrors."""
    store: Store
    faults: type[Exception]
    if re.match(_POSTGRES_URL + r"|(host|dbname|user|service) *=", place):
        try:
            import psycopg

            from burr_core.persistence.postgres import PostgreSQLPersister
        except ImportError:
            raise TraceError("PostgreSQL needs: pip install 'burr-otel[postgres]'.") from None
        store = PostgreSQLPersister(re.sub("^" + _POSTGRES_URL, "postgresql://", place), table)
        name, faults = "PostgreSQL", psycopg.Error  # the address may hold a password
    else:
        name, faults = expanded(place.removeprefix("sqlite:///")), sqlite3.Error
        if re.match(r"[\w+]+://", name):
            raise TraceError("--db takes a SQLite file, or a URL that begins with postgresql://.")
        if not os.path.isfile(name):
            raise TraceError(f"Cannot read {name}: there is no such file.")
        store = SQLitePersister(name, table)
    try:
        with store:
            if not store.is_initialized():
                raise TraceError(f"{name} has no table {table!r}. Name yours with --table.")
            yield store
    except faults as error:
        words = " ".join(str(error).removeprefix(f"{name}: ").replace(place, "…").split())
        raise TraceError(f"Cannot use {name}: {words}") from None


def partition_of(store: Store, app_id: str, partition_key: str | None) -> str:
    """The one given, or else the only one that has this app."""
    if partition_key is not None:
        keys = [partition_key] if store.peek(partition_key, app_id) else []
    else:
        keys = sorted(one.partition_key for one in store.list_apps() if one.app_id == app_id)
    if len(keys) > 1:
        listed = ", ".join(map(repr, keys))
        raise TraceError(f"App {app_id!r} is in the partitions {listed}. Choose with --partition.")
    if not keys:
        where = "" if partition_key is None else f" in partition {partition_key!r}"
        raise TraceError(f"The database has no app {app_id!r}{where}.")
    return keys[0]


def checkpoint(
    store: Store, app_id: str, sequence_id: int | None = None, partition_key: str | None = None
) -> Checkpoint:
    """That step's, by default the last. A fork's early steps are its parent's."""
    key, name = partition_of(store, app_id, partition_key), app_id
    seen, last = set(), None
    while (key, name) not in seen and (newest := store.peek(key, name)) is not None:
        seen.add((key, name))
        last = newest["sequence_id"] if last is None else last
        is_early = sequence_id is not None and 0 <= sequence_id < newest["sequence_id"]
        row = store.peek(key, name, sequence_id) if is_early else newest
        if row is not None and sequence_id in (None, row["sequence_id"]):
            state = {k: value for k, value in row["state"].items() if not k.startswith("__")}
            return Checkpoint(key, name, row["sequence_id"], row["position"], row["status"], state)
        parent = newest["state"].get("__CHECKPOINT", {}).get("parent")
        if not parent or sequence_id is None or sequence_id > parent[2]:
            break
        name, key = parent[0], parent[1] or ""
    raise TraceError(f"The database has no step {sequence_id} of {app_id!r}. Its last is {last}.")
