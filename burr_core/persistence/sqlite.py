"""Checkpoints in SQLite."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from burr_core.log import logger
from burr_core.persistence.catalog import App
from burr_core.persistence.sql import SQLPersister
from burr_core.persistence.tables import SUFFIXES, Execute, Layout, quoted
from burr_core.persistence.threaded import Opening, ThreadedPersister

_LOG_PAGES = 64  # keeps the write-ahead log small beside a compact table

_ADVICE_WHEN_BUSY = (
    "Another connection kept a transaction open for the whole wait, and nothing was saved. "
    'To wait longer, pass connect_kwargs={"timeout": seconds}.'
)

_never_closed: list[sqlite3.Connection] = []
_creating = threading.Lock()


class SQLitePersister(SQLPersister):
    """Checkpoints in a SQLite file. Call `initialize()` once before use.

    It is safe to share between threads, and a save that has returned survives a power cut.
    With `compact`, a row holds only what its step changed.
    """

    _placeholder = "?"
    _words: ClassVar[dict[str, str]] = {
        "json": "TEXT",
        "written": "rowid",
        "time": "CAST(created_at AS TEXT)",
        "last_time": "CAST(MAX(created_at) AS TEXT)",
    }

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

    @property
    def _address(self) -> tuple[str, ...] | None:
        return None if self.in_memory else (self.location, self.table_name)

    def _reset(self) -> None:
        super()._reset()
        self._connection = None
        self._closer: weakref.finalize[Any, Any] | None = None
        """Set for a connection that is ours, as against one that the user passed."""

    @property
    def connection(self) -> sqlite3.Connection:
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    @connection.setter
    def connection(self, connection: sqlite3.Connection) -> None:
        self._connection, self._closer = connection, None

    def _connect(self) -> sqlite3.Connection:
        if not self.in_memory:
            _create_private_file(self.location)
        try:
            options: dict[str, Any] = {"check_same_thread": False, **self.connect_kwargs}
            connection: sqlite3.Connection = sqlite3.connect(self.location, **options)
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")  # without it, macOS only pretends to sync
            connection.execute("PRAGMA secure_delete = ON")
            connection.text_factory = bytes.decode  # so that bad UTF-8 is reported as a corrupt row
        except sqlite3.DatabaseError as error:
            raise type(error)(f"{self.db_path}: {error}") from error
        if self.compact:
            connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        self._closer = weakref.finalize(self, _close, connection)
        self._closer.atexit = False
        return connection

    def _leave_the_parents_connections(self, was_idle: bool) -> None:
        """While one is open here, SQLite takes the parent's file locks for this process's."""
        if self._connection is None or self._closer is None or self.in_memory:
            return
        if (
            not was_idle or self._connection.in_transaction
        ):  # closing it would undo the parent's work
            self._closer.detach()
            _never_closed.append(self._connection)
        else:
            self._closer()
        self._connection = None

    def _survey(self, execute: Execute, table_name: str) -> Layout:
        sql = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        return Layout(
            {table: quoted(table_name + suffix) for table, suffix in SUFFIXES.items()},
            [table for table, suffix in SUFFIXES.items() if execute(sql, (table_name + suffix,))],
        )

    def create_table_if_not_exists(self, table_name: str) -> None:
        # If another process has the file busy it keeps its journal mode, which is as safe.
        with self._lock, contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA journal_mode = WAL")
        super().create_table_if_not_exists(table_name)

    @contextlib.contextmanager
    def _transaction(self, writes_to: App | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else [()] * cursor.rowcount

        with self._lock:
            connection = self.connection
            # The user may have a transaction open, on a connection that they passed in.
            is_nested = connection.in_transaction
            begin = "SAVEPOINT burr" if is_nested else "BEGIN IMMEDIATE" if writes_to else "BEGIN"
            try:
                connection.execute(begin)  # Ctrl-C while this waits is raised once it has the lock
                yield execute
                connection.execute("RELEASE burr" if is_nested and not writes_to else "COMMIT")
            except BaseException as error:
                with contextlib.suppress(sqlite3.OperationalError):  # nothing had begun
                    connection.execute("ROLLBACK TO burr" if is_nested else "ROLLBACK")
                if isinstance(error, sqlite3.OperationalError) and "is locked" in str(error):
                    error.args = (f"{self.db_path}: {error}. {_ADVICE_WHEN_BUSY}",)
                raise

    def _delete_all(self, apps: list[App], unless_active_since: str | None = None) -> int:
        """Delete the apps, and then empty the write-ahead log, which still has their rows."""
        steps = super()._delete_all(apps, unless_active_since)
        with self._lock:
            if steps and not self.connection.in_transaction:
                is_busy = self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                if is_busy:
                    logger().warning(
                        "Another connection is reading %s, so its write-ahead log still has the "
                        "deleted rows. Later, run PRAGMA wal_checkpoint(TRUNCATE).",
                        self.db_path,
                    )
        return steps

    def _close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection, self._whole_layout, self._may_add_tables = None, None, True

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
    def from_values(cls, *args: Any, **kwargs: Any) -> Opening[AsyncSQLitePersister]:
        """For `await` or `async with`."""
        return Opening(cls(*args, **kwargs))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Opening[AsyncSQLitePersister]:
        """As `from_values`, from a dict of its arguments."""
        return cls.from_values(**config)


def _create_private_file(location: str) -> None:
    """Create a missing database so that only its owner can read it, since it will hold secrets.

    SQLite gives its other files the same mode. If this fails, connecting reports why.
    """
    if location.startswith("file:"):
        uri = urlsplit(location)
        if not {"mode=ro", "mode=rw"}.isdisjoint(uri.query.split("&")) or ":memory:" in location:
            return
        location = unquote(uri.path)
    # Closing the file would drop the locks of a thread that had connected to it in the meantime.
    with _creating, contextlib.suppress(OSError, ValueError):
        os.close(os.open(os.path.realpath(location), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _close(connection: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.ProgrammingError):  # the user tied it to another thread
        connection.close()
