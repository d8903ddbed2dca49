"""Loading, saving, listing and deleting checkpoints, as the SQLite and PostgreSQL stores share it.

`tables` describes the schema, and `plain` and `compact` encode the rows of the two tables. The SQL
statements are in `rows` for single checkpoints, and in `listing` and `deletion` for whole apps.

A save first tries a fast path: one INSERT whose WHERE clause checks for conflicts. If that inserts
nothing, the slow path reads the app's rows, and either raises the right error or inserts the row.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from burr_core.errors import BurrError, CheckpointConflictError
from burr_core.lifecycle.checkpoint_metadata import CHECKPOINT_METADATA_KEY, CheckpointMetadata
from burr_core.log import logger
from burr_core.persistence import compact, deletion, jsonb, listing, plain, rows
from burr_core.persistence.base import PersistedStateData, Status, check_keep_last, id_as_text
from burr_core.persistence.catalog import AppKey, AppSummary
from burr_core.persistence.hook import takes_frozen_values
from burr_core.persistence.recent_states import RecentState, RecentStates
from burr_core.persistence.rows import RowHeader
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
        partition = id_as_text(partition_key)
        return self._run_in_session(None, lambda session: listing.read_app_ids(session, partition))

    def _list_summaries(self, partition_key: str | None) -> list[AppSummary]:
        return self._run_in_session(
            None, lambda session: listing.read_summaries(session, partition_key)
        )

    def list_forks(self) -> dict[AppKey, AppKey]:
        """Return the key of each fork, mapped to the key of the app that it was forked from.

        A fork whose oldest checkpoint is damaged is left out.
        """
        return self._run_in_session(None, listing.read_forks)

    def _list_sequence_ids(self, app: AppKey) -> list[int]:
        return self._run_in_session(None, lambda session: listing.read_sequence_ids(session, app))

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
            with rows.report_errors_as_corruption(header.app_id, header.sequence_id):
                app = partition_key, header.app_id
                return header, rows.read_state(session, app, header, known)

        checkpoint = self._run_in_session(None, read)
        if checkpoint is None:
            return None
        header, stored = checkpoint
        with rows.report_errors_as_corruption(header.app_id, header.sequence_id):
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
        return self._run_in_session(app, lambda session: deletion.prune(session, app, keep_last))

    def _earliest_created_at(self, session: Session, utc_time: str) -> str:
        """Return the earliest `created_at` that a row written at `utc_time` could have.

        A subclass overrides this method if some rows have their time in another time zone.
        """
        return utc_time

    def _delete_app(self, app: AppKey, unless_active_since: str | None = None) -> int:
        def delete_family(session: Session) -> int:
            family = deletion.find_app_and_descendants(session, app)
            row_count, last_save_times = deletion.read_activity(session, family)
            if unless_active_since:
                cutoff = self._earliest_created_at(session, unless_active_since)
                if any(save_time >= cutoff for save_time in last_save_times):
                    return 0
            for member in family:
                self._recent_states.take(member)
                deletion.delete_app(session, member)
            return row_count

        return self._run_in_session(app, delete_family)


def _state_with_tags(document: dict[str, Any]) -> State[Any]:
    return State(own_copy(document))


def _state_without_tags(document: dict[str, Any]) -> State[Any]:
    try:
        return State({key: as_plain(value) for key, value in own_copy(document).items()})
    except (LookupError, AttributeError) as error:
        raise ValueError(f"a stored value does not match its type tag ({error!r})") from error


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
