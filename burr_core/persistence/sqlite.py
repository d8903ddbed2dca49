"""Checkpoints in SQLite."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

from burr_core.persistence.sql import App, Execute, SQLPersister
from burr_core.persistence.threaded import ThreadedPersister

_LOG_PAGES = 64  # keeps the write-ahead log small beside a compact table

_open: weakref.WeakSet[SQLitePersister] = weakref.WeakSet()
_paused: list[SQLitePersister] = []


class SQLitePersister(SQLPersister):
    """Checkpoints in a SQLite file. Call `initialize()` once before use.

    It is safe to share between threads, and a save that has returned survives a power cut.
    With `compact`, a row holds only what its step changed.
    """

    _placeholder = "?"
    _words: ClassVar[dict[str, str]] = {"json": "TEXT", "written": "rowid"}
    _table_exists_sql = (
        "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    )

    def __init__(
        self,
        db_path: str | os.PathLike[str],
        table_name: str = "burr_state",
        serde_kwargs: dict[str, Any] | None = None,
        connect_kwargs: dict[str, Any] | None = None,
        connection: sqlite3.Connection | None = None,
        *,
        compact: bool = False,
    ) -> None:
        self.db_path, self.connect_kwargs = os.fspath(db_path), connect_kwargs or {}
        self.in_memory = self.db_path in ("", ":memory:") or "mode=memory" in self.db_path
        # Fixed now, since a worker process may start in another folder.
        is_file = not (self.in_memory or self.connect_kwargs.get("uri"))
        self.location = os.path.abspath(self.db_path) if is_file else self.db_path
        super().__init__(table_name, serde_kwargs, compact)
        self._connection = connection

    @classmethod
    def from_values(cls, *args: Any, **kwargs: Any) -> SQLitePersister:
        return cls(*args, **kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> SQLitePersister:
        return cls(**config)

    def _reset(self) -> None:
        super()._reset()
        self._lock = threading.RLock()
        self._connection = None

    @property
    def connection(self) -> sqlite3.Connection:
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    @connection.setter
    def connection(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _connect(self) -> sqlite3.Connection:
        try:
            options: dict[str, Any] = {"check_same_thread": False, **self.connect_kwargs}
            connection: sqlite3.Connection = sqlite3.connect(self.location, **options)
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.text_factory = bytes.decode  # so that bad UTF-8 is reported as a corrupt row
        except sqlite3.DatabaseError as error:
            raise type(error)(f"{self.db_path}: {error}") from error
        if self.compact:
            connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        if not self.in_memory:
            _open.add(self)
        weakref.finalize(self, _close, connection).atexit = False
        return connection

    def create_table_if_not_exists(self, table_name: str) -> None:
        # If another process has the file busy it keeps its journal mode, which is as safe.
        with self._lock, contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA journal_mode = WAL")
        super().create_table_if_not_exists(table_name)

    @contextlib.contextmanager
    def _transaction(self, writes_to: App | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            return connection.execute(sql, parameters).fetchall()

        with self._lock:
            connection = self.connection
            # The user may have a transaction open, on a connection that they passed in.
            is_nested = connection.in_transaction
            connection.execute(
                "SAVEPOINT burr" if is_nested else "BEGIN IMMEDIATE" if writes_to else "BEGIN"
            )
            try:
                yield execute
                connection.execute("RELEASE burr" if is_nested and not writes_to else "COMMIT")
            except BaseException:
                if connection.in_transaction:
                    connection.execute("ROLLBACK TO burr" if is_nested else "ROLLBACK")
                raise

    def cleanup(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection, self._has_all_tables = None, False
            _open.discard(self)

    def copy(self) -> SQLitePersister:
        return self if self.in_memory else super().copy()

    def __getstate__(self) -> dict[str, Any]:
        if self.in_memory:
            raise TypeError(
                "An in-memory database cannot be shared with another process. Use a file."
            )
        return super().__getstate__()


SQLLitePersister = SQLitePersister


class AsyncSQLitePersister(ThreadedPersister):
    """Takes the arguments of `SQLitePersister`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = SQLitePersister(*args, **kwargs)

    @classmethod
    async def from_values(cls, *args: Any, **kwargs: Any) -> AsyncSQLitePersister:
        return cls(*args, **kwargs)

    @classmethod
    async def from_config(cls, config: dict[str, Any]) -> AsyncSQLitePersister:
        return cls(**config)


def _close(connection: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.ProgrammingError):  # the user tied it to another thread
        connection.close()


def _close_before_fork() -> None:
    """A child that inherits an open database takes the parent's file locks for its own."""
    for persister in list(_open):
        persister._lock.acquire()
        _paused.append(persister)
        with contextlib.suppress(sqlite3.ProgrammingError):
            persister.cleanup()


def _go_on_after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_go_on_after_fork,
        after_in_child=_go_on_after_fork,
    )
