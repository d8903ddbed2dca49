"""Defines the store that a fork saves to, which lets only its own checkpoints through the guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from burr_core import State
from burr_core.lifecycle import CheckpointMetadata
from burr_otel.replay.guard import unguarded

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


class ForkStore:
    """A persister that wraps the app's store for one fork.

    An action can reach this store through its context, and may save any app in it. Only the fork
    and the new apps that it spawns, such as a map's children, are the fork's own. Saving any other
    app is a side effect, so it is left to the guard.

    Args:
        store: The store that has the original app.
        fork_id: The app id of the fork.
        before_save: Is called before each save, and prevents it by raising an exception.
    """

    def __init__(self, store: Store, fork_id: str, before_save: Callable[[], None]) -> None:
        self._store = store
        self._fork_id = fork_id
        self._before_save = before_save
        self._own_apps: set[tuple[str, str]] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_store"), name)

    def is_initialized(self) -> bool:
        """Return whether the store has its table."""
        with unguarded():
            return self._store.is_initialized()

    def load(self, *arguments: Any, **keywords: Any) -> Any:
        """Load a checkpoint of any app."""
        with unguarded():
            return self._store.load(*arguments, **keywords)

    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: Any,
        **keywords: Any,
    ) -> None:
        """Save a checkpoint, with the arguments of any persister's `save`."""
        self._before_save()
        app = partition_key or "", app_id
        arguments = partition_key, app_id, sequence_id, position, state, status
        if app not in self._own_apps and not self._is_new_own_app(*app, sequence_id, state):
            self._store.save(*arguments, **keywords)
            return
        self._own_apps.add(app)
        with unguarded():
            self._store.save(*arguments, **keywords)

    def _is_new_own_app(
        self, partition_key: str, app_id: str, sequence_id: int, state: State[Any]
    ) -> bool:
        if app_id == self._fork_id:
            return True
        if CheckpointMetadata.read(state, app_id, sequence_id).lineage.spawned_by is None:
            return False
        with unguarded():
            return self._store.peek(partition_key, app_id) is None
