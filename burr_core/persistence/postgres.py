"""Checkpoints in PostgreSQL. Needs the `postgres` extra."""

from __future__ import annotations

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
from burr_core.persistence.catalog import App
from burr_core.persistence.sql import SQLPersister
from burr_core.persistence.tables import SUFFIXES, Execute, Layout, Session
from burr_core.persistence.threaded import Opening, ThreadedPersister

__all__ = ["AsyncPostgreSQLPersister", "PostgreSQLPersister"]

_MAX_NAME_BYTES = 63 - max(map(len, SUFFIXES.values()))  # the server would cut a longer name
_ISO = "'YYYY-MM-DD HH24:MI:SS.US'"  # a cast would follow the server's DateStyle
_LOCK_SPACE = zlib.crc32(b"burr_core") - 2**31
_CONNECTION_DEFAULTS: dict[str, Any] = {
    # In a SQL_ASCII database, psycopg would otherwise return text as bytes.
    "client_encoding": "utf8",
    # A pooler in transaction mode, such as PgBouncer, mixes up its clients' prepared statements.
    "prepare_threshold": None,
}


class PostgreSQLPersister(SQLPersister):
    """Safe to share between threads. Each process opens a pool of its own on first use."""

    _placeholder = "%s"
    _words: ClassVar[dict[str, str]] = {
        "json": "JSON",
        "written": "created_at",
        "time": f"to_char(created_at, {_ISO})",
        "last_time": f"to_char(MAX(created_at), {_ISO})",
    }
    _not_permitted = (psycopg.errors.InsufficientPrivilege,)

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
                f"PostgreSQLPersister opens its own connections, and takes no "
                f"{type(conninfo).__name__}. Pass a connection string, or call from_values()."
            )
        if len(table_name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"Table name {table_name!r} is over {_MAX_NAME_BYTES} bytes long.")
        self.conninfo, self.connect_kwargs = conninfo, connect_kwargs or {}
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
        """From the parts of a connection string. `options` are the constructor's."""
        parts = make_conninfo(dbname=db_name, user=user, password=password, host=host, port=port)
        return cls(parts, table_name, **options)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> PostgreSQLPersister:
        """As `from_values`, from a dict of its arguments."""
        return cls.from_values(**config)

    @property
    def _address(self) -> tuple[str, ...]:
        return self.conninfo, repr(self.connect_kwargs), self.table_name

    def _reset(self) -> None:
        super()._reset()
        self._opening = threading.Lock()  # not `_lock`: a fork must not wait for a dead server
        # By process id: a forked child must neither use nor close its parent's connections.
        self._pools: dict[int, ConnectionPool[Any]] = {}
        self._connections: weakref.WeakSet[psycopg.Connection[Any]] = weakref.WeakSet()

    def _leave_the_parents_connections(self, was_idle: bool) -> None:
        """A copy of a socket would keep the parent's transaction, and its lock, past its death."""
        self._opening = threading.Lock()
        with open(os.devnull, "rb") as nothing:
            for connection in self._connections:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._connections.clear()

    def _pool(self) -> ConnectionPool[Any]:
        if (pool := self._pools.get(os.getpid())) is not None:
            return pool
        with self._opening:
            if os.getpid() not in self._pools:
                # The pool would hide a wrong address or password behind a time-out.
                connect_kwargs = _CONNECTION_DEFAULTS | self.connect_kwargs
                psycopg.connect(self.conninfo, **connect_kwargs).close()
                options: dict[str, Any] = {"min_size": 1, "max_size": 10, "timeout": 10}
                self._pools[os.getpid()] = ConnectionPool(
                    self.conninfo,
                    kwargs=connect_kwargs | {"autocommit": True},
                    open=True,
                    **options | self.pool_kwargs,
                )
            return self._pools[os.getpid()]

    def _in_any_writers_zone(self, db: Session, utc: str) -> str:
        """Apache Burr's rows have the time of the server's zone."""
        if not db.layout.is_jsonb:
            return utc
        sql = f"SELECT to_char(CAST(? AS timestamp) AT TIME ZONE 'UTC', {_ISO})"
        return min(utc, str(db(sql, utc)[0][0]))

    def _survey(self, execute: Execute, table_name: str) -> Layout:
        return postgres_tables.survey(execute, table_name)

    @contextlib.contextmanager
    def _transaction(self, writes_to: App | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            cursor = connection.execute(sql, parameters)
            return [()] * cursor.rowcount if cursor.rownumber is None else cursor.fetchall()

        pool = self._pool()
        for tries_left in range(pool.max_size, -1, -1):
            connection = pool.getconn()
            try:
                self._connections.add(connection)
                if _begin(connection, writes_to, may_be_dead=tries_left > 0):
                    yield execute
                    connection.commit()
                    return
            except BaseException as error:
                # After an interrupt nothing is known of the connection, and closing it rolls back.
                if isinstance(error, psycopg.Error | BurrError) and not connection.closed:
                    with contextlib.suppress(psycopg.Error):
                        connection.rollback()
                else:
                    connection.close()
                raise
            finally:
                pool.putconn(connection)
            pool.check()  # one dead connection means a restart, so replace them all at once

    def _close(self) -> None:
        if (pool := self._pools.pop(os.getpid(), None)) is not None:
            pool.close()


def _begin(connection: psycopg.Connection[Any], writes_to: App | None, may_be_dead: bool) -> bool:
    """Begin and lock in one round trip, which also tells whether the connection is alive."""
    # A writer must see what the lock's last holder wrote, and a reader one moment in time.
    sql = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    if writes_to is not None:
        key = zlib.crc32(json.dumps(writes_to).encode()) - 2**31
        sql = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SELECT pg_advisory_xact_lock(({_LOCK_SPACE})::int, ({key})::int)"
        )
    try:
        connection.execute(sql, prepare=False)
    except psycopg.Error:
        if may_be_dead and connection.broken:
            return False
        raise
    return True


class AsyncPostgreSQLPersister(ThreadedPersister):
    """Takes the arguments of `PostgreSQLPersister`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = PostgreSQLPersister(*args, **kwargs)

    @classmethod
    def from_values(
        cls, *args: Any, use_pool: bool = True, **options: Any
    ) -> Opening[AsyncPostgreSQLPersister]:
        """For `await` or `async with`. There is always a pool, of `min_size` to `max_size`."""
        sizes = {name: options.pop(name) for name in ("min_size", "max_size") if name in options}
        options["pool_kwargs"] = sizes | options.get("pool_kwargs", {})
        store = cls()
        store.sync = PostgreSQLPersister.from_values(*args, **options)
        return Opening(store)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Opening[AsyncPostgreSQLPersister]:
        """As `from_values`, from a dict of its arguments."""
        return cls.from_values(**config)
