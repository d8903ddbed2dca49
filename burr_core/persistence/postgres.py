"""The PostgreSQL persisters, which need the `postgres` extra.

This module manages the connection pool and the transactions, and `sql` does the rest.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from burr_core.errors import BurrError
from burr_core.persistence import postgres_tables
from burr_core.persistence.async_wrapper import AwaitablePersister, ThreadedPersister
from burr_core.persistence.catalog import AppKey
from burr_core.persistence.sql import SQLPersister
from burr_core.persistence.tables import TABLE_SUFFIXES, Execute, Session, TableSet

__all__ = ["AsyncPostgreSQLPersister", "PostgreSQLPersister"]

# The server truncates a name to 63 bytes, and the longest suffix must fit too.
_MAX_TABLE_NAME_BYTES = 63 - max(map(len, TABLE_SUFFIXES.values()))
# Times are formatted explicitly, because a cast to text would follow the server's DateStyle.
_TIME_FORMAT = "'YYYY-MM-DD HH24:MI:SS.US'"
# An advisory lock is named by two signed 32-bit integers. The first is this constant, which keeps
# our locks apart from those of other programs, and the second is a hash of the app's key.
_ADVISORY_LOCK_NAMESPACE = zlib.crc32(b"burr_core") - 2**31
_CONNECTION_DEFAULTS: dict[str, Any] = {
    # In a SQL_ASCII database, psycopg would otherwise return text as bytes.
    "client_encoding": "utf8",
    # A pooler in transaction mode, such as PgBouncer, mixes up its clients' prepared statements.
    "prepare_threshold": None,
}
_POOL_DEFAULTS: dict[str, Any] = {"min_size": 1, "max_size": 10, "timeout": 10}


class PostgreSQLPersister(SQLPersister):
    """A persister that stores checkpoints in PostgreSQL. Call `initialize()` before use.

    Threads can share it. Each process opens its own connection pool on first use.

    Args:
        conninfo: A connection string or URL.
        table_name: The name of the main table. The other tables add a suffix to this name.
        serde_kwargs: Keywords to pass to serializers and deserializers.
        connect_kwargs: Keywords to pass to `psycopg.connect`.
        compact: Whether a row holds only what its step changed. Apache Burr cannot read such rows.
        pool_kwargs: Keywords to pass to `psycopg_pool.ConnectionPool`. By default the pool has
            1 to 10 connections.

    Raises:
        ValueError: `conninfo` is not a string, or `table_name` is too long.
    """

    _placeholder = "%s"
    _dialect: ClassVar[dict[str, str]] = {
        "json_type": "JSON",
        "write_order": "created_at",
        "created_at_text": f"to_char(created_at, {_TIME_FORMAT})",
        "max_created_at_text": f"to_char(MAX(created_at), {_TIME_FORMAT})",
    }
    _permission_errors = (psycopg.errors.InsufficientPrivilege,)

    def __init__(
        self,
        conninfo: str = "",
        table_name: str = "burr_state",
        serde_kwargs: dict[str, Any] | None = None,
        connect_kwargs: dict[str, Any] | None = None,
        *,
        compact: bool = False,
        pool_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(conninfo, str):
            raise ValueError(
                "PostgreSQLPersister opens its own connections, so it cannot use the "
                f"{type(conninfo).__name__} that it was given. Pass a connection string, or call "
                "from_values()."
            )
        if len(table_name.encode()) > _MAX_TABLE_NAME_BYTES:
            raise ValueError(
                f"The table name {table_name!r} is over {_MAX_TABLE_NAME_BYTES} bytes long, so "
                "PostgreSQL would truncate the names that are derived from it. Use a shorter name."
            )
        self.conninfo = conninfo
        self.connect_kwargs = connect_kwargs or {}
        self.pool_kwargs = pool_kwargs or {}
        super().__init__(table_name, serde_kwargs, compact)

    @classmethod
    def from_values(
        cls,
        db_name: str,
        user: str,
        password: str,
        host: str,
        port: int,
        table_name: str = "burr_state",
        **options: Any,
    ) -> PostgreSQLPersister:
        """Create a persister from the parts of a connection string.

        Args:
            db_name: The name of the database.
            user: The role to connect as.
            password: The role's password.
            host: The server's host name or address.
            port: The server's port.
            table_name: The name of the main table.
            **options: Other arguments for the constructor, such as `compact`.
        """
        conninfo = make_conninfo(dbname=db_name, user=user, password=password, host=host, port=port)
        return cls(conninfo, table_name, **options)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> PostgreSQLPersister:
        """Create a persister from a dict of the arguments that `from_values` takes."""
        return cls.from_values(**config)

    @property
    def _database_identity(self) -> tuple[str, ...]:
        """A value that the builder compares to tell whether two persisters share their tables."""
        return self.conninfo, repr(self.connect_kwargs), self.table_name

    def _init_private_state(self) -> None:
        super()._init_private_state()
        # Connecting does not use `_lock`, because a fork would then wait for an unreachable server.
        self._pool_creation_lock = threading.Lock()
        # A forked child must neither use nor close its parent's pool, so each process has its own.
        self._pool_by_pid: dict[int, ConnectionPool[Any]] = {}
        self._used_connections: weakref.WeakSet[psycopg.Connection[Any]] = weakref.WeakSet()

    def _drop_inherited_connections(self, was_idle: bool) -> None:
        """Replace a forked child's copies of the parent's sockets with the null device.

        If the parent died in a transaction, an open copy of its socket would keep that transaction
        and its lock alive. Closing the connection normally would end the parent's session.
        """
        self._pool_creation_lock = threading.Lock()
        with open(os.devnull, "rb") as null_device:
            for connection in self._used_connections:
                if not connection.closed:
                    os.dup2(null_device.fileno(), connection.fileno(), inheritable=False)
        self._used_connections.clear()

    def _get_pool(self) -> ConnectionPool[Any]:
        """Return this process's connection pool, and open it on first use."""
        pool = self._pool_by_pid.get(os.getpid())
        if pool is not None:
            return pool
        with self._pool_creation_lock:
            if os.getpid() not in self._pool_by_pid:
                connect_kwargs = _CONNECTION_DEFAULTS | self.connect_kwargs
                # Connect directly once, because the pool would report a wrong address or password
                # only as a timeout.
                psycopg.connect(self.conninfo, **connect_kwargs).close()
                self._pool_by_pid[os.getpid()] = ConnectionPool(
                    self.conninfo,
                    kwargs=connect_kwargs | {"autocommit": True},
                    open=True,
                    **(_POOL_DEFAULTS | self.pool_kwargs),
                )
            return self._pool_by_pid[os.getpid()]

    def _earliest_created_at(self, session: Session, utc_time: str) -> str:
        """Return the earlier of `utc_time` and the server's local time, in Apache Burr's table.

        Apache Burr writes `created_at` in the server's time zone, and we write it in UTC. A table
        that it created, which is recognized by its JSONB column, may have rows of both kinds.
        """
        if not session.tables.is_jsonb:
            return utc_time
        sql = f"SELECT to_char(CAST(? AS timestamp) AT TIME ZONE 'UTC', {_TIME_FORMAT})"
        local_time = str(session.run(sql, utc_time)[0][0])
        return min(utc_time, local_time)

    def _find_tables(self, execute: Execute, table_name: str) -> TableSet:
        return postgres_tables.find_tables(execute, table_name)

    @contextlib.contextmanager
    def _transaction(self, writes_to: AppKey | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            cursor = connection.execute(sql, parameters)
            if cursor.rownumber is None:  # The statement has no result set.
                return [()] * cursor.rowcount
            rows: list[tuple[Any, ...]] = cursor.fetchall()
            return rows

        pool = self._get_pool()
        # Every connection in the pool may be dead, so there is one more attempt than its size.
        for retries_left in range(pool.max_size, -1, -1):
            connection = pool.getconn()
            try:
                self._used_connections.add(connection)
                if _try_to_begin(connection, writes_to, can_retry=retries_left > 0):
                    yield execute
                    connection.commit()
                    return
            except BaseException as error:
                if isinstance(error, psycopg.Error | BurrError) and not connection.closed:
                    with contextlib.suppress(psycopg.Error):
                        connection.rollback()
                else:
                    # After an interrupt the connection's state is unknown. Closing it makes the
                    # server roll back.
                    connection.close()
                raise
            finally:
                pool.putconn(connection)
            # A dead connection suggests that the server restarted, so replace all the dead ones.
            pool.check()

    def _close_connections(self) -> None:
        pool = self._pool_by_pid.pop(os.getpid(), None)
        if pool is not None:
            pool.close()


def _try_to_begin(
    connection: psycopg.Connection[Any], writes_to: AppKey | None, can_retry: bool
) -> bool:
    """Begin a transaction and lock the app `writes_to`, if any, in one round trip.

    Returns:
        True if the transaction began, and False if the connection is dead and `can_retry` is set.
    """
    if writes_to is None:
        # All of a reader's statements must see the database at one moment in time.
        sql = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    else:
        # A writer must see what the lock's previous holder committed while this one waited.
        app_hash = zlib.crc32(json.dumps(writes_to).encode()) - 2**31
        sql = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SELECT pg_advisory_xact_lock(({_ADVISORY_LOCK_NAMESPACE})::int, ({app_hash})::int)"
        )
    try:
        connection.execute(sql, prepare=False)
    except psycopg.Error:
        if can_retry and connection.broken:
            return False
        raise
    return True


class AsyncPostgreSQLPersister(ThreadedPersister):
    """A `PostgreSQLPersister` with async methods. It takes the same arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = PostgreSQLPersister(*args, **kwargs)

    @classmethod
    def from_values(
        cls, *args: Any, use_pool: bool = True, **options: Any
    ) -> AwaitablePersister[AsyncPostgreSQLPersister]:
        """Create a persister from the parts of a connection string, for `await` or `async with`.

        Args:
            *args: The arguments of `PostgreSQLPersister.from_values`.
            use_pool: Ignored, because there is always a pool. Apache Burr has this argument.
            **options: The keywords of `PostgreSQLPersister.from_values`, and also `min_size` and
                `max_size` for the number of connections in the pool.
        """
        pool_sizes = {}
        for name in ("min_size", "max_size"):
            if name in options:
                pool_sizes[name] = options.pop(name)
        options["pool_kwargs"] = pool_sizes | options.get("pool_kwargs", {})
        store = cls()
        store.sync = PostgreSQLPersister.from_values(*args, **options)
        return AwaitablePersister(store)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AwaitablePersister[AsyncPostgreSQLPersister]:
        """Create a persister from a dict of the arguments that `from_values` takes."""
        return cls.from_values(**config)

    async def create_table_if_not_exists(self, table_name: str) -> None:
        """Create whichever of the three tables for `table_name` are missing."""
        await asyncio.to_thread(self.sync.create_table_if_not_exists, table_name)
