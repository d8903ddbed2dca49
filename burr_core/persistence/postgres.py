"""Checkpoints in PostgreSQL. Needs the `postgres` extra."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

import psycopg
from psycopg_pool import ConnectionPool

from burr_core.persistence.sql import SUFFIXES, App, Execute, SQLPersister
from burr_core.persistence.threaded import ThreadedPersister

__all__ = ["AsyncPostgreSQLPersister", "PostgreSQLPersister"]

_MAX_NAME_BYTES = 63 - max(map(len, SUFFIXES.values()))  # the server would cut a longer name
_LOCK_SPACE = zlib.crc32(b"burr_core") - 2**31


class PostgreSQLPersister(SQLPersister):
    """Safe to share between threads. Each process opens a pool of its own on first use."""

    _placeholder = "%s"
    _words: ClassVar[dict[str, str]] = {"json": "JSON", "written": "created_at"}
    _table_exists_sql = "SELECT 1 WHERE to_regclass(quote_ident(%s)) IS NOT NULL"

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
        if len(table_name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"Table name {table_name!r} is over {_MAX_NAME_BYTES} bytes long.")
        self.conninfo, self.connect_kwargs = conninfo, connect_kwargs or {}
        self.pool_kwargs = pool_kwargs or {}
        super().__init__(table_name, serde_kwargs, compact)

    def _reset(self) -> None:
        super()._reset()
        self._lock = threading.Lock()
        # By process id: a forked child must neither use nor close its parent's connections.
        self._pools: dict[int, ConnectionPool[Any]] = {}

    def _pool(self) -> ConnectionPool[Any]:
        if (pool := self._pools.get(os.getpid())) is not None:
            return pool
        with self._lock:
            if os.getpid() not in self._pools:
                # The pool would hide a wrong address or password behind a time-out.
                psycopg.connect(self.conninfo, **self.connect_kwargs).close()
                options: dict[str, Any] = {"min_size": 1, "max_size": 10, "timeout": 10}
                self._pools[os.getpid()] = ConnectionPool(
                    self.conninfo,
                    kwargs=self.connect_kwargs,
                    open=True,
                    check=self._check,
                    **options | self.pool_kwargs,
                )
            return self._pools[os.getpid()]

    def _quoted(self, name: str) -> str:
        return super()._quoted(name).replace("%", "%%")

    @contextlib.contextmanager
    def _transaction(self, writes_to: App | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            cursor = connection.execute(sql, parameters)
            return list(cursor) if cursor.description else []

        # A writer must see what the lock's last holder wrote, and a reader one moment in time.
        level = "REPEATABLE READ" if writes_to is None else "READ COMMITTED"
        with self._pool().connection() as connection, connection.transaction():
            execute(f"SET TRANSACTION ISOLATION LEVEL {level}", ())
            if writes_to is not None:
                key = zlib.crc32(json.dumps(writes_to).encode()) - 2**31
                execute("SELECT pg_advisory_xact_lock(%s::int, %s::int)", (_LOCK_SPACE, key))
            yield execute

    def _check(self, connection: psycopg.Connection[Any]) -> None:
        """One dead connection means a restart, so replace them all at once."""
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            self._pool().check()
            raise

    def cleanup(self) -> None:
        if (pool := self._pools.pop(os.getpid(), None)) is not None:
            pool.close()


class AsyncPostgreSQLPersister(ThreadedPersister):
    """Takes the arguments of `PostgreSQLPersister`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = PostgreSQLPersister(*args, **kwargs)
