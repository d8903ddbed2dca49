"""Listing, walking and expiring apps: the same for every built-in store."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, NoReturn

from burr_core.errors import CheckpointConflictError
from burr_core.persistence.base import BaseStatePersister, PersistedStateData, as_key

App = tuple[str, str]
"""A partition key and an app id."""


class AppSummary(NamedTuple):
    """An app and its newest step. `position` is that step's action, and `created_at` is in UTC."""

    partition_key: str
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str
    spawned_by: App | None = None
    """For a sub-application: its parent's partition key and app id."""


class Catalog(BaseStatePersister):
    """A store that knows all its apps."""

    @abc.abstractmethod
    def _summaries(self, partition_key: str | None) -> list[AppSummary]:
        """Of that partition, or with None of all."""

    @abc.abstractmethod
    def _sequence_ids(self, app: App) -> list[int]:
        """In order."""

    @abc.abstractmethod
    def _delete(self, app: App, unless_active_since: str | None = None) -> int:
        """With its sub-applications, all or nothing."""

    def _refuse_after_deletion(self, app: App, sequence_id: int) -> NoReturn:
        """Refuse the save of a deleted app, and remove what its step's children saved meanwhile."""
        if not self._sequence_ids(app):
            self._delete_all([app])
        raise CheckpointConflictError.after_deletion(app[1], sequence_id)

    def list_apps(self, *partition_keys: str | None) -> list[AppSummary]:
        """The apps of these partitions, or else of all, the last one written first."""
        wanted: list[str | None] = [*dict.fromkeys(map(as_key, partition_keys))] or [None]
        found = [summary for key in wanted for summary in self._summaries(key)]
        return sorted(found, key=lambda summary: summary.created_at, reverse=True)

    def walk(self, partition_key: str | None, app_id: str) -> Iterator[PersistedStateData]:
        """The app's checkpoints, oldest first. Each is loaded as it is reached."""
        for sequence_id in self._sequence_ids((as_key(partition_key), as_key(app_id))):
            if (row := self.load(partition_key, app_id, sequence_id)) is not None:
                yield row

    def delete(self, partition_key: str | None, app_id: str) -> int:
        """Remove the app and its sub-applications, and return how many steps went."""
        return self._delete_all([(as_key(partition_key), as_key(app_id))])

    def delete_partition(self, partition_key: str | None) -> int:
        """Remove each of its apps, as `delete` does, and return how many steps went."""
        return self._delete_all([summary[:2] for summary in self.list_apps(partition_key)])

    def delete_idle(self, since: datetime | timedelta) -> int:
        """Remove the apps with no step since then, or for that long. Returns the steps removed.

        An app and its sub-applications stay or go together.

        Raises:
            ValueError: The time has no zone, or the duration is negative.
        """
        limit, apps = _as_stored(since), self.list_apps()
        known = {summary[:2] for summary in apps}
        idle = [one for one in apps if one.created_at < limit and one.spawned_by not in known]
        return self._delete_all([summary[:2] for summary in idle], limit)

    def _delete_all(self, apps: list[App], unless_active_since: str | None = None) -> int:
        return sum(self._delete(app, unless_active_since) for app in apps)


def _as_stored(since: datetime | timedelta) -> str:
    if isinstance(since, timedelta) and since >= timedelta(0):
        since = datetime.now(timezone.utc) - since
    if not isinstance(since, datetime) or since.utcoffset() is None:
        raise ValueError(
            f"since must be a datetime with a time zone, or a positive timedelta, not {since!r}."
        )
    return since.astimezone(timezone.utc).replace(tzinfo=None).isoformat(" ")
