"""Checkpoints as rows of SQL tables."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from burr_core.errors import BurrError, CheckpointConflictError, CorruptCheckpointError
from burr_core.lifecycle.stamp import STAMP_KEY, Stamp
from burr_core.log import logger
from burr_core.persistence import compact, jsonb, rows
from burr_core.persistence.base import PersistedStateData, Status, as_key, check_keep_last
from burr_core.persistence.catalog import App, AppSummary
from burr_core.persistence.rows import OF_APP, OF_STEP, Head
from burr_core.persistence.tables import Session, Tables
from burr_core.serde.plain import as_plain
from burr_core.state import State
from burr_core.types import ParentPointer

_WRITERS_KEPT = 128
_LOADS_KEPT = 16  # a process may load many apps, and save none


_Done = TypeVar("_Done")


class _NotAdded(BurrError):
    pass


class _Deleted(BurrError):
    """The row that a save goes on from is gone."""


class _Following(NamedTuple):
    """A writer, and the row that it starts from. It is of use only while that is the newest."""

    head: Head
    writer: compact.Writer
    has_saved: bool = True


class SQLPersister(Tables):
    """It writes to the plain table or to the compact one, and always reads both."""

    def _reset(self) -> None:
        super()._reset()
        self._writers: dict[App, _Following] = {}

    def cleanup(self) -> None:
        """Close the connections and free the cached states. The persister can be used again."""
        self._writers.clear()
        self._close()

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
            found = _from_both(
                db,
                "SELECT partition_key, app_id, sequence_id, position, status, "
                "{time} FROM {table} JOIN (SELECT partition_key, app_id, "
                f"MAX(sequence_id) AS sequence_id FROM {{table}} {where} GROUP BY 1, 2) AS newest "
                "USING (partition_key, app_id, sequence_id)",
                *only,
            )
            newest = {row[:2]: row for row in sorted(found, key=lambda row: row[2])}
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
        expects_save = self.compact and sequence_id is None
        return self._load(partition_key, app_id, sequence_id, rebuild, expects_save)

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
        expects_save: bool = False,
    ) -> PersistedStateData | None:
        partition_key = as_key(partition_key)
        wanted = None if app_id is None else as_key(app_id)

        def read(db: Session) -> tuple[Head, compact.Replayed] | None:
            if (head := rows.find(db, partition_key, wanted, sequence_id)) is None:
                return None
            with _reported_as_corrupt(head.app_id, head.sequence_id):
                return head, rows.read(db, (partition_key, head.app_id), head)

        if (found := self._in_session(None, read)) is None:
            return None
        head, stored = found
        with _reported_as_corrupt(head.app_id, head.sequence_id):
            if expects_save and head.table == "compact":  # before a deserializer can edit the data
                writer = compact.Writer(self.serde_kwargs, stored)
                self._keep((partition_key, head.app_id), _Following(head, writer, has_saved=False))
            state = rebuild(stored.document)
        return {
            "partition_key": partition_key,
            "app_id": head.app_id,
            "sequence_id": head.sequence_id,
            "position": head.position,
            "state": state,
            "created_at": head.created_at,
            "status": head.status,
        }

    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: Status,
        *,
        follows: ParentPointer | None = None,
        **kwargs: Any,
    ) -> None:
        app = as_key(partition_key), as_key(app_id)
        row = compact.Row(int(sequence_id), position, status, None, "")  # it may be NumPy's
        with contextlib.suppress(_Deleted):
            (self._save_compact if self.compact else self._save_plain)(app, row, state, follows)
            return
        self._refuse_after_deletion(app, row.sequence_id)

    def _save_plain(
        self, app: App, row: compact.Row, state: State[Any], follows: ParentPointer | None
    ) -> None:
        document = state.serialize(**self.serde_kwargs)
        body = compact.dumps(document)

        def insert(db: Session, if_newest: bool = True) -> bool:
            text = compact.dumps(jsonb.protected(document)) if db.layout.is_jsonb else body
            required = follows if if_newest else None
            return rows.insert_plain(db, app, row._replace(body=text), if_newest, required)

        def write(db: Session) -> None:
            _admit(db, app, row, state, follows)
            insert(db, if_newest=False)

        if _names_a_spawner(state) or not self._at_once(app, insert):
            self._in_session(app, write)

    def _save_compact(
        self, app: App, row: compact.Row, state: State[Any], follows: ParentPointer | None
    ) -> None:
        known = self._writers.pop(app, None)
        earliest = -1 if follows is None else follows.sequence_id or 0
        if known is not None and earliest <= known.head.sequence_id < row.sequence_id:
            builds_on = known.head, known.writer.snapshot_id
            guess = known.writer.filled(row._replace(base=known.head.sequence_id), state)

            def insert(db: Session) -> Head | None:
                written, is_in = rows.insert_compact(db, app, guess, builds_on)
                return written if is_in else None

            if written := self._at_once(app, insert):
                return self._keep(app, _Following(written, known.writer))

        def write(db: Session) -> _Following:
            head, stored = _admit(db, app, row, state, follows), None
            if head is not None and head.table == "compact":
                with contextlib.suppress(ValueError, TypeError, RecursionError):  # damaged rows
                    stored = rows.read(db, app, head)
            writer = compact.Writer(self.serde_kwargs, stored)
            filled = writer.filled(row._replace(base=head and head.sequence_id), state)
            return _Following(rows.insert_compact(db, app, filled)[0], writer)

        return self._keep(app, self._in_session(app, write))

    def _at_once(self, app: App, insert: Callable[[Session], _Done]) -> _Done | None:
        """Most saves take one conditional insert. If that adds no row, the caller finds out why.

        It is rolled back then, since a trigger may have put the row into another table.
        """

        def attempt(db: Session) -> _Done:
            if not (done := insert(db)):
                raise _NotAdded
            return done

        with contextlib.suppress(_NotAdded):
            return self._in_session(app, attempt)
        return None

    def _keep(self, app: App, following: _Following) -> None:
        self._writers.pop(app, None)  # so that it goes to the end
        self._writers[app] = following
        kept = self._writers.copy()
        loaded = [one for one, known in kept.items() if not known.has_saved]
        for stale in (*loaded[:-_LOADS_KEPT], *list(kept)[:-_WRITERS_KEPT]):
            self._writers.pop(stale, None)

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Remove all but the app's last steps, and return how many went."""
        check_keep_last(keep_last)
        app = as_key(partition_key), as_key(app_id)

        def write(db: Session) -> int:
            steps = _steps(db, app)
            if len(steps) <= keep_last:
                return 0
            oldest = rows.find(db, *app, steps[-keep_last])
            if oldest is not None and oldest.table == "compact":
                with _reported_as_corrupt(app_id, oldest.sequence_id):
                    body = compact.dumps(rows.read(db, app, oldest).document)
                row = compact.Row(oldest.sequence_id, oldest.position, oldest.status, None, body)
                db(
                    f"UPDATE {{compact}} SET base = NULL, body = ?, checksum = ? WHERE {OF_STEP}",
                    *(body, row.checksum(app[1]), *app, row.sequence_id),
                )
            sql = f"DELETE FROM {{table}} WHERE {OF_APP} AND sequence_id < ?"
            _from_both(db, sql, *app, steps[-keep_last])
            return len(steps) - keep_last

        return self._in_session(app, write)

    def _in_any_writers_zone(self, db: Session, utc: str) -> str:
        """The earliest `created_at` that a row written at that moment may have."""
        return utc

    def _delete(self, app: App, unless_active_since: str | None = None) -> int:
        def write(db: Session) -> int:
            family = _with_descendants(db, app)
            sql = f"SELECT COUNT(*), {{last_time}} FROM {{table}} WHERE {OF_APP}"
            found = [row for member in family for row in _from_both(db, sql, *member) if row[0]]
            since = unless_active_since and self._in_any_writers_zone(db, unless_active_since)
            if since and any(last >= since for _, last in found):
                return 0
            for member in family:
                self._writers.pop(member, None)
                for table in db.layout.present:
                    db(f"DELETE FROM {{table}} WHERE {OF_APP}", *member, table=table)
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
    found = _from_both(db, f"SELECT sequence_id FROM {{table}} WHERE {OF_APP}", *app)
    return sorted({step for (step,) in found})


def _admit(
    db: Session, app: App, row: compact.Row, state: State[Any], follows: ParentPointer | None
) -> Head | None:
    """Check that a row may be added, and return the app's newest. Its first row links it."""
    head = rows.find(db, *app)
    if follows is not None and rows.has_been_deleted(db, follows):
        raise _Deleted
    if head is None:
        _link_to_spawner(db, app, Stamp.read(state, app[1], row.sequence_id))
    elif head.sequence_id >= row.sequence_id:
        raise CheckpointConflictError.at(app[1], row.sequence_id, head.sequence_id)
    return head


def _names_a_spawner(state: State[Any]) -> bool:
    stamp = state.get(STAMP_KEY)
    return isinstance(stamp, Mapping) and "spawned_by" in stamp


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
