"""The methods for listing and deleting apps, which all the built-in persisters share."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, NoReturn

from burr_core.errors import CheckpointConflictError
from burr_core.persistence.base import BaseStatePersister, PersistedStateData, id_as_text

AppKey = tuple[str, str]
"""The partition key and the app id, which together identify an app in a store."""

# A user may keep an `AppSummary` in a state, and a stored named tuple records a checksum of the
# text of each annotation. So `AppSummary.spawned_by` must be annotated with exactly this name.
App = AppKey


class AppSummary(NamedTuple):
    """A description of a stored app and its newest step, without the state.

    Attributes:
        partition_key: The partition that the app belongs to.
        app_id: The id of the app.
        sequence_id: The number of the newest step.
        position: The name of the action that the newest step ran.
        status: The status of the newest step, either "completed" or "failed".
        created_at: The time when the newest step was saved, in UTC.
        spawned_by: The parent's partition key and app id, if the app is a sub-application.
    """

    partition_key: str
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str
    spawned_by: App | None = None


class CatalogPersister(BaseStatePersister):
    """A persister that can list and delete its apps.

    A subclass implements the three abstract methods, and the public methods are built on those.
    """

    @abc.abstractmethod
    def _list_summaries(self, partition_key: str | None) -> list[AppSummary]:
        """Return a summary of each app in a partition. Here None means all partitions."""

    @abc.abstractmethod
    def _list_sequence_ids(self, app: AppKey) -> list[int]:
        """Return the sequence ids of an app's checkpoints in ascending order."""

    @abc.abstractmethod
    def _delete_app(self, app: AppKey, unless_active_since: str | None = None) -> int:
        """Delete an app and its sub-applications atomically, and count the checkpoints deleted.

        Nothing is deleted if any of those apps has a checkpoint whose `created_at` is
        `unless_active_since` or later.
        """

    def _refuse_after_deletion(self, app: AppKey, sequence_id: int) -> NoReturn:
        """Raise the error for a save whose previous checkpoint was deleted while the step ran.

        The step may have run sub-applications, which saved their own checkpoints after the
        deletion. This method deletes those too, unless the app has been written anew.
        """
        if not self._list_sequence_ids(app):
            self._delete_apps([app])
        raise CheckpointConflictError.after_deletion(app[1], sequence_id)

    def list_apps(self, *partition_keys: str | None) -> list[AppSummary]:
        """Return a summary of each app, with the most recently saved first.

        Args:
            *partition_keys: The partitions to list. With no argument, all partitions are listed.
                A key of None names the same partition as "".
        """
        if partition_keys:
            distinct_keys = dict.fromkeys(map(id_as_text, partition_keys))
            summaries = [summary for key in distinct_keys for summary in self._list_summaries(key)]
        else:
            summaries = self._list_summaries(None)
        return sorted(summaries, key=lambda summary: summary.created_at, reverse=True)

    def walk(self, partition_key: str | None, app_id: str) -> Iterator[PersistedStateData]:
        """Yield an app's checkpoints from oldest to newest, loading one at a time.

        Args:
            partition_key: The partition that the app belongs to.
            app_id: The app to read. An unknown app has no checkpoints.

        Raises:
            CorruptCheckpointError: A checkpoint cannot be turned back into a state.
        """
        app = id_as_text(partition_key), id_as_text(app_id)
        for sequence_id in self._list_sequence_ids(app):
            checkpoint = self.load(partition_key, app_id, sequence_id)
            if checkpoint is not None:
                yield checkpoint

    def delete(self, partition_key: str | None, app_id: str) -> int:
        """Delete an app and its sub-applications. Its forks are kept.

        Args:
            partition_key: The partition that the app belongs to.
            app_id: The app to delete. An unknown app is not an error.

        Returns:
            The number of checkpoints deleted.
        """
        return self._delete_apps([(id_as_text(partition_key), id_as_text(app_id))])

    def delete_many(
        self, apps: Iterable[AppKey], idle_since: datetime | timedelta | None = None
    ) -> int:
        """Delete several apps, each with its sub-applications.

        Args:
            apps: The partition key and the id of each app. An unknown app is not an error.
            idle_since: If this is given, an app is kept if it or one of its sub-applications has
                a later step, as in `delete_idle`.

        Returns:
            The number of checkpoints deleted.
        """
        cutoff = None if idle_since is None else _as_created_at(idle_since)
        keys = [(id_as_text(partition_key), id_as_text(app_id)) for partition_key, app_id in apps]
        return self._delete_apps(keys, cutoff)

    def delete_partition(self, partition_key: str | None) -> int:
        """Delete each app in a partition with its sub-applications.

        Args:
            partition_key: The partition to empty. None names the same partition as "".

        Returns:
            The number of checkpoints deleted.
        """
        return self._delete_apps([_app_key(summary) for summary in self.list_apps(partition_key)])

    def delete_idle(self, since: datetime | timedelta) -> int:
        """Delete the apps that have not saved a step recently.

        An app and its sub-applications are kept or deleted together, so a recent step in any of
        them keeps them all.

        Args:
            since: An app is deleted if its newest step is older than this. Pass a time with a
                time zone, or a duration to count back from now.

        Returns:
            The number of checkpoints deleted.

        Raises:
            ValueError: The time has no time zone, or the duration is negative.
        """
        cutoff = _as_created_at(since)
        summaries = self.list_apps()
        stored_apps = {_app_key(summary) for summary in summaries}
        # A sub-application whose parent is stored is left out, because it is deleted with it.
        idle_apps = [
            _app_key(summary)
            for summary in summaries
            if summary.created_at < cutoff and summary.spawned_by not in stored_apps
        ]
        return self._delete_apps(idle_apps, cutoff)

    def _delete_apps(self, apps: list[AppKey], unless_active_since: str | None = None) -> int:
        return sum(self._delete_app(app, unless_active_since) for app in apps)


def _app_key(summary: AppSummary) -> AppKey:
    return summary.partition_key, summary.app_id


def _as_created_at(since: datetime | timedelta) -> str:
    """Convert a time, or a duration before now, to text that can be compared with `created_at`."""
    if isinstance(since, timedelta) and since >= timedelta(0):
        since = datetime.now(timezone.utc) - since
    if not isinstance(since, datetime) or since.utcoffset() is None:
        raise ValueError(
            f"since must be a datetime with a time zone, or a positive timedelta, not {since!r}."
        )
    return since.astimezone(timezone.utc).replace(tzinfo=None).isoformat(" ")
