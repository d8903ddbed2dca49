"""Small records that say where an application came from, and why a step runs."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

__all__ = ["Attempt", "BaseCopyable", "Cause", "Lineage", "Origin", "ParentPointer"]

_Self = TypeVar("_Self")


@dataclass
class ParentPointer:
    """One step of one application."""

    app_id: str
    partition_key: str | None
    sequence_id: int | None


class Lineage(NamedTuple):
    """An application's family. It is stored with every checkpoint, traced or not."""

    root: str
    """The first ancestor by forks; the app itself if it is not a fork."""
    parent: ParentPointer | None = None
    spawned_by: ParentPointer | None = None
    spawn_root: str | None = None
    """For a sub-application and its forks: the root of the outermost spawning app."""

    def as_child(self, spawned_by: ParentPointer, spawner: Lineage) -> Lineage:
        """This lineage, for an app spawned by that step of an app with the lineage `spawner`."""
        spawn_root = self.spawn_root or spawner.spawn_root or spawner.root
        return self._replace(spawned_by=spawned_by, spawn_root=spawn_root)


class Origin(NamedTuple):
    """The checkpoint that an application was built from."""

    kind: Literal["resume", "retry", "fork"]
    pointer: ParentPointer
    annotations: Mapping[str, str]
    state: Mapping[str, Any]
    """As loaded, before overrides."""


class Cause(NamedTuple):
    """The failure that led to a fallback."""

    action: str
    condition: str
    """The name of the `on_error` that caught it."""
    type_name: str
    message: str


class Attempt(NamedTuple):
    """One try at an action that has a `Retry`, or that runs as a fallback."""

    action: str
    number: int = 1
    cause: Cause | None = None
    waited: float = 0.0
    """The seconds of back-off before it."""


class BaseCopyable(abc.ABC):
    """An object that can make a twin of itself, for another thread or process."""

    @abc.abstractmethod
    def copy(self: _Self) -> _Self:
        """An equivalent object with connections of its own."""
