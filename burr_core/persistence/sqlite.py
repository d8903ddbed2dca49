"""The SQLite persisters. This module manages the connection, and `sql` does the rest."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from burr_core.log import logger
from burr_core.persistence.async_wrapper import AwaitablePersister, ThreadedPersister
from burr_core.persistence.catalog import AppKey
from burr_core.persistence.sql import SQLPersister
from burr_core.persistence.tables import TABLE_SUFFIXES, Execute, TableSet, quote_identifier

# At SQLite's default size, the write-ahead log would be large compared with a compact table.
_COMPACT_WAL_PAGES = 64

_ADVICE_WHEN_LOCKED = (
    "Another connection kept a transaction open for the whole wait, and nothing was saved. "
    'To wait longer, pass connect_kwargs={"timeout": seconds}.'
)

# A forked child keeps its parent's busy connections here, so that garbage collection cannot
# close them.
_never_closed_connections: list[sqlite3.Connection] = []
_file_creation_lock = threading.Lock()


class SQLitePersister(SQLPersister):
    """A persister that stores checkpoints in a SQLite database. Call `initialize()` before use.

    Threads can share it, and a save that has returned survives a power cut.

    Args:
        db_path: The database file, or ":memory:". A new file is readable only by its owner.
        table_name: The name of the main table. The other tables add a suffix to this name.
        serde_kwargs: Keywords to pass to serializers and deserializers.
        connect_kwargs: Keywords to pass to `sqlite3.connect`, such as `timeout`.
        connection: An open connection to use. By default the persister opens one on first use.
        compact: Whether a row holds only what its step changed. Apache Burr cannot read such rows.
    """

    _placeholder = "?"
    _dialect: ClassVar[dict[str, str]] = {
        "json_type": "TEXT",
        "write_order": "rowid",
        "created_at_text": "CAST(created_at AS TEXT)",
        "max_created_at_text": "CAST(MAX(created_at) AS TEXT)",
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
        self.db_path = os.fspath(db_path)
        self.connect_kwargs = connect_kwargs or {}
        self.in_memory = self.db_path in ("", ":memory:") or "mode=memory" in self.db_path
        if self.in_memory or self.connect_kwargs.get("uri"):
            self.location = self.db_path
        else:
            # The path is made absolute now, because a worker process may start in another folder.
            self.location = os.path.abspath(self.db_path)
        super().__init__(table_name, serde_kwargs, compact)
        self._connection = connection

    @classmethod
    def from_values(cls, *args: Any, **kwargs: Any) -> SQLitePersister:
        """Create a persister from the same arguments as the constructor takes."""
        return cls(*args, **kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> SQLitePersister:
        """Create a persister from a dict of the constructor's arguments."""
        return cls(**config)

    @property
    def _database_identity(self) -> tuple[str, ...] | None:
        """A value that the builder compares to tell whether two persisters share their tables."""
        if self.in_memory:
            return None
        return self.location, self.table_name

    def _init_private_state(self) -> None:
        super()._init_private_state()
        self._connection = None
        # The finalizer closes a connection that this persister opened. A connection that the
        # user passed in has no finalizer.
        self._finalizer: weakref.finalize[Any, Any] | None = None

    @property
    def connection(self) -> sqlite3.Connection:
        """The connection to the database, which is opened on first use."""
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    @connection.setter
    def connection(self, connection: sqlite3.Connection) -> None:
        self._connection, self._finalizer = connection, None

    def _connect(self) -> sqlite3.Connection:
        if not self.in_memory:
            _create_private_file(self.location)
        try:
            options: dict[str, Any] = {"check_same_thread": False, **self.connect_kwargs}
            connection: sqlite3.Connection = sqlite3.connect(self.location, **options)
            connection.execute("PRAGMA synchronous = EXTRA")
            # Without `fullfsync`, macOS reports a sync before the data has reached the disk.
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA secure_delete = ON")
            # Invalid UTF-8 then raises a ValueError, which a load reports as a corrupt checkpoint.
            connection.text_factory = bytes.decode
        except sqlite3.DatabaseError as error:
            raise type(error)(f"{self.db_path}: {error}") from error
        if self.compact:
            connection.execute(f"PRAGMA wal_autocheckpoint = {_COMPACT_WAL_PAGES}")
        self._finalizer = weakref.finalize(self, _close_if_allowed, connection)
        self._finalizer.atexit = False
        return connection

    def _drop_inherited_connections(self, was_idle: bool) -> None:
        """Close the parent's connection in a forked child, if that is safe, and forget it.

        While that connection is open in the child, SQLite believes that the child holds the
        parent's file locks. A connection that the user passed in is left alone.
        """
        if self._connection is None or self._finalizer is None or self.in_memory:
            return
        if not was_idle or self._connection.in_transaction:
            # Closing the connection would roll back the parent's transaction.
            self._finalizer.detach()
            _never_closed_connections.append(self._connection)
        else:
            self._finalizer()
        self._connection = None

    def _find_tables(self, execute: Execute, table_name: str) -> TableSet:
        sql = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        names, existing = {}, []
        for role, suffix in TABLE_SUFFIXES.items():
            names[role] = quote_identifier(table_name + suffix)
            if execute(sql, (table_name + suffix,)):
                existing.append(role)
        return TableSet(names, existing)

    def create_table_if_not_exists(self, table_name: str) -> None:
        """Put the database in WAL mode, and create the missing tables for `table_name`."""
        # If another process is using the file, it keeps its journal mode, which is just as safe.
        with self._lock, contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA journal_mode = WAL")
        super().create_table_if_not_exists(table_name)

    @contextlib.contextmanager
    def _transaction(self, writes_to: AppKey | None) -> Iterator[Execute]:
        def execute(sql: str, parameters: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            cursor = connection.execute(sql, parameters)
            if cursor.description:
                return cursor.fetchall()
            return [()] * cursor.rowcount

        with self._lock:
            connection = self.connection
            if connection.in_transaction:
                # The user has a transaction open on this connection. A read leaves it open, but
                # a write commits it, because a save that has returned must be on disk.
                begin, rollback = "SAVEPOINT burr", "ROLLBACK TO burr"
                end = "COMMIT" if writes_to else "RELEASE burr"
            else:
                begin = "BEGIN IMMEDIATE" if writes_to else "BEGIN"
                end, rollback = "COMMIT", "ROLLBACK"
            try:
                # This is inside `try` because a Ctrl-C during the wait for the write lock is
                # raised only after the lock has been taken.
                connection.execute(begin)
                yield execute
                connection.execute(end)
            except BaseException as error:
                # The rollback fails if the transaction had not begun.
                with contextlib.suppress(sqlite3.OperationalError):
                    connection.execute(rollback)
                if isinstance(error, sqlite3.OperationalError) and "is locked" in str(error):
                    error.args = (f"{self.db_path}: {error}. {_ADVICE_WHEN_LOCKED}",)
                raise

    def _delete_apps(self, apps: list[AppKey], unless_active_since: str | None = None) -> int:
        """Delete the apps, and then empty the write-ahead log, which still has their rows."""
        deleted_count = super()._delete_apps(apps, unless_active_since)
        with self._lock:
            should_empty_log = deleted_count and not self.connection.in_transaction
            if should_empty_log and not self._empty_write_ahead_log():
                logger().warning(
                    "Another connection is reading %s, so its write-ahead log still has the "
                    "deleted rows. Later, run PRAGMA wal_checkpoint(TRUNCATE).",
                    self.db_path,
                )
        return deleted_count

    def vacuum(self) -> bool:
        """Rewrite the database file, so that no byte of a deleted row remains in it.

        Deleting zeroes a row, but not the stale copies that SQLite leaves when it moves rows
        between pages. Other writers wait while the file is rewritten.

        Returns:
            False if the old pages remain, because another connection is still reading them.
        """
        with self._lock:
            self.connection.execute("VACUUM")
            return self._empty_write_ahead_log()

    def _empty_write_ahead_log(self) -> bool:
        """Move the log's pages into the database, and return whether no reader prevented that."""
        is_busy = self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return not is_busy

    def _close_connections(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection, self._cached_tables = None, None
            self._should_create_missing_tables = True

    def copy(self) -> SQLitePersister:
        """Return a persister with the same settings and a connection of its own.

        For an in-memory database, return this same persister, because a new connection would see
        an empty database.
        """
        if self.in_memory:
            return self
        return super().copy()

    def __getstate__(self) -> dict[str, Any]:
        if self.in_memory:
            raise TypeError(
                "An in-memory SQLite database cannot be shared with another process. "
                "Give the persister the path of a file."
            )
        return super().__getstate__()


SQLLitePersister = SQLitePersister
"""Another spelling of `SQLitePersister`, which Apache Burr also has."""


class AsyncSQLitePersister(ThreadedPersister):
    """A `SQLitePersister` with async methods. It takes the same arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = SQLitePersister(*args, **kwargs)

    @classmethod
    def from_values(cls, *args: Any, **kwargs: Any) -> AwaitablePersister[AsyncSQLitePersister]:
        """Create a persister from the constructor's arguments, for `await` or `async with`."""
        return AwaitablePersister(cls(*args, **kwargs))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AwaitablePersister[AsyncSQLitePersister]:
        """Create a persister from a dict of the arguments that `from_values` takes."""
        return cls.from_values(**config)

    async def create_table_if_not_exists(self, table_name: str) -> None:
        """Create whichever of the three tables for `table_name` are missing."""
        await asyncio.to_thread(self.sync.create_table_if_not_exists, table_name)


def _create_private_file(location: str) -> None:
    """Create a missing database file that only its owner can read, since it will hold secrets.

    SQLite gives its other files the same mode. Errors are ignored here, because connecting will
    report the same problem.
    """
    if location.startswith("file:"):
        uri = urlsplit(location)
        options = uri.query.split("&")
        must_already_exist = "mode=ro" in options or "mode=rw" in options
        if must_already_exist or ":memory:" in location:
            return
        location = unquote(uri.path)
    # Closing a file drops all of this process's locks on it. So no other thread may connect to
    # the file between the `open` and the `close`.
    with _file_creation_lock, contextlib.suppress(OSError, ValueError):
        os.close(os.open(os.path.realpath(location), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _close_if_allowed(connection: sqlite3.Connection) -> None:
    # If the user passed `check_same_thread=True`, only the connection's own thread may close it.
    with contextlib.suppress(sqlite3.ProgrammingError):
        connection.close()
