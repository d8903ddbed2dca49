"""Stores for tests and experiments."""

from __future__ import annotations

from typing import Any

from burr_core.errors import CheckpointConflictError
from burr_core.lifecycle.stamp import Stamp
from burr_core.persistence.base import PersistedStateData, Status, as_key, check_keep_last, utc_now
from burr_core.persistence.catalog import App, AppSummary, Catalog
from burr_core.persistence.fork_safety import ForkSafe
from burr_core.persistence.threaded import ThreadedPersister
from burr_core.state import State
from burr_core.state.copying import own_copy
from burr_core.types import ParentPointer


class DevNullPersister(Catalog):
    """Stores nothing."""

    def is_initialized(self) -> bool:
        return True

    def load(self, *args: Any, **kwargs: Any) -> None:
        return None

    def list_app_ids(self, *args: Any, **kwargs: Any) -> list[str]:
        return []

    def save(self, *args: Any, **kwargs: Any) -> None:
        return None

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        return 0

    def _summaries(self, partition_key: str | None) -> list[AppSummary]:
        return []

    def _sequence_ids(self, app: App) -> list[int]:
        return []

    def _delete(self, app: App, unless_active_since: str | None = None) -> int:
        return 0

    def copy(self) -> DevNullPersister:
        return self

    def cleanup(self) -> None:
        """There is no connection to close."""


class InMemoryPersister(Catalog, ForkSafe):
    """Keeps rows in this process. It serializes them, so it accepts what a database would."""

    def __init__(self) -> None:
        self._apps: dict[App, dict[int, dict[str, Any]]] = {}  # the last one written is last
        self._parents: dict[App, App] = {}
        self._guard_against_forks()

    def is_initialized(self) -> bool:
        return True

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        with self._lock:
            if app_id is None:
                app_id, sequence_id = next(iter(self.list_app_ids(partition_key)), ""), None
            rows = self._apps.get((as_key(partition_key), as_key(app_id)), {})
            row: Any = rows.get(next(reversed(rows), 0) if sequence_id is None else sequence_id)
        return row and row | {"state": State.deserialize(own_copy(row["state"]))}  # type: ignore[no-any-return]

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        with self._lock:
            return [app for key, app in reversed(self._apps) if key == as_key(partition_key)]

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
        row = {
            "partition_key": app[0],
            "app_id": app[1],
            "sequence_id": sequence_id,
            "position": position,
            "state": state.serialize(),
            "created_at": utc_now(),
            "status": status,
        }
        spawner = Stamp.read(state, app[1], sequence_id).lineage.spawned_by
        with self._lock:
            rows = self._apps.get(app, {})
            if rows and (newest := next(reversed(rows))) >= sequence_id:
                raise CheckpointConflictError.at(app_id, sequence_id, newest)
            if follows is not None:
                earlier = self._apps.get((as_key(follows.partition_key), follows.app_id), {})
                if next(reversed(earlier), -1) < (follows.sequence_id or 0):
                    self._refuse_after_deletion(app, sequence_id)
            rows[sequence_id] = row
            self._apps[app] = self._apps.pop(app, rows)
            if spawner is not None:
                self._parents[app] = as_key(spawner.partition_key), spawner.app_id

    def prune(self, partition_key: str | None, app_id: str, keep_last: int) -> int:
        """Remove all but the app's last steps, and return how many went."""
        check_keep_last(keep_last)
        with self._lock:
            rows = self._apps.get((as_key(partition_key), as_key(app_id)), {})
            return len([rows.pop(old) for old in list(rows)[:-keep_last]])

    def _summaries(self, partition_key: str | None) -> list[AppSummary]:
        with self._lock:
            newest = {
                app: next(reversed(rows.values())) for app, rows in reversed(self._apps.items())
            }
            return [
                AppSummary._make([*map(row.get, AppSummary._fields[:-1]), self._parents.get(app)])
                for app, row in newest.items()
                if partition_key in (None, app[0])
            ]

    def _sequence_ids(self, app: App) -> list[int]:
        with self._lock:
            return list(self._apps.get(app, ()))

    def _delete(self, app: App, unless_active_since: str | None = None) -> int:
        with self._lock:
            family = [app]
            for member in family:
                family += [
                    c for c, parent in self._parents.items() if parent == member and c != app
                ]
            rows = [row for member in family for row in self._apps.get(member, {}).values()]
            if unless_active_since and any(r["created_at"] >= unless_active_since for r in rows):
                return 0
            for member in family:
                self._apps.pop(member, None)
                self._parents.pop(member, None)
            return len(rows)

    def copy(self) -> InMemoryPersister:
        return self

    def cleanup(self) -> None:
        """There is no connection to close."""

    def __reduce__(self) -> Any:
        raise TypeError(
            "An InMemoryPersister cannot be shared with another process. Use a database."
        )


class AsyncDevNullPersister(ThreadedPersister):
    """`DevNullPersister` for `abuild()`."""

    def __init__(self) -> None:
        self.sync = DevNullPersister()


class AsyncInMemoryPersister(ThreadedPersister):
    """`InMemoryPersister` for `abuild()`."""

    def __init__(self) -> None:
        self.sync = InMemoryPersister()
