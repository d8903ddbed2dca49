"""The SQL tables of a store, and transactions on them."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

from burr_core.errors import NotInitializedError
from burr_core.persistence.catalog import App, Catalog
from burr_core.persistence.fork_safety import ForkSafe
from burr_core.types import BaseCopyable

Execute = Callable[[str, tuple[Any, ...]], list[tuple[Any, ...]]]
"""Runs a statement and gives its rows. An INSERT gives an empty one for each that it added."""

_Self = TypeVar("_Self", bound="Tables")
_Found = TypeVar("_Found")

SUFFIXES = {"plain": "", "compact": "_compact_v1", "children": "_children_v1"}
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS {plain} (
        partition_key TEXT DEFAULT '', app_id TEXT NOT NULL, sequence_id INTEGER NOT NULL,
        position TEXT NOT NULL, status TEXT NOT NULL, state {json} NOT NULL,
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


class Layout(NamedTuple):
    """What a database has under one table name."""

    names: dict[str, str]
    """Each table, as SQL spells it."""
    present: list[str]
    is_jsonb: bool = False


class Session(NamedTuple):
    """One transaction. In its SQL, `{plain}` and the like stand for the tables."""

    execute: Execute
    layout: Layout
    render: Callable[[str, Layout], str]

    def __call__(self, sql: str, *parameters: Any, table: str = "") -> list[tuple[Any, ...]]:
        sql = self.render(sql.replace("{table}", f"{{{table}}}"), self.layout)
        return self.execute(sql, parameters)

    @property
    def tables(self) -> list[str]:
        """Those of checkpoints that exist."""
        return [table for table in self.layout.present if table != "children"]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Tables(Catalog, BaseCopyable, ForkSafe):
    """A database adds its connections and a few words of dialect."""

    PARTITION_KEY_DEFAULT = ""

    _placeholder: ClassVar[str]
    _words: ClassVar[dict[str, str]]
    """`json`: the state's column type. `written`: orders rows by time of writing.

    `time` and `last_time`: `created_at` and its maximum, as text that sorts.
    """
    _not_permitted: ClassVar[tuple[type[Exception], ...]] = ()

    def __init__(self, table_name: str, serde_kwargs: dict[str, Any] | None, compact: bool) -> None:
        self.table_name, self.serde_kwargs, self.compact = table_name, serde_kwargs or {}, compact
        self._reset()

    def _reset(self) -> None:
        """Set up what is not shared with a copy or another process."""
        self._whole_layout: Layout | None = None
        self._may_add_tables = True
        self._guard_against_forks()

    @abc.abstractmethod
    def _transaction(self, writes_to: App | None) -> Any:
        """A `contextmanager` of an `Execute`. A writer to an app excludes the app's others."""

    @abc.abstractmethod
    def _survey(self, execute: Execute, table_name: str) -> Layout:
        """Find the tables."""

    @abc.abstractmethod
    def _close(self) -> None:
        """Close the connections. Using the persister again reopens them."""

    @abc.abstractmethod
    def cleanup(self) -> None:
        """Close the connections, and free whatever is cached."""

    def _render(self, sql: str, layout: Layout) -> str:
        return sql.replace("?", self._placeholder).format(**layout.names, **self._words)

    def _layout(self, execute: Execute) -> Layout:
        layout = self._whole_layout or self._survey(execute, self.table_name)
        if len(layout.present) == len(SUFFIXES):
            self._whole_layout = layout
        return layout

    def _transact(self, writes_to: App | None, work: Callable[[Execute], _Found]) -> _Found:
        transaction = self._transaction(writes_to)
        try:
            with transaction as execute:
                return work(execute)
        except BaseException:
            # An interrupt as `with` is entered or left would skip the rollback, and keep the lock.
            transaction.gen.close()
            raise

    def _in_session(self, writes_to: App | None, work: Callable[[Session], _Found]) -> _Found:
        def on_the_tables(execute: Execute) -> _Found:
            layout = self._layout(execute)
            if "plain" not in layout.present:
                raise NotInitializedError.of(self)
            return work(Session(execute, layout, self._render))

        is_due = writes_to is not None and self._may_add_tables and self._whole_layout is None
        if is_due and self.is_initialized():
            self.initialize()  # Apache Burr makes only the plain table
        return self._transact(writes_to, on_the_tables)

    def initialize(self) -> None:
        self.create_table_if_not_exists(self.table_name)

    def create_table_if_not_exists(self, table_name: str) -> None:
        """Create those of its tables that are missing. If none is, this takes no lock."""

        def create(execute: Execute) -> None:
            layout = self._survey(execute, table_name)
            for table, statement in zip(SUFFIXES, _SCHEMA, strict=True):
                if table not in layout.present:
                    execute(self._render(statement, layout), ())

        present = self._transact(None, lambda execute: self._survey(execute, table_name)).present
        try:
            if len(present) < len(SUFFIXES):
                self._transact(("", ""), create)
        except self._not_permitted:
            if "plain" not in present or (self.compact and "compact" not in present):
                raise
        if table_name == self.table_name:
            self._may_add_tables = False

    def is_initialized(self) -> bool:
        return "plain" in (self._whole_layout or self._transact(None, self._layout)).present

    def copy(self: _Self) -> _Self:
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._reset()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()
