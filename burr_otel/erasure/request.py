"""Checks what the user asked to erase, and finds the apps that the request names."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import NamedTuple

from burr_otel.erasure.full_ids import FullIds
from burr_otel.history.times import Moment, to_nanoseconds
from burr_otel.reading.errors import TraceError
from burr_otel.reading.spans import AppKey


class Request(NamedTuple):
    """A request to erase a partition, an app, or the apps that are idle."""

    partition_key: str | None
    app_id: str | None
    idle_since: int | None
    """The time in nanoseconds since 1970. It stays the same however long the erasure takes."""

    @classmethod
    def checked(cls, partition_key: object, app_id: object, idle_since: Moment | None) -> Request:
        """Return the request for the arguments of `erase`, or raise a ValueError."""
        has_names = partition_key is not None or app_id is not None
        if has_names == (idle_since is not None):
            raise ValueError("Pass either partition_key, app_id or idle_since.")
        if idle_since is not None:
            cutoff = to_nanoseconds(idle_since)
            if cutoff > time.time_ns():
                raise ValueError(f"{idle_since} is in the future, so every app would be erased.")
            return cls(None, None, cutoff)
        if app_id is None:
            if not str(partition_key).strip():
                raise ValueError(
                    "The partition key is empty. Erase the apps that have none by their ids."
                )
            return cls(str(partition_key), None, None)
        if not str(app_id).strip():
            raise ValueError("The app id is empty.")
        return cls(None if partition_key is None else str(partition_key), str(app_id), None)

    def named_apps(self, known_apps: Collection[AppKey], full_ids: FullIds) -> set[AppKey]:
        """Return those of `known_apps` that have the partition key and the app id of the request.

        Raises:
            TraceError: The app id is in several partitions, or a name matches only without the
                spaces around it.
        """
        apps = set(known_apps)
        for position, name in enumerate((self.partition_key, self.app_id)):
            if name is None:
                continue
            full_name = full_ids.of(name)
            matches = {app for app in apps if app[position] == full_name}
            if not matches and any(app[position] == name.strip() for app in apps):
                raise TraceError(f"There is no {name!r}. Did you mean {name.strip()!r}?")
            apps = matches
        if self.app_id is not None and len(apps) > 1:
            keys = ", ".join(repr(partition_key) for partition_key, _ in sorted(apps))
            raise TraceError(
                f"App {self.app_id!r} is in the partitions {keys}. Choose with --partition."
            )
        return apps
