"""What a checkpoint records beside the state: lineage, annotations, and a retry that is due.

It lives under one reserved key, in the saved copy only, so that any persister stores it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any, NamedTuple

from burr_core.errors import CorruptCheckpointError
from burr_core.types import Attempt, Cause, Lineage, ParentPointer

STAMP_KEY = "__CHECKPOINT"
_VERSION = 1


class Stamp(NamedTuple):
    """What one checkpoint records about its app's family and its step."""

    lineage: Lineage
    annotations: Mapping[str, str]
    first_attempt: int
    """The sequence id of the first try at this step. Lower than the row's own on a retry."""
    next_attempt: Attempt | None = None
    """The retry or the fallback that is due after this step."""

    def stored(self, app_id: str, sequence_id: int) -> dict[str, Any]:
        """The entry to add to the saved state. Empty when there is nothing to record."""
        root, parent, spawned_by, spawn_root = self.lineage
        facts = {
            "root": None if root == app_id else root,
            "parent": parent and list(astuple(parent)),
            "spawned_by": spawned_by and list(astuple(spawned_by)),
            "spawn_root": spawn_root,
            "first_attempt": None if self.first_attempt == sequence_id else self.first_attempt,
            "next_attempt": self.next_attempt and _stored_attempt(self.next_attempt),
            "annotations": dict(self.annotations) or None,
        }
        facts = {name: value for name, value in facts.items() if value is not None}
        if not facts:
            return {}
        return {STAMP_KEY: {"v": _VERSION, "app_id": app_id, "sequence_id": sequence_id, **facts}}

    @classmethod
    def read(cls, state: Mapping[str, Any], app_id: str, sequence_id: int) -> Stamp:
        """The stamp of this row. One that another runtime carried forward gives only lineage."""
        stored = state.get(STAMP_KEY)
        if stored is None:
            return cls(Lineage(app_id), {}, sequence_id)
        try:
            if stored["v"] != _VERSION:
                raise ValueError(f"format {stored['v']} needs a newer burr-otel")
            lineage = Lineage(
                stored.get("root", stored["app_id"]), spawn_root=stored.get("spawn_root")
            )
            if stored["app_id"] != app_id:
                return cls(lineage, {}, sequence_id)
            pointers: dict[str, Any] = {
                name: ParentPointer(*stored[name])
                for name in ("parent", "spawned_by")
                if name in stored
            }
            own = stored if stored["sequence_id"] == sequence_id else {}
            annotations = dict(own.get("annotations", {}))
            first_attempt = own.get("first_attempt", sequence_id)
            due = _read_attempt(**own["next_attempt"]) if "next_attempt" in own else None
            return cls(lineage._replace(**pointers), annotations, first_attempt, due)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"its {STAMP_KEY} entry is unreadable ({error!r})"
            raise CorruptCheckpointError.at(app_id, sequence_id, cause) from error


def _stored_attempt(attempt: Attempt) -> dict[str, Any]:
    cause = attempt.cause and attempt.cause._asdict()
    return {"action": attempt.action, "number": attempt.number, "cause": cause}


def _read_attempt(action: str, number: int, cause: Mapping[str, str] | None) -> Attempt:
    return Attempt(str(action), int(number), None if cause is None else Cause(**cause))
