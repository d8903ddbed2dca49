"""Checkpoints as rows of SQL tables."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from burr_core.errors import CheckpointConflictError, CorruptCheckpointError
from burr_core.lifecycle.stamp import Stamp
from burr_core.log import logger
from burr_core.persistence import compact, jsonb
from burr_core.persistence.base import PersistedStateData, Status, as_key, check_keep_last, utc_now
from burr_core.persistence.catalog import App, AppSummary
from burr_core.persistence.tables import Session, Tables
from burr_core.serde.plain import as_plain
from burr_core.state import State

_WRITERS_KEPT = 128
_OF_APP = "partition_key = ? AND app_id = ?"
_OF_STEP = f"{_OF_APP} AND sequence_id = ?"


class _Head(NamedTuple):
    """A row without its state."""

    table: str
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str


class SQLPersister(Tables):
    """It writes to the plain table or to the compact one, and always reads both."""

    def _reset(self) -> None:
        super()._reset()
        self._writers: dict[App, tuple[_Head, compact.Writer]] = {}

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        self.serde_kwargs = serde_kwargs
        self._writers.clear()

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        sql = (
            "SELECT app_id, {last_time} FROM {table} "
            "WHERE partition_key = ? GROUP BY app_id ORDER BY MAX({written}) DESC"
        )
        found = self._in_session(None, lambda db: _from_both(db, sql, as_key(partition_key)))
        found.sort(key=lambda row: row[1], reverse=True)
        return list(dict.fromkeys(app_id for app_id, _ in found))

    def _summaries(self, partition_key: str | None) -> list[AppSummary]:
        where, only = (
            ("", ()) if partition_key is None else ("WHERE partition_key = ?", (partition_key,))
        )

        def read(db: Session) -> list[AppSummary]:
            parents = {}
            if "children" in db.layout.present:
                links = db(f"SELECT * FROM {{children}} {where}", *only)
                parents = {link[:2]: link[2:] for link in links}
            rows = _from_both(
                db,
                "SELECT partition_key, app_id, sequence_id, position, status, "
                "{time} FROM {table} JOIN (SELECT partition_key, app_id, "
                f"MAX(sequence_id) AS sequence_id FROM {{table}} {where} GROUP BY 1, 2) AS newest "
                "USING (partition_key, app_id, sequence_id)",
                *only,
            )
            newest = {row[:2]: row for row in sorted(rows, key=lambda row: row[2])}
            return [AppSummary._make((*row, parents.get(app))) for app, row in newest.items()]

        return self._in_session(None, read)

    def _sequence_ids(self, app: App) -> list[int]:
        return self._in_session(None, lambda db: _steps(db, app))

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        rebuild = functools.partial(State.deserialize, **self.serde_kwargs)
        return self._load(partition_key, app_id, sequence_id, rebuild)

    def peek(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int | None = None,
        *,
        tagged: bool = False,
    ) -> PersistedStateData | None:
        """As `load`, with the values as JSON, so that it needs none of their classes.

        They are plain, or if `tagged` as `serde.deserialize_field` takes them.
        """
        return self._load(partition_key, app_id, sequence_id, State if tagged else _in_plain_values)

    def _load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None,
        rebuild: Callable[[dict[str, Any]], State[Any]],
    ) -> PersistedStateData | None:
        partition_key = as_key(partition_key)
        wanted = None if app_id is None else as_key(app_id)

        def read(db: Session) -> tuple[_Head | None, Any]:
            if (head := self._find(db, partition_key, wanted, sequence_id)) is None:
                return None, None
            with _reported_as_corrupt(head.app_id, head.sequence_id):
                return head, self._document(db, (partition_key, head.app_id), head)

        head, document = self._in_session(None, read)
        if head is None:
            return None
        with _reported_as_corrupt(head.app_id, head.sequence_id):
            if not isinstance(document, dict):
                raise ValueError("the row holds no state")
            state = rebuild(document)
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
        self, db: Session, partition_key: str, app_id: str | None, sequence_id: int | None = None
    ) -> _Head | None:
        parameters: tuple[Any, ...]
        if app_id is None:
            where, parameters = "partition_key = ? ORDER BY {written} DESC", (partition_key,)
        elif sequence_id is None:
            where, parameters = f"{_OF_APP} ORDER BY sequence_id DESC", (partition_key, app_id)
        else:
            where, parameters = (_OF_STEP, (partition_key, app_id, sequence_id))
        sql = (
            "SELECT app_id, sequence_id, position, status, {time} "
            f"FROM {{table}} WHERE {where} LIMIT 1"
        )
        heads = [
            _Head(table, *row) for table in db.tables for row in db(sql, *parameters, table=table)
        ]
        return max(
            heads, key=lambda h: h.created_at if app_id is None else h.sequence_id, default=None
        )

    def _document(self, db: Session, app: App, head: _Head) -> Any:
        if head.table == "compact":
            return self._replay(db, app, head.sequence_id).document
        sql = f"SELECT CAST(state AS TEXT) FROM {{plain}} WHERE {_OF_STEP} AND position = ?"
        return json.loads(db(sql, *app, head.sequence_id, head.position)[0][0])

    def _replay(self, db: Session, app: App, sequence_id: int) -> compact.Replayed:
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
        document = {} if self.compact else state.serialize(**self.serde_kwargs)
        body = compact.dumps(document)

        def write(db: Session) -> None:
            head = self._find(db, *app)
            if head is not None and head.sequence_id >= sequence_id:
                raise CheckpointConflictError.at(app_id, sequence_id, head.sequence_id)
            if head is None:
                _link_to_spawner(db, app, Stamp.read(state, app[1], sequence_id))
            if self.compact:
                row = compact.Row(sequence_id, position, status, None, "")
                self._save_compact(db, app, head, row, state)
                return
            text = compact.dumps(jsonb.protected(document)) if db.layout.is_jsonb else body
            db(
                "INSERT INTO {plain} (partition_key, app_id, sequence_id, position, status, "
                "state, created_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(*app, sequence_id, position, status, text, utc_now()),
            )

        self._in_session(app, write)

    def _save_compact(
        self, db: Session, app: App, head: _Head | None, row: compact.Row, state: State[Any]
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

        def write(db: Session) -> int:
            steps = _steps(db, app)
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
            sql = f"DELETE FROM {{table}} WHERE {_OF_APP} AND sequence_id < ?"
            _from_both(db, sql, *app, steps[-keep_last])
            return len(steps) - keep_last

        return self._in_session(app, write)

    def _in_any_writers_zone(self, db: Session, utc: str) -> str:
        """The earliest `created_at` that a row written at that moment may have."""
        return utc

    def _delete(self, app: App, unless_active_since: str | None = None) -> int:
        def write(db: Session) -> int:
            family = _with_descendants(db, app)
            sql = f"SELECT COUNT(*), {{last_time}} FROM {{table}} WHERE {_OF_APP}"
            found = [row for member in family for row in _from_both(db, sql, *member) if row[0]]
            since = unless_active_since and self._in_any_writers_zone(db, unless_active_since)
            if since and any(last >= since for _, last in found):
                return 0
            for member in family:
                self._writers.pop(member, None)
                for table in db.layout.present:
                    db(f"DELETE FROM {{table}} WHERE {_OF_APP}", *member, table=table)
            return sum(count for count, _ in found)

        return self._in_session(app, write)


def _in_plain_values(document: dict[str, Any]) -> State[Any]:
    try:
        return State({key: as_plain(value) for key, value in document.items()})
    except (LookupError, AttributeError) as error:
        raise ValueError(f"a value is not as its tag says ({error!r})") from error


def _from_both(db: Session, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    return [row for table in db.tables for row in db(sql, *parameters, table=table)]


def _steps(db: Session, app: App) -> list[int]:
    rows = _from_both(db, f"SELECT sequence_id FROM {{table}} WHERE {_OF_APP}", *app)
    return sorted({step for (step,) in rows})


def _link_to_spawner(db: Session, app: App, stamp: Stamp) -> None:
    if (spawner := stamp.lineage.spawned_by) is None:
        return
    if "children" in db.layout.present:
        parent = as_key(spawner.partition_key), spawner.app_id
        db("INSERT INTO {children} VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", *app, *parent)
    else:
        logger().warning(
            "Deleting app %r will leave its sub-application %r, since this role cannot write %s.",
            *(spawner.app_id, app[1], db.layout.names["children"]),
        )


def _with_descendants(db: Session, app: App) -> list[Any]:
    family: list[Any] = [app]
    sql = (
        "SELECT partition_key, app_id FROM {children} "
        "WHERE parent_partition_key = ? AND parent_app_id = ?"
    )
    for member in family if "children" in db.layout.present else ():
        family += [child for child in db(sql, *member) if child != app]
    return family


@contextlib.contextmanager
def _reported_as_corrupt(app_id: str, sequence_id: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise CorruptCheckpointError.at(app_id, sequence_id, error) from error
