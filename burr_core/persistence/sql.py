"""Loading, saving, listing and deleting checkpoints, as the SQLite and PostgreSQL stores share it.

`tables` describes the schema, `rows` has the statements on single checkpoints, and `plain` and
`compact` encode the rows of the two tables.

A save first tries a fast path: one INSERT whose WHERE clause checks for conflicts. If that inserts
nothing, the slow path reads the app's rows, and either raises the right error or inserts the row.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from burr_core.errors import BurrError, CheckpointConflictError, CorruptCheckpointError
from burr_core.lifecycle.checkpoint_metadata import CHECKPOINT_METADATA_KEY, CheckpointMetadata
from burr_core.log import logger
from burr_core.persistence import compact, jsonb, plain, rows
from burr_core.persistence.base import PersistedStateData, Status, check_keep_last, id_as_text
from burr_core.persistence.catalog import AppKey, AppSummary
from burr_core.persistence.hook import takes_frozen_values
from burr_core.persistence.recent_states import RecentState, RecentStates
from burr_core.persistence.rows import MATCHES_APP, MATCHES_STEP, RowHeader
from burr_core.persistence.tables import Session, SQLPersisterBase
from burr_core.serde.plain import as_plain
from burr_core.state import State
from burr_core.state.copies import own_copy
from burr_core.state.frozen import NOTHING_FROZEN, FrozenValues
from burr_core.types import ParentPointer

_Result = TypeVar("_Result")


class _NotInsertedError(BurrError):
    """The signal to roll back a conditional insert that added no row."""


class _AppDeletedError(BurrError):
    """The signal that the checkpoint which a step started from has been deleted."""


class SQLPersister(SQLPersisterBase):
    """A persister that stores checkpoints as the rows of SQL tables.

    It writes to the compact table if `compact` is set, and otherwise to the plain table. It always
    reads both, so the setting can be changed for an existing database.
    """

    def _init_private_state(self) -> None:
        super()._init_private_state()
        self._recent_states = RecentStates()

    def cleanup(self) -> None:
        """Close the connections and free the cached states. The persister can be used again."""
        self._recent_states.clear()
        self._close_connections()

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        """Replace the keywords that are passed to serializers and deserializers."""
        self.serde_kwargs = serde_kwargs
        self._recent_states.clear()

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Return the ids of the apps in a partition, with the most recently saved first.

        Raises:
            NotInitializedError: The database has no table yet.
        """
        sql = (
            "SELECT app_id, {max_created_at_text} FROM {table} "
            "WHERE partition_key = ? GROUP BY app_id ORDER BY MAX({write_order}) DESC"
        )
        last_saves = self._run_in_session(
            None, lambda session: _run_on_both_tables(session, sql, id_as_text(partition_key))
        )
        # Merge the results of the two tables by time. An app may appear in both.
        last_saves.sort(key=lambda row: row[1], reverse=True)
        return list(dict.fromkeys(app_id for app_id, _ in last_saves))

    def _list_summaries(self, partition_key: str | None) -> list[AppSummary]:
        where, parameters = "", []
        if partition_key is not None:
            where, parameters = "WHERE partition_key = ?", [partition_key]

        def read(session: Session) -> list[AppSummary]:
            # In the results of both queries, the first two columns are the app's key.
            parent_by_child = {}
            if "children" in session.tables.existing:
                links = session.run(f"SELECT * FROM {{children}} {where}", *parameters)
                parent_by_child = {link[:2]: link[2:] for link in links}
            newest_rows = _run_on_both_tables(
                session,
                "SELECT partition_key, app_id, sequence_id, position, status, "
                "{created_at_text} FROM {table} JOIN (SELECT partition_key, app_id, "
                f"MAX(sequence_id) AS sequence_id FROM {{table}} {where} GROUP BY 1, 2) AS newest "
                "USING (partition_key, app_id, sequence_id)",
                *parameters,
            )
            # Sorting by sequence id makes the newer row win when an app is in both tables.
            newest_rows.sort(key=lambda row: row[2])
            row_by_app = {row[:2]: row for row in newest_rows}
            return [
                AppSummary._make((*row, parent_by_child.get(app)))
                for app, row in row_by_app.items()
            ]

        return self._run_in_session(None, read)

    def list_forks(self) -> dict[AppKey, AppKey]:
        """Return the key of each fork, mapped to the key of the app that it was forked from.

        A fork whose oldest checkpoint is damaged is left out.
        """

        def read(session: Session) -> dict[AppKey, AppKey]:
            parents = {}
            for table in session.checkpoint_tables:
                # An app's oldest row holds a whole state, in the compact table too.
                column = "body" if table == "compact" else "state"
                candidates = session.run(
                    "SELECT partition_key, app_id, sequence_id FROM {table} JOIN (SELECT "
                    "partition_key, app_id, MIN(sequence_id) AS sequence_id FROM {table} "
                    "GROUP BY 1, 2) AS oldest USING (partition_key, app_id, sequence_id) "
                    f"WHERE CAST({column} AS TEXT) LIKE ?",
                    '%"parent"%',
                    table=table,
                )
                for partition_key, app_id, sequence_id in candidates:
                    parent = _read_fork_parent(session, (partition_key, app_id), sequence_id)
                    if parent is not None:
                        parents[partition_key, app_id] = parent
            return parents

        return self._run_in_session(None, read)

    def _list_sequence_ids(self, app: AppKey) -> list[int]:
        return self._run_in_session(None, lambda session: _read_sequence_ids(session, app))

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """Load one checkpoint. `BaseStateLoader.load` describes the arguments.

        Raises:
            CorruptCheckpointError: The stored rows cannot be turned back into a state.
            NotInitializedError: The database has no table yet.
        """
        make_state = functools.partial(State.deserialize, **self.serde_kwargs)
        return self._load(partition_key, app_id, sequence_id, make_state)

    def peek(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int | None = None,
        *,
        tagged: bool = False,
    ) -> PersistedStateData | None:
        """Load one checkpoint with its values as JSON data, so that their classes are not needed.

        The result and the errors are otherwise those of `load`.

        Args:
            partition_key: The partition to look in.
            app_id: The app to load.
            sequence_id: The step to load. None loads the app's newest step.
            tagged: Whether to keep the tags that record each value's type, so that
                `serde.deserialize_field` can rebuild the value. By default they are removed.
        """
        make_state = _state_with_tags if tagged else _state_without_tags
        return self._load(partition_key, app_id, sequence_id, make_state)

    def _load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None,
        make_state: Callable[[dict[str, Any]], State[Any]],
    ) -> PersistedStateData | None:
        """Read a checkpoint, and turn its JSON data into a state with `make_state`.

        The data stays in the cache, so `make_state` must neither edit it nor keep a part of it.
        """
        partition_key = id_as_text(partition_key)
        if app_id is not None:
            app_id = id_as_text(app_id)

        # The state leaves the cache even if the app turns out to have been deleted.
        recent = None if app_id is None else self._recent_states.take((partition_key, app_id))

        def read(session: Session) -> tuple[RowHeader, compact.StoredState] | None:
            header = rows.find_header(session, partition_key, app_id, sequence_id)
            if header is None:
                return None
            known = None if recent is None else recent.writer.stored
            with _report_errors_as_corruption(header.app_id, header.sequence_id):
                app = partition_key, header.app_id
                return header, rows.read_state(session, app, header, known)

        checkpoint = self._run_in_session(None, read)
        if checkpoint is None:
            return None
        header, stored = checkpoint
        with _report_errors_as_corruption(header.app_id, header.sequence_id):
            state = make_state(stored.document)
        if header.table == "compact":
            writer = compact.RowWriter(self.serde_kwargs, stored)
            has_saved = recent is not None and recent.has_saved
            app = partition_key, header.app_id
            self._recent_states.put(app, RecentState(header, writer, has_saved))
        return {
            "partition_key": partition_key,
            "app_id": header.app_id,
            "sequence_id": header.sequence_id,
            "position": header.position,
            "state": state,
            "created_at": header.created_at,
            "status": header.status,
        }

    @takes_frozen_values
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
        frozen: FrozenValues = NOTHING_FROZEN,
        app_storage: dict[Any, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Store one checkpoint. `BaseStateSaver.save` describes the arguments.

        `PersisterHook` also passes the state's `frozen` values, which spare the save a search for
        the changes, and `app_storage`, a dict that lives as long as the app.

        Raises:
            CheckpointConflictError: The app already has this step or a later one, or the app that
                `follows` points to has been deleted.
            SerdeError: A value in the state cannot be stored.
            NotInitializedError: The database has no table yet.
        """
        app = id_as_text(partition_key), id_as_text(app_id)
        # The sequence id may be a NumPy integer. The base and the body are filled in later.
        row = compact.Row(int(sequence_id), position, status, None, "")
        with contextlib.suppress(_AppDeletedError):
            if self.compact:
                self._save_compact(app, row, state, follows, frozen)
            else:
                storage = {} if app_storage is None else app_storage
                encoded = storage.setdefault(plain.encode_state, {})
                body = plain.encode_state(state, frozen, encoded, self.serde_kwargs)
                self._save_plain(app, row._replace(body=body), state, follows)
            return
        self._refuse_after_deletion(app, row.sequence_id)

    def _save_plain(
        self, app: AppKey, row: compact.Row, state: State[Any], follows: ParentPointer | None
    ) -> None:
        def insert(session: Session, conditional: bool = True) -> bool:
            body = row.body
            if session.tables.is_jsonb:
                body = compact.dumps(jsonb.escape_unsafe_values(json.loads(body)))
            full_row = row._replace(body=body)
            if conditional:
                return rows.insert_plain(
                    session, app, full_row, only_if_newest=True, follows=follows
                )
            return rows.insert_plain(session, app, full_row, only_if_newest=False)

        def check_and_insert(session: Session) -> None:
            _prepare_insert(session, app, row, state, follows)
            insert(session, conditional=False)

        # A sub-application always takes the slow path, which links it to its parent.
        if _is_sub_application(state) or not self._try_conditional_insert(app, insert):
            self._run_in_session(app, check_and_insert)

    def _save_compact(
        self,
        app: AppKey,
        row: compact.Row,
        state: State[Any],
        follows: ParentPointer | None,
        frozen: FrozenValues,
    ) -> None:
        # The state leaves the cache while it is in use, because a failed save makes it invalid.
        recent = self._recent_states.take(app)
        # A cached row from before `follows` cannot show that the app has not been deleted.
        min_cached_id = -1
        if follows is not None:
            min_cached_id = follows.sequence_id or 0
        if recent is not None and min_cached_id <= recent.last_row.sequence_id < row.sequence_id:
            writer = recent.writer
            depends_on = recent.last_row, writer.stored.snapshot_id
            new_row = writer.fill_body(app[1], row, state, frozen)

            def insert(session: Session) -> RowHeader | None:
                header, was_inserted = rows.insert_compact(session, app, *new_row, depends_on)
                return header if was_inserted else None

            new_header = self._try_conditional_insert(app, insert)
            if new_header is not None:
                self._recent_states.put(app, RecentState(new_header, writer))
                return

        def check_and_insert(session: Session) -> RecentState:
            newest = _prepare_insert(session, app, row, state, follows)
            previous_state = None
            if newest is not None and newest.table == "compact":
                # If the earlier rows are damaged, the new row becomes a snapshot.
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    previous_state = rows.read_state(session, app, newest)
            new_writer = compact.RowWriter(self.serde_kwargs, previous_state)
            full_row = new_writer.fill_body(app[1], row, state, frozen)
            header, _ = rows.insert_compact(session, app, *full_row)
            return RecentState(header, new_writer)

        self._recent_states.put(app, self._run_in_session(app, check_and_insert))

    def _try_conditional_insert(
        self, app: AppKey, insert: Callable[[Session], _Result]
    ) -> _Result | None:
        """Run `insert` in its own transaction, and return its result, or None if that is false.

        A false result means that the insert reported no new row. The transaction is then rolled
        back, because a trigger may have put the row into another table.
        """

        def insert_or_raise(session: Session) -> _Result:
            result = insert(session)
            if not result:
                raise _NotInsertedError
            return result

        with contextlib.suppress(_NotInsertedError):
            return self._run_in_session(app, insert_or_raise)
        return None

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Delete all but the newest `keep_last` checkpoints of an app.

        Args:
            partition_key: The partition that the app belongs to.
            app_id: The app to prune. Its sub-applications are left as they are.
            keep_last: The number of checkpoints to keep.

        Returns:
            The number of checkpoints deleted.

        Raises:
            ValueError: `keep_last` is less than 1.
            CorruptCheckpointError: The oldest checkpoint to keep is compact and cannot be read.
        """
        check_keep_last(keep_last)
        app = id_as_text(partition_key), id_as_text(app_id)

        def delete_old_rows(session: Session) -> int:
            sequence_ids = _read_sequence_ids(session, app)
            if len(sequence_ids) <= keep_last:
                return 0
            oldest_kept_id = sequence_ids[-keep_last]
            oldest_kept = rows.find_header(session, *app, oldest_kept_id)
            if oldest_kept is not None and oldest_kept.table == "compact":
                # The row may hold edits to the rows that are about to be deleted.
                _rewrite_as_snapshot(session, app, oldest_kept)
            sql = f"DELETE FROM {{table}} WHERE {MATCHES_APP} AND sequence_id < ?"
            _run_on_both_tables(session, sql, *app, oldest_kept_id)
            return len(sequence_ids) - keep_last

        return self._run_in_session(app, delete_old_rows)

    def _earliest_created_at(self, session: Session, utc_time: str) -> str:
        """Return the earliest `created_at` that a row written at `utc_time` could have.

        A subclass overrides this method if some rows have their time in another time zone.
        """
        return utc_time

    def _delete_app(self, app: AppKey, unless_active_since: str | None = None) -> int:
        def delete_family(session: Session) -> int:
            family = _find_app_and_descendants(session, app)
            sql = f"SELECT COUNT(*), {{max_created_at_text}} FROM {{table}} WHERE {MATCHES_APP}"
            row_count, last_save_times = 0, []
            for member in family:
                for count, last_save_time in _run_on_both_tables(session, sql, *member):
                    if count:
                        row_count += count
                        last_save_times.append(last_save_time)
            if unless_active_since:
                cutoff = self._earliest_created_at(session, unless_active_since)
                if any(save_time >= cutoff for save_time in last_save_times):
                    return 0
            for member in family:
                self._recent_states.take(member)
                for table in session.tables.existing:
                    session.run(f"DELETE FROM {{table}} WHERE {MATCHES_APP}", *member, table=table)
            return row_count

        return self._run_in_session(app, delete_family)


def _state_with_tags(document: dict[str, Any]) -> State[Any]:
    return State(own_copy(document))


def _state_without_tags(document: dict[str, Any]) -> State[Any]:
    try:
        return State({key: as_plain(value) for key, value in own_copy(document).items()})
    except (LookupError, AttributeError) as error:
        raise ValueError(f"a stored value does not match its type tag ({error!r})") from error


def _run_on_both_tables(session: Session, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Run a statement with each checkpoint table as `{table}`, and join the results."""
    return [
        row
        for table in session.checkpoint_tables
        for row in session.run(sql, *parameters, table=table)
    ]


def _read_sequence_ids(session: Session, app: AppKey) -> list[int]:
    sql = f"SELECT sequence_id FROM {{table}} WHERE {MATCHES_APP}"
    return sorted({sequence_id for (sequence_id,) in _run_on_both_tables(session, sql, *app)})


def _read_fork_parent(session: Session, app: AppKey, sequence_id: int) -> AppKey | None:
    """Return the app that a checkpoint was forked from, or None if it names none or is damaged."""
    header = rows.find_header(session, *app, sequence_id)
    if header is None:
        return None
    try:
        document = rows.read_state(session, app, header).document
        parent = CheckpointMetadata.read(document, app[1], sequence_id).lineage.parent
    except (ValueError, TypeError, RecursionError, CorruptCheckpointError):
        return None
    if parent is None:
        return None
    return id_as_text(parent.partition_key), parent.app_id


def _rewrite_as_snapshot(session: Session, app: AppKey, header: RowHeader) -> None:
    """Replace the body of a compact row with the whole state at its step."""
    with _report_errors_as_corruption(app[1], header.sequence_id):
        body = compact.dumps(rows.read_state(session, app, header).document)
    row = compact.Row(header.sequence_id, header.position, header.status, None, body)
    sql = f"UPDATE {{compact}} SET base = NULL, body = ?, checksum = ? WHERE {MATCHES_STEP}"
    session.run(sql, body, row.checksum(app[1]), *app, row.sequence_id)


def _prepare_insert(
    session: Session,
    app: AppKey,
    row: compact.Row,
    state: State[Any],
    follows: ParentPointer | None,
) -> RowHeader | None:
    """Check that `row` may be inserted, and return the header of the app's newest row, if any.

    If `row` is the first row of a sub-application, also record which app is its parent.

    Raises:
        _AppDeletedError: The app that `follows` points to has been deleted.
        CheckpointConflictError: The app already has this step or a later one.
    """
    newest = rows.find_header(session, *app)
    if follows is not None and rows.has_been_deleted(session, follows):
        raise _AppDeletedError
    if newest is None:
        _link_to_parent(session, app, CheckpointMetadata.read(state, app[1], row.sequence_id))
    elif newest.sequence_id >= row.sequence_id:
        raise CheckpointConflictError.at(app[1], row.sequence_id, newest.sequence_id)
    return newest


def _is_sub_application(state: State[Any]) -> bool:
    """Return whether the lineage in a state that is being saved names a parent that spawned it."""
    metadata = state.get(CHECKPOINT_METADATA_KEY)
    return isinstance(metadata, Mapping) and "spawned_by" in metadata


def _link_to_parent(session: Session, app: AppKey, metadata: CheckpointMetadata) -> None:
    """Add `app` to the children table, if it is a sub-application."""
    parent = metadata.lineage.spawned_by
    if parent is None:
        return
    if "children" in session.tables.existing:
        sql = "INSERT INTO {children} VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        session.run(sql, *app, id_as_text(parent.partition_key), parent.app_id)
    else:
        logger().warning(
            "Deleting app %r will leave its sub-application %r, because this database role cannot "
            "write to the table %s. Have the owner run initialize() and grant access to it.",
            parent.app_id,
            app[1],
            session.tables.names["children"],
        )


def _find_app_and_descendants(session: Session, app: AppKey) -> list[Any]:
    """Return the keys of an app and of its sub-applications at any depth."""
    family: list[Any] = [app]
    if "children" not in session.tables.existing:
        return family
    sql = (
        "SELECT partition_key, app_id FROM {children} "
        "WHERE parent_partition_key = ? AND parent_app_id = ?"
    )
    # The list grows as the loop runs. Leaving out `app` ends it even if the links form a cycle.
    for member in family:
        family += [child for child in session.run(sql, *member) if child != app]
    return family


@contextlib.contextmanager
def _report_errors_as_corruption(app_id: str, sequence_id: int) -> Iterator[None]:
    """Turn an error from decoding a checkpoint into a `CorruptCheckpointError` that names it."""
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise CorruptCheckpointError.at(app_id, sequence_id, error) from error
