"""Small records that say where an application came from, and why a step runs.

The engine, the hooks and the persisters all share them. `BaseCopyable` is here too, because Apache
Burr keeps it in the same module as `ParentPointer`.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

__all__ = ["Attempt", "BaseCopyable", "Cause", "Lineage", "Origin", "ParentPointer"]

_Self = TypeVar("_Self")


@dataclass
class ParentPointer:
    """A reference to one step of one application, such as the step that a fork started from.

    Attributes:
        app_id: The application's id.
        partition_key: The key that the application is stored under, such as a user's id.
        sequence_id: The number of the step within that application.
    """

    app_id: str
    partition_key: str | None
    sequence_id: int | None


class Lineage(NamedTuple):
    """The applications that an application was forked from or spawned by.

    A fork is a new app that starts from another app's checkpoint. A spawned app is one that an
    action of another app runs, as a map does. The lineage is stored with every checkpoint, whether
    or not the app is traced.
    """

    root: str
    """The id of the first app in the chain of forks. An app that is not a fork is its own root."""
    parent: ParentPointer | None = None
    """The step that this app was forked from."""
    spawned_by: ParentPointer | None = None
    """The step that spawned this app."""
    spawn_root: str | None = None
    """The `root` of the outermost spawning app. Only a spawned app and its forks have one."""

    def as_child(self, spawned_by: ParentPointer, spawner: Lineage) -> Lineage:
        """Return a copy of this lineage that records which step spawned the app.

        Args:
            spawned_by: The step that spawned the app.
            spawner: The lineage of the app that ran that step.
        """
        spawn_root = self.spawn_root or spawner.spawn_root or spawner.root
        return self._replace(spawned_by=spawned_by, spawn_root=spawn_root)


class Origin(NamedTuple):
    """The checkpoint that an application was built from."""

    kind: Literal["resume", "retry", "fork"]
    """How the checkpoint is used. `resume` continues the same app, `retry` runs the checkpoint's
    failed action again, and `fork` starts a new app."""
    pointer: ParentPointer
    """The app and the step that saved the checkpoint."""
    annotations: Mapping[str, str]
    """The notes that hooks stored with the checkpoint, such as the ids of the step's span."""
    state: Mapping[str, Any]
    """The state as it was loaded, before the builder overrode any of its values."""


class Cause(NamedTuple):
    """The failure that led to a fallback, which is the target of an `on_error` transition."""

    action: str
    """The name of the action that failed."""
    condition: str
    """The name of the `on_error` condition that caught the error."""
    type_name: str
    """The name of the error's class."""
    message: str
    """The error as text."""


class Attempt(NamedTuple):
    """One attempt to run an action that has a `Retry`, or that runs as a fallback."""

    action: str
    """The name of the action."""
    number: int = 1
    """1 for the first attempt, 2 for the first retry, and so on."""
    cause: Cause | None = None
    """The failure that led here, if the action runs as a fallback."""
    waited: float = 0.0
    """The seconds that the app waited before this attempt."""


class BaseCopyable(abc.ABC):
    """An object, such as a persister, that can copy itself for another thread or process."""

    @abc.abstractmethod
    def copy(self: _Self) -> _Self:
        """Return an equivalent object that has its own connections."""
