"""Lists and deletes the apps in the database of an erasure."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection
from datetime import timezone
from typing import TYPE_CHECKING, NamedTuple

from dateutil.parser import isoparse

from burr_core.persistence import SQLitePersister
from burr_otel.history.times import local_time, to_nanoseconds
from burr_otel.reading.spans import AppKey

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


# Other writers wait during a vacuum, and an agent's save fails after 5 s. This size takes 1 to 2 s.
MAX_BYTES_TO_VACUUM_UNASKED = 128 * 1024**2


class StoredApp(NamedTuple):
    """What the database knows about one app."""

    last_sequence_id: int
    last_saved: int
    """The time of the newest checkpoint, in nanoseconds since 1970."""
    spawned_by: AppKey | None
    forked_from: AppKey | None


class Database:
    """The checkpoints in a store. Without a store, it is empty and each method does nothing."""

    def __init__(self, store: Store | None) -> None:
        self._store = store

    @property
    def paths(self) -> set[str]:
        """The real paths of the files that a SQLite database may have."""
        if not isinstance(self._store, SQLitePersister):
            return set()
        path = os.path.realpath(self._store.location)
        return {path + suffix for suffix in ("", "-wal", "-shm", "-journal")}

    def list_apps(self, with_forks: bool) -> dict[AppKey, StoredApp]:
        """Return the stored apps. `with_forks` says whether to find each fork's parent too."""
        if self._store is None:
            return {}
        parents = self._store.list_forks() if with_forks else {}
        apps = {}
        for summary in self._store.list_apps():
            app = summary.partition_key or "", summary.app_id
            saved_at = isoparse(summary.created_at)
            saved_at = saved_at.replace(tzinfo=saved_at.tzinfo or timezone.utc)
            apps[app] = StoredApp(
                summary.sequence_id, to_nanoseconds(saved_at), summary.spawned_by, parents.get(app)
            )
        return apps

    def check_writable(self) -> None:
        """Raise an error if this account may not delete checkpoints."""
        # Only the database knows its permissions and its locks, so it is asked to delete nothing.
        self.delete([("", uuid.uuid4().hex)], idle_since=None)

    def delete(self, apps: Collection[AppKey], idle_since: int | None) -> None:
        """Delete the apps, but none that has saved a step at or after `idle_since`."""
        if self._store is not None:
            cutoff = None if idle_since is None else local_time(idle_since)
            self._store.delete_many(sorted(apps), cutoff)

    def why_not_to_vacuum(self) -> str | None:
        """Return the message for a SQLite file that is too large to rewrite while agents use it."""
        if not isinstance(self._store, SQLitePersister):
            return None
        size = os.path.getsize(self._store.db_path)
        if size <= MAX_BYTES_TO_VACUUM_UNASKED:
            return None
        return (
            f"{self._store.db_path} may have stale copies of deleted rows in its unused space. It "
            f"was not vacuumed, because rewriting {size >> 20:,} MiB could make agents' saves time "
            "out. When no agent is saving, run this again with --vacuum."
        )

    def remove_deleted_bytes(self) -> list[str]:
        """Remove what a SQLite file still has of deleted rows, and return any reason why not."""
        if not isinstance(self._store, SQLitePersister) or self._store.vacuum():
            return []
        return [
            f"Another program is reading {self._store.db_path}, so the file still has the bytes "
            "of the deleted rows. Run this again when it has finished."
        ]
