"""The cache of the compact states that a SQL persister has read or written last.

With an app's earlier state at hand, a load reads only the rows since then, and a save reads none.
The database still decides what is current: both check that the cached state's rows are still there.
"""

from __future__ import annotations

from typing import NamedTuple

from burr_core.persistence.catalog import AppKey
from burr_core.persistence.compact import RowWriter
from burr_core.persistence.rows import RowHeader

# A process may load many apps and save none of them, so those apps have a lower limit.
_MAX_APPS = 128
_MAX_APPS_ONLY_LOADED = 16


class RecentState(NamedTuple):
    """The state of one app at one row."""

    last_row: RowHeader
    writer: RowWriter
    """The writer of the row after `last_row`. It holds the state, as `stored`."""
    has_saved: bool = True
    """False if this persister has only loaded the app."""


class RecentStates:
    """A cache with one state for each of the apps that were used last. Threads can share it."""

    def __init__(self) -> None:
        self._states: dict[AppKey, RecentState] = {}  # The most recently used comes last.

    def take(self, app: AppKey) -> RecentState | None:
        """Remove an app's state and return it, so that the caller alone can edit it."""
        return self._states.pop(app, None)

    def put(self, app: AppKey, recent: RecentState) -> None:
        """Keep an app's state, and evict the least recently used states beyond the limits."""
        self._states.pop(app, None)  # Adding the app again then moves it to the end.
        self._states[app] = recent
        if len(self._states) <= (_MAX_APPS if recent.has_saved else _MAX_APPS_ONLY_LOADED):
            return
        states = self._states.copy()  # Another thread may change the cache during the loops.
        only_loaded = [key for key, state in states.items() if not state.has_saved]
        for evicted in (*only_loaded[:-_MAX_APPS_ONLY_LOADED], *list(states)[:-_MAX_APPS]):
            self._states.pop(evicted, None)

    def clear(self) -> None:
        """Free all the states."""
        self._states.clear()
