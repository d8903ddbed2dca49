"""Checkpoints in SQL tables. A database adds only its connections and a few words of dialect."""

from __future__ import annotations

import abc
import contextlib
import copy
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, TypeVar

from burr_core.errors import CheckpointConflictError, CorruptCheckpointError, NotInitializedError
from burr_core.lifecycle.stamp import Stamp
from burr_core.persistence import compact
from burr_core.persistence.base import (
    BaseStatePersister,
    PersistedStateData,
    Status,
    as_key,
    check_keep_last,
    utc_now,
)
from burr_core.state import State
from burr_core.types import BaseCopyable

App = tuple[str, str]
"""A partition key and an app id."""
Execute = Callable[[str, tuple[Any, ...]], list[tuple[Any, ...]]]

_Self = TypeVar("_Self", bound="SQLPersister")
_WRITERS_KEPT = 128
_OF_APP = "partition_key = ? AND app_id = ?"
_OF_STEP = f"{_OF_APP} AND sequence_id = ?"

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


class _Head(NamedTuple):
    """A row without its state."""

    table: str
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str


class _Session(NamedTuple):
    """One transaction, and which of the tables of checkpoints exist."""

    execute: Execute
    render: Callable[[str], str]
    tables: list[str]

    def __call__(self, sql: str, *parameters: Any, table: str = "") -> list[tuple[Any, ...]]:
        return self.execute(self.render(sql.replace("{table}", f"{{{table}}}")), parameters)


class SQLPersister(BaseStatePersister, BaseCopyable):
    """It writes to the plain table or to the compact one, and always reads both."""

    PARTITION_KEY_DEFAULT = ""

    _placeholder: ClassVar[str]
    _words: ClassVar[dict[str, str]]
    """`json`: the state's column type. `written`: orders rows by time of writing."""
    _table_exists_sql: ClassVar[str]

    def __init__(self, table_name: str, serde_kwargs: dict[str, Any] | None, compact: bool) -> None:
        self.table_name, self.serde_kwargs, self.compact = table_name, serde_kwargs or {}, compact
        self._reset()

    def _reset(self) -> None:
        """Set up what is not shared with a copy or another process."""
        self._has_all_tables = False
        self._rendered: dict[tuple[str, str], str] = {}
        self._writers: dict[App, tuple[_Head, compact.Writer]] = {}

    @abc.abstractmethod
    def _transaction(self, writes_to: App | None) -> AbstractContextManager[Execute]:
        """All or nothing. One that writes to an app excludes the app's other writers."""

    @abc.abstractmethod
    def cleanup(self) -> None:
        """Close the connections. Using the persister again reopens them."""

    def _quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def _render(self, sql: str, table_name: str | None = None) -> str:
        key = sql, self.table_name if table_name is None else table_name
        if key not in self._rendered:
            names = {table: self._quoted(key[1] + suffix) for table, suffix in SUFFIXES.items()}
            self._rendered[key] = sql.replace("?", self._placeholder).format(**names, **self._words)
        return self._rendered[key]

    def _tables(self, execute: Execute) -> list[str]:
        if self._has_all_tables:
            return list(SUFFIXES)
        found = [
            table
            for table, suffix in SUFFIXES.items()
            if execute(self._table_exists_sql, (self.table_name + suffix,))
        ]
        self._has_all_tables = len(found) == len(SUFFIXES)
        return found

    @contextlib.contextmanager
    def _session(self, writes_to: App | None = None) -> Iterator[_Session]:
        if writes_to is not None and self.is_initialized() and not self._has_all_tables:
            self.initialize()  # Apache Burr makes only the plain table
        with self._transaction(writes_to) as execute:
            tables = self._tables(execute)
            if "plain" not in tables:
                raise NotInitializedError.of(self)
            yield _Session(
                execute, self._render, [table for table in tables if table != "children"]
            )

    def initialize(self) -> None:
        self.create_table_if_not_exists(self.table_name)

    def create_table_if_not_exists(self, table_name: str) -> None:
        with self._transaction(("", "")) as execute:
            for statement in _SCHEMA:
                execute(self._render(statement, table_name), ())

    def is_initialized(self) -> bool:
        if self._has_all_tables:
            return True
        with self._transaction(None) as execute:
            return "plain" in self._tables(execute)

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        self.serde_kwargs = serde_kwargs
        self._writers.clear()

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        with self._session() as db:
            found = [
                row
                for table in db.tables
                for row in db(
                    "SELECT app_id, CAST(MAX(created_at) AS TEXT) FROM {table} "
                    "WHERE partition_key = ? GROUP BY app_id ORDER BY MAX({written}) DESC",
                    as_key(partition_key),
                    table=table,
                )
            ]
        found.sort(key=lambda row: row[1], reverse=True)
        return list(dict.fromkeys(app_id for app_id, _ in found))

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        partition_key = as_key(partition_key)
        with self._session() as db:
            head = self._find(
                db, partition_key, None if app_id is None else as_key(app_id), sequence_id
            )
            if head is None:
                return None
            with _reported_as_corrupt(head.app_id, head.sequence_id):
                document = self._document(db, (partition_key, head.app_id), head)
        with _reported_as_corrupt(head.app_id, head.sequence_id):
            if head.status not in ("completed", "failed") or not isinstance(document, dict):
                raise ValueError("the row holds no state, or an unknown status")
            state = State.deserialize(document, **self.serde_kwargs)
        return {
            "partition_key": partition_key,
            "app_id": head.app_id,
            "sequence_id": head.sequence_id,
            "position": head.position,
            "state": state,
            "created_at": head.created_at,
            "status": head.status,
        }

    def _find(
        self, db: _Session, partition_key: str, app_id: str | None, sequence_id: int | None = None
    ) -> _Head | None:
        parameters: tuple[Any, ...]
        if app_id is None:
            where, parameters = "partition_key = ? ORDER BY {written} DESC", (partition_key,)
        elif sequence_id is None:
            where, parameters = f"{_OF_APP} ORDER BY sequence_id DESC", (partition_key, app_id)
        else:
            where, parameters = (_OF_STEP, (partition_key, app_id, sequence_id))
        sql = (
            "SELECT app_id, sequence_id, position, status, CAST(created_at AS TEXT) "
            f"FROM {{table}} WHERE {where} LIMIT 1"
        )
        heads = [
            _Head(table, *row) for table in db.tables for row in db(sql, *parameters, table=table)
        ]
        return max(
            heads, key=lambda h: h.created_at if app_id is None else h.sequence_id, default=None
        )

    def _document(self, db: _Session, app: App, head: _Head) -> Any:
        if head.table == "compact":
            return self._replay(db, app, head.sequence_id).document
        sql = f"SELECT CAST(state AS TEXT) FROM {{plain}} WHERE {_OF_STEP} AND position = ?"
        return json.loads(db(sql, *app, head.sequence_id, head.position)[0][0])

    def _replay(self, db: _Session, app: App, sequence_id: int) -> compact.Replayed:
        rows = db(
            "SELECT sequence_id, position, status, base, body, checksum FROM {compact} "
            f"WHERE {_OF_APP} AND sequence_id <= ? AND sequence_id >= COALESCE("
            f"(SELECT sequence_id FROM {{compact}} WHERE {_OF_APP} AND sequence_id <= ? "
            "AND base IS NULL ORDER BY sequence_id DESC LIMIT 1), 0) ORDER BY sequence_id",
            *(*app, sequence_id) * 2,
        )
        return compact.replay(app[1], rows, sequence_id)

    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: Status,
        **kwargs: Any,
    ) -> None:
        app = as_key(partition_key), as_key(app_id)
        body = "" if self.compact else compact.dumps(state.serialize(**self.serde_kwargs))
        with self._session(app) as db:
            head = self._find(db, *app)
            if head is not None and head.sequence_id >= sequence_id:
                raise CheckpointConflictError.at(app_id, sequence_id, head.sequence_id)
            if head is None and (
                spawner := Stamp.read(state, app[1], sequence_id).lineage.spawned_by
            ):
                parent = as_key(spawner.partition_key), spawner.app_id
                db(
                    "INSERT INTO {children} VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    *app,
                    *parent,
                )
            if self.compact:
                self._save_compact(
                    db, app, head, compact.Row(sequence_id, position, status, None, ""), state
                )
            else:
                db(
                    "INSERT INTO {plain} (partition_key, app_id, sequence_id, position, status, "
                    "state, created_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                    *(*app, sequence_id, position, status, body, utc_now()),
                )

    def _save_compact(
        self, db: _Session, app: App, head: _Head | None, row: compact.Row, state: State[Any]
    ) -> None:
        # A writer is reused only if the row that it last wrote is still the newest.
        written, writer = self._writers.pop(app, (None, None))
        edits = None
        if head is not None and head.table == "compact":
            # A snapshot is always right, and if a value cannot be stored it names the field.
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                if writer is None or written != head:
                    writer = compact.Writer(
                        self.serde_kwargs, self._replay(db, app, head.sequence_id)
                    )
                edits = writer.edits(state)
        if head is None or edits is None:
            writer, row = (
                None,
                row._replace(body=compact.dumps(state.serialize(**self.serde_kwargs))),
            )
        else:
            row = row._replace(base=head.sequence_id, body=edits)
        db(
            "INSERT INTO {compact} (partition_key, app_id, sequence_id, position, status, base, "
            "body, checksum, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(*app, *row, row.checksum(app[1]), utc_now()),
        )
        if writer is not None and (written := self._find(db, *app)) is not None:
            self._writers[app] = written, writer
            for stale in list(self._writers)[:-_WRITERS_KEPT]:
                self._writers.pop(stale, None)

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Remove all but the app's last steps, and return how many went."""
        check_keep_last(keep_last)
        app = as_key(partition_key), as_key(app_id)
        with self._session(app) as db:
            sql = f"SELECT sequence_id FROM {{table}} WHERE {_OF_APP}"
            steps = sorted(step for table in db.tables for (step,) in db(sql, *app, table=table))
            if len(steps) <= keep_last:
                return 0
            oldest = self._find(db, *app, steps[-keep_last])
            if oldest is not None and oldest.table == "compact":
                with _reported_as_corrupt(app_id, oldest.sequence_id):
                    body = compact.dumps(self._document(db, app, oldest))
                row = compact.Row(oldest.sequence_id, oldest.position, oldest.status, None, body)
                db(
                    f"UPDATE {{compact}} SET base = NULL, body = ?, checksum = ? WHERE {_OF_STEP}",
                    *(body, row.checksum(app[1]), *app, row.sequence_id),
                )
            for table in db.tables:
                db(
                    f"DELETE FROM {{table}} WHERE {_OF_APP} AND sequence_id < ?",
                    *app,
                    steps[-keep_last],
                    table=table,
                )
            return len(steps) - keep_last

    def delete(self, partition_key: str | None, app_id: str) -> int:
        """Remove the app and its sub-applications, and return how many steps went."""
        doomed, removed = [(as_key(partition_key), as_key(app_id))], 0
        with self._session(doomed[0]) as db:
            while doomed:
                app = doomed.pop()
                self._writers.pop(app, None)
                for table in db.tables:
                    removed += db(
                        f"SELECT COUNT(*) FROM {{table}} WHERE {_OF_APP}", *app, table=table
                    )[0][0]
                for table in SUFFIXES:
                    db(f"DELETE FROM {{table}} WHERE {_OF_APP}", *app, table=table)
                doomed += db(
                    "SELECT partition_key, app_id FROM {children} "
                    "WHERE parent_partition_key = ? AND parent_app_id = ?",
                    *app,
                )
        return removed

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


@contextlib.contextmanager
def _reported_as_corrupt(app_id: str, sequence_id: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise CorruptCheckpointError.at(app_id, sequence_id, error) from error
