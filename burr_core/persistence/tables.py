"""The schema of the SQL persisters, and the base class that creates it and runs transactions.

A persister uses up to three tables, whose names all start with its `table_name`. The code refers
to each table by its role:

- "plain" is Apache Burr's table, with the whole state in each row.
- "compact" has rows in the format that the `compact` module describes.
- "children" links each sub-application to its parent, so that they can be deleted together.

`sql.SQLPersister` adds loading and saving, and `sqlite` and `postgres` add the connections.
"""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

from burr_core.errors import NotInitializedError
from burr_core.persistence.catalog import AppKey, CatalogPersister
from burr_core.persistence.fork_safety import ForkSafe
from burr_core.types import BaseCopyable

Execute = Callable[[str, tuple[Any, ...]], list[tuple[Any, ...]]]
"""A function that runs a SQL statement with parameters and returns the resulting rows.

For a statement with no result, such as an INSERT, it returns an empty tuple per affected row.
"""

_Self = TypeVar("_Self", bound="SQLPersisterBase")
_Result = TypeVar("_Result")

TABLE_SUFFIXES = {"plain": "", "compact": "_compact_v1", "children": "_children_v1"}
"""The suffix that is added to `table_name` for the table of each role."""

# These statements are in the same order as `TABLE_SUFFIXES`.
_CREATE_STATEMENTS = (
    """CREATE TABLE IF NOT EXISTS {plain} (
        partition_key TEXT DEFAULT '', app_id TEXT NOT NULL, sequence_id INTEGER NOT NULL,
        position TEXT NOT NULL, status TEXT NOT NULL, state {json_type} NOT NULL,
        created_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP,
        PRIMARY KEY (partition_key, app_id, sequence_id, position))""",
    """CREATE TABLE IF NOT EXISTS {compact} (
        partition_key TEXT NOT NULL, app_id TEXT NOT NULL, sequence_id INTEGER NOT NULL,
        position TEXT NOT NULL, status TEXT NOT NULL, created_at TIMESTAMP NOT NULL,
        base INTEGER, checksum BIGINT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (partition_key, app_id, sequence_id))""",
    """CREATE TABLE IF NOT EXISTS {children} (
        partition_key TEXT NOT NULL, app_id TEXT NOT NULL,
        parent_partition_key TEXT NOT NULL, parent_app_id TEXT NOT NULL,
        PRIMARY KEY (partition_key, app_id),
        UNIQUE (parent_partition_key, parent_app_id, partition_key, app_id))""",
)

# A writing transaction locks one app. Processes that create tables all lock this placeholder.
_SCHEMA_LOCK: AppKey = ("", "")


class TableSet(NamedTuple):
    """The names of a persister's tables in one database, and which of those tables exist."""

    names: dict[str, str]
    """The quoted SQL name of the table for each role, whether or not the table exists."""
    existing: list[str]
    """The roles whose tables exist."""
    is_jsonb: bool = False
    """True if the plain table's state column is JSONB, as Apache Burr creates it in PostgreSQL."""


class Session(NamedTuple):
    """An open transaction that runs SQL templates on a persister's tables."""

    execute: Execute
    tables: TableSet
    render: Callable[[str, TableSet], str]

    def run(self, template: str, *parameters: Any, table: str = "") -> list[tuple[Any, ...]]:
        """Fill in a SQL template, run it, and return the resulting rows.

        Args:
            template: The SQL. `{plain}`, `{compact}` and `{children}` stand for the tables, and
                the keys of `SQLPersisterBase._dialect` stand for SQL that varies by database.
            *parameters: A value for each `?` in the template.
            table: The role of the table that `{table}` stands for.
        """
        sql = self.render(template.replace("{table}", f"{{{table}}}"), self.tables)
        return self.execute(sql, parameters)

    def run_on_both_tables(self, template: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run a statement with each checkpoint table as `{table}`, and join the results."""
        return [
            row
            for table in self.checkpoint_tables
            for row in self.run(template, *parameters, table=table)
        ]

    @property
    def checkpoint_tables(self) -> list[str]:
        """The roles of the existing tables that hold checkpoints: "plain" and maybe "compact"."""
        return [role for role in self.tables.existing if role != "children"]


def quote_identifier(name: str) -> str:
    """Quote the name of a table or a schema for use in SQL."""
    return '"' + name.replace('"', '""') + '"'


class SQLPersisterBase(CatalogPersister, BaseCopyable, ForkSafe):
    """A persister that manages SQL tables and transactions, for no database in particular.

    The subclass for a database provides the connections, and the SQL that is specific to it.
    """

    PARTITION_KEY_DEFAULT = ""

    _placeholder: ClassVar[str]
    """The database driver's marker for a parameter, which replaces each `?` in a template."""
    _dialect: ClassVar[dict[str, str]]
    """The SQL that replaces each of these names in a template.

    - `json_type`: the type of the plain table's state column.
    - `write_order`: a column that sorts rows in the order in which they were written.
    - `created_at_text`: `created_at`, as text that sorts in order of time.
    - `max_created_at_text`: `MAX(created_at)`, as text in the same form.
    """
    _permission_errors: ClassVar[tuple[type[Exception], ...]] = ()
    """The errors that the driver raises when the database user may not create a table."""

    def __init__(self, table_name: str, serde_kwargs: dict[str, Any] | None, compact: bool) -> None:
        self.table_name = table_name
        self.serde_kwargs = serde_kwargs or {}
        self.compact = compact
        self._init_private_state()

    def _init_private_state(self) -> None:
        """Create the locks and caches, which a copy or an unpickled persister must not share."""
        self._cached_tables: TableSet | None = None
        self._should_create_missing_tables = True
        self._create_fork_safe_lock()

    @abc.abstractmethod
    def _transaction(self, writes_to: AppKey | None) -> Any:
        """Open a transaction, as a `contextlib.contextmanager` that yields an `Execute`.

        Args:
            writes_to: The app that the transaction writes to, or None if it only reads. Other
                writers to the same app must wait until the transaction ends.
        """

    @abc.abstractmethod
    def _find_tables(self, execute: Execute, table_name: str) -> TableSet:
        """Ask the database which of the tables for `table_name` exist."""

    @abc.abstractmethod
    def _close_connections(self) -> None:
        """Close the connections. Using the persister again reopens them."""

    @abc.abstractmethod
    def cleanup(self) -> None:
        """Close the connections, and free whatever is cached."""

    def _render_sql(self, template: str, tables: TableSet) -> str:
        return template.replace("?", self._placeholder).format(**tables.names, **self._dialect)

    def _get_tables(self, execute: Execute) -> TableSet:
        """Return this persister's tables, and cache the answer once all three exist.

        Until then the database is asked each time, because another process may add a table.
        """
        tables = self._cached_tables or self._find_tables(execute, self.table_name)
        if len(tables.existing) == len(TABLE_SUFFIXES):
            self._cached_tables = tables
        return tables

    def _run_in_transaction(
        self, writes_to: AppKey | None, work: Callable[[Execute], _Result]
    ) -> _Result:
        """Call `work` inside a transaction, and return its result."""
        transaction = self._transaction(writes_to)
        try:
            with transaction as execute:
                return work(execute)
        except BaseException:
            # A KeyboardInterrupt just as `with` is entered or left would skip the rollback and
            # leave the lock held. Closing the context manager's generator runs its cleanup anyway.
            transaction.gen.close()
            raise

    def _run_in_session(
        self, writes_to: AppKey | None, work: Callable[[Session], _Result]
    ) -> _Result:
        """Call `work` with a `Session` on this persister's tables, and return its result.

        Raises:
            NotInitializedError: The plain table does not exist.
        """

        def work_on_tables(execute: Execute) -> _Result:
            tables = self._get_tables(execute)
            if "plain" not in tables.existing:
                raise NotInitializedError.for_persister(self)
            return work(Session(execute, tables, self._render_sql))

        # Apache Burr creates only the plain table, so the first write adds the other two.
        may_lack_tables = self._should_create_missing_tables and self._cached_tables is None
        if writes_to is not None and may_lack_tables and self.is_initialized():
            self.initialize()
        return self._run_in_transaction(writes_to, work_on_tables)

    def initialize(self) -> None:
        """Create the persister's tables if they are missing. Calling this again is safe."""
        self.create_table_if_not_exists(self.table_name)

    def create_table_if_not_exists(self, table_name: str) -> None:
        """Create whichever of the three tables for `table_name` are missing.

        If all of them exist, no write lock is taken. If the database user may not create tables,
        the driver's error is raised only when a table that this persister saves to is missing.
        """

        def find_tables(execute: Execute) -> TableSet:
            return self._find_tables(execute, table_name)

        def create_missing_tables(execute: Execute) -> None:
            # Another process may have created the tables while this one waited for the lock.
            tables = find_tables(execute)
            for role, statement in zip(TABLE_SUFFIXES, _CREATE_STATEMENTS, strict=True):
                if role not in tables.existing:
                    execute(self._render_sql(statement, tables), ())

        existing = self._run_in_transaction(None, find_tables).existing
        try:
            if len(existing) < len(TABLE_SUFFIXES):
                self._run_in_transaction(_SCHEMA_LOCK, create_missing_tables)
        except self._permission_errors:
            if "plain" not in existing or (self.compact and "compact" not in existing):
                raise
        if table_name == self.table_name:
            self._should_create_missing_tables = False

    def is_initialized(self) -> bool:
        """Return whether the plain table exists."""
        tables = self._cached_tables or self._run_in_transaction(None, self._get_tables)
        return "plain" in tables.existing

    def copy(self: _Self) -> _Self:
        """Return a persister with the same settings, and connections and caches of its own."""
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        # The public attributes are the settings. The private ones are connections, locks and
        # caches, which `__setstate__` creates anew.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._init_private_state()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()
