"""`CheckpointMetadata`, the metadata that a checkpoint holds besides the user's state.

The metadata is stored inside the state, under the reserved key `CHECKPOINT_METADATA_KEY`, so that
any persister saves it without knowing about it. Only the saved copy of the state has that key: it
is removed when an application is built from the checkpoint.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any, NamedTuple

from burr_core.errors import CorruptCheckpointError
from burr_core.types import Attempt, Cause, Lineage, ParentPointer

CHECKPOINT_METADATA_KEY = "__CHECKPOINT"
_FORMAT_VERSION = 1


class CheckpointMetadata(NamedTuple):
    """The metadata of one checkpoint."""

    lineage: Lineage
    """The applications that this one was forked from or spawned by."""
    annotations: Mapping[str, str]
    """The values that hooks attached to the step, such as the ids of its span."""
    first_attempt: int
    """The sequence id of the first attempt at this step. For a retry it is below the step's own."""
    next_attempt: Attempt | None = None
    """The retry or the fallback that is pending after this step."""

    def as_state_entry(self, app_id: str, sequence_id: int) -> dict[str, Any]:
        """Return the entry to add to the saved state of this app and step.

        Fields that have their default value are left out. If all do, the dict is empty.
        """
        root, parent, spawned_by, spawn_root = self.lineage
        fields: dict[str, Any] = {}
        if root != app_id:
            fields["root"] = root
        if parent is not None:
            fields["parent"] = list(astuple(parent))
        if spawned_by is not None:
            fields["spawned_by"] = list(astuple(spawned_by))
        if spawn_root is not None:
            fields["spawn_root"] = spawn_root
        if self.first_attempt != sequence_id:
            fields["first_attempt"] = self.first_attempt
        if self.next_attempt is not None:
            fields["next_attempt"] = _encode_attempt(self.next_attempt)
        if self.annotations:
            fields["annotations"] = dict(self.annotations)
        if not fields:
            return {}
        entry = {"v": _FORMAT_VERSION, "app_id": app_id, "sequence_id": sequence_id, **fields}
        return {CHECKPOINT_METADATA_KEY: entry}

    @classmethod
    def read(cls, state: Mapping[str, Any], app_id: str, sequence_id: int) -> CheckpointMetadata:
        """Read the metadata from the saved `state` of this app and step.

        Apache Burr treats the entry as an ordinary key, and copies it unchanged into later steps
        and into forks. So the entry names the app and the step that it was written for. If it is
        from another step, only its lineage is used. If it is from another app, only the lineage's
        `root` and `spawn_root` are used.

        Raises:
            CorruptCheckpointError: The entry is malformed, or its format is unknown.
        """
        entry = state.get(CHECKPOINT_METADATA_KEY)
        if entry is None:
            return cls(Lineage(app_id), {}, sequence_id)
        try:
            if entry["v"] != _FORMAT_VERSION:
                raise ValueError(f"format {entry['v']} needs a newer burr-otel")
            root = entry.get("root", entry["app_id"])
            lineage = Lineage(root, spawn_root=entry.get("spawn_root"))
            if entry["app_id"] != app_id:
                return cls(lineage, {}, sequence_id)

            if "parent" in entry:
                lineage = lineage._replace(parent=ParentPointer(*entry["parent"]))
            if "spawned_by" in entry:
                lineage = lineage._replace(spawned_by=ParentPointer(*entry["spawned_by"]))
            if entry["sequence_id"] != sequence_id:
                return cls(lineage, {}, sequence_id)

            annotations = dict(entry.get("annotations", {}))
            first_attempt = entry.get("first_attempt", sequence_id)
            next_attempt = None
            if "next_attempt" in entry:
                next_attempt = _decode_attempt(**entry["next_attempt"])
            return cls(lineage, annotations, first_attempt, next_attempt)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"its {CHECKPOINT_METADATA_KEY} entry is unreadable ({error!r})"
            raise CorruptCheckpointError.at(app_id, sequence_id, cause) from error


def _encode_attempt(attempt: Attempt) -> dict[str, Any]:
    cause = None if attempt.cause is None else attempt.cause._asdict()
    return {"action": attempt.action, "number": attempt.number, "cause": cause}


def _decode_attempt(action: str, number: int, cause: Mapping[str, str] | None) -> Attempt:
    if cause is None:
        return Attempt(str(action), int(number))
    return Attempt(str(action), int(number), Cause(**cause))
