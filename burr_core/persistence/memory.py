"""Persisters that need no database, for tests and experiments."""

from __future__ import annotations

from typing import Any

from burr_core.errors import CheckpointConflictError
from burr_core.lifecycle.checkpoint_metadata import CheckpointMetadata
from burr_core.persistence.async_wrapper import ThreadedPersister
from burr_core.persistence.base import (
    PersistedStateData,
    Status,
    check_keep_last,
    id_as_text,
    utc_now,
)
from burr_core.persistence.catalog import AppKey, AppSummary, CatalogPersister
from burr_core.persistence.fork_safety import ForkSafe
from burr_core.state import State
from burr_core.state.copies import own_copy
from burr_core.types import ParentPointer


class DevNullPersister(CatalogPersister):
    """A persister that discards every checkpoint, and so never has one to load."""

    def is_initialized(self) -> bool:
        return True

    def load(self, *args: Any, **kwargs: Any) -> None:
        return None

    def list_app_ids(self, *args: Any, **kwargs: Any) -> list[str]:
        return []

    def save(self, *args: Any, **kwargs: Any) -> None:
        return None

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Return 0, because there are no checkpoints to delete."""
        return 0

    def _list_summaries(self, partition_key: str | None) -> list[AppSummary]:
        return []

    def _list_sequence_ids(self, app: AppKey) -> list[int]:
        return []

    def _delete_app(self, app: AppKey, unless_active_since: str | None = None) -> int:
        return 0

    def copy(self) -> DevNullPersister:
        """Return this same persister, which holds nothing to copy."""
        return self

    def cleanup(self) -> None:
        """Do nothing, because there is no connection to close."""


class InMemoryPersister(CatalogPersister, ForkSafe):
    """A persister that keeps checkpoints in this process's memory.

    It serializes each state, so it accepts the same values as a database would. Threads can share
    it, but it cannot be pickled for another process.
    """

    def __init__(self) -> None:
        # Each app's rows are keyed by sequence id. In both dicts, the latest save comes last.
        self._rows_by_app: dict[AppKey, dict[int, dict[str, Any]]] = {}
        self._parent_by_child: dict[AppKey, AppKey] = {}
        self._create_fork_safe_lock()

    def is_initialized(self) -> bool:
        return True

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """Load one checkpoint. `BaseStateLoader.load` describes the arguments."""
        with self._lock:
            if app_id is None:
                app_id = next(iter(self.list_app_ids(partition_key)), "")
                sequence_id = None
            rows = self._rows_by_app.get((id_as_text(partition_key), id_as_text(app_id)), {})
            if sequence_id is None:
                sequence_id = next(reversed(rows), 0)
            row = rows.get(sequence_id)
        if row is None:
            return None
        # Deserializing a copy keeps the caller's edits from reaching the stored row.
        return row | {"state": State.deserialize(own_copy(row["state"]))}  # type: ignore[return-value]

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Return the ids of the apps in a partition, with the most recently saved first."""
        partition = id_as_text(partition_key)
        with self._lock:
            return [app_id for key, app_id in reversed(self._rows_by_app) if key == partition]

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
        """Store one checkpoint. `BaseStateSaver.save` describes the arguments.

        Raises:
            CheckpointConflictError: The app already has this step or a later one, or the app that
                `follows` points to has been deleted.
            SerdeError: A value in the state cannot be stored.
        """
        app = id_as_text(partition_key), id_as_text(app_id)
        row = {
            "partition_key": app[0],
            "app_id": app[1],
            "sequence_id": sequence_id,
            "position": position,
            "state": state.serialize(),
            "created_at": utc_now(),
            "status": status,
        }
        parent = CheckpointMetadata.read(state, app[1], sequence_id).lineage.spawned_by
        with self._lock:
            rows = self._rows_by_app.get(app, {})
            if rows:
                newest_id = next(reversed(rows))
                if newest_id >= sequence_id:
                    raise CheckpointConflictError.at(app_id, sequence_id, newest_id)
            if follows is not None:
                # Pruning keeps the later steps, so only a deletion leaves none from `follows` on.
                followed_app = id_as_text(follows.partition_key), follows.app_id
                newest_followed_id = next(reversed(self._rows_by_app.get(followed_app, {})), -1)
                if newest_followed_id < (follows.sequence_id or 0):
                    self._refuse_after_deletion(app, sequence_id)
            rows[sequence_id] = row
            # Removing the app and adding it again moves it to the end of the dict.
            self._rows_by_app[app] = self._rows_by_app.pop(app, rows)
            if parent is not None:
                self._parent_by_child[app] = id_as_text(parent.partition_key), parent.app_id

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
        """
        check_keep_last(keep_last)
        with self._lock:
            rows = self._rows_by_app.get((id_as_text(partition_key), id_as_text(app_id)), {})
            old_ids = list(rows)[:-keep_last]
            for sequence_id in old_ids:
                del rows[sequence_id]
            return len(old_ids)

    def _list_summaries(self, partition_key: str | None) -> list[AppSummary]:
        summaries = []
        with self._lock:
            for app, rows in reversed(self._rows_by_app.items()):
                if partition_key is not None and partition_key != app[0]:
                    continue
                newest_row = next(reversed(rows.values()))
                summary = AppSummary(
                    *app,
                    sequence_id=newest_row["sequence_id"],
                    position=newest_row["position"],
                    status=newest_row["status"],
                    created_at=newest_row["created_at"],
                    spawned_by=self._parent_by_child.get(app),
                )
                summaries.append(summary)
        return summaries

    def _list_sequence_ids(self, app: AppKey) -> list[int]:
        with self._lock:
            return list(self._rows_by_app.get(app, ()))

    def _delete_app(self, app: AppKey, unless_active_since: str | None = None) -> int:
        with self._lock:
            # The list grows as the loop runs, until it holds all the descendants. Leaving out
            # `app` itself ends the loop even if the links form a cycle.
            family = [app]
            for member in family:
                for child, parent in self._parent_by_child.items():
                    if parent == member and child != app:
                        family.append(child)
            rows = [row for member in family for row in self._rows_by_app.get(member, {}).values()]
            if unless_active_since and any(
                row["created_at"] >= unless_active_since for row in rows
            ):
                return 0
            for member in family:
                self._rows_by_app.pop(member, None)
                self._parent_by_child.pop(member, None)
            return len(rows)

    def copy(self) -> InMemoryPersister:
        """Return this same persister, because a copy must see the same checkpoints."""
        return self

    def cleanup(self) -> None:
        """Do nothing, because there is no connection to close."""

    def __reduce__(self) -> Any:
        raise TypeError(
            "An InMemoryPersister cannot be shared with another process. "
            "Use SQLitePersister with a file, or PostgreSQLPersister."
        )


class AsyncDevNullPersister(ThreadedPersister):
    """A `DevNullPersister` with async methods, for an app that is built with `abuild()`."""

    def __init__(self) -> None:
        self.sync = DevNullPersister()


class AsyncInMemoryPersister(ThreadedPersister):
    """An `InMemoryPersister` with async methods, for an app that is built with `abuild()`."""

    def __init__(self) -> None:
        self.sync = InMemoryPersister()
