"""Writes and reads the stamp that `burr_core` puts in a checkpoint, with Apache Burr's stores."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable
from typing import Any

from burr_core.lifecycle import STAMP_KEY, AppInfo, Stamp
from burr_core.state import PRIOR_STEP, SEQUENCE_ID
from burr_core.state.copying import own_copy
from burr_core.types import Lineage, Origin, ParentPointer
from burr_otel import faults
from burr_otel.recorder import links

STORED_AS_TEXT = "burr_otel.stored_as_text"
"""The annotation that lists the keys which will not come back as the step's span shows them."""

StampFor = Callable[[Any, int], dict[str, Any]]
OnError = Callable[[BaseException], None]


def stamp(
    app: AppInfo, sequence_id: int, annotations: dict[str, str], is_wrong: bool
) -> dict[str, Any]:
    """The entry to add to a saved state. `is_wrong`: that state is not the one the span shows."""
    notes = annotations | ({links.WRONG_STATE: "true"} if is_wrong else {})
    return Stamp(app.lineage, notes, sequence_id).stored(app.app_id, sequence_id)


def stamp_saves(hook_set: Any, stamp_for: StampFor, on_error: OnError) -> None:
    """Have this app's persisters, and a tracker that it can resume from, store the stamp."""
    for hooks in (hook_set.sync_hooks, hook_set.async_hooks):
        for index, hook in enumerate(hooks.get("post_run_step", ())):
            if any(kind.__name__.startswith("PersisterHook") for kind in type(hook).__mro__):
                own = hooks["post_run_step"][index] = copy.copy(hook)
                own.persister = _Stamping(hook.persister, stamp_for, on_error)
            elif _is_local_tracker(hook):
                hooks["post_run_step"][index] = _StampingTracker(hook, stamp_for)


def _is_local_tracker(hook: Any) -> bool:
    return hasattr(hook, "LOG_FILENAME") and hasattr(hook, "storage_dir")


class _StampingTracker:
    def __init__(self, tracker: Any, stamp_for: StampFor) -> None:
        self._tracker, self._stamp_for = tracker, stamp_for

    def post_run_step(self, *, state: Any, sequence_id: int, **others: Any) -> None:
        with faults.contained():
            state = state.update(**self._stamp_for(state, sequence_id))
        self._tracker.post_run_step(state=state, sequence_id=sequence_id, **others)


def _tracked_state(tracker: Any, pointer: ParentPointer) -> dict[str, Any]:
    """The tracker drops every `__` key when it loads a state, so the stamp is read from its log."""
    path = os.path.join(tracker.storage_dir, pointer.app_id, tracker.LOG_FILENAME)
    with open(path, encoding="utf-8", errors="replace") as log:
        for entry in map(json.loads, reversed(log.readlines())):
            if entry["type"] == "end_entry" and entry["sequence_id"] == pointer.sequence_id:
                return dict(entry["state"])
    return {}


class _Stamping:
    def __init__(self, persister: Any, stamp_for: StampFor, on_error: OnError) -> None:
        self._persister = persister
        self._stamp_for, self._on_error = stamp_for, on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._persister, name)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        with faults.contained():
            partition_key, app_id, sequence_id, position, state, *rest = args
            stamped = state.update(**self._stamp_for(state, sequence_id))
            args = (partition_key, app_id, sequence_id, position, stamped, *rest)
        try:
            return self._persister.save(*args, **kwargs)
        except BaseException as error:
            with faults.contained():
                self._on_error(error)
            raise


def read_background(
    app: Any, loaded_from: Any, spawned_by: Any, spawner: Lineage | None
) -> tuple[Lineage, Origin | None]:
    """An app's lineage and origin, from its two parent pointers and the stamp that it loaded."""
    lineage, origin = Lineage(app.uid), None
    if loaded_from is not None:  # set on a plain resume too
        state, is_fork = app.state, loaded_from.app_id is not None
        source = loaded_from if is_fork else ParentPointer(app.uid, app.partition_key, None)
        pointer = ParentPointer(source.app_id, source.partition_key, state.get(SEQUENCE_ID))
        loader = app.builder.state_initializer
        stored = _tracked_state(loader, pointer) if _is_local_tracker(loader) else state
        found = Stamp.read(stored, pointer.app_id, state.get(SEQUENCE_ID))
        lineage = (
            found.lineage._replace(parent=pointer, spawned_by=None) if is_fork else found.lineage
        )
        before = _before_overrides(app, pointer)
        for key in json.loads(found.annotations.get(STORED_AS_TEXT, "[]")):
            before.pop(key, None)  # so that the next span shows what was really loaded
        is_retry = app.builder.resume_at_next_action and PRIOR_STEP not in state
        kind: Any = "fork" if is_fork else "retry" if is_retry else "resume"
        origin = Origin(kind, pointer, found.annotations, before)
        if STAMP_KEY in state:
            app.update_state(state.wipe(delete=[STAMP_KEY]))
    if spawned_by is not None:
        family = spawner or Lineage(spawned_by.app_id)
        pointer = ParentPointer(spawned_by.app_id, spawned_by.partition_key, spawned_by.sequence_id)
        lineage = lineage.as_child(pointer, family)
    return lineage, origin


def _before_overrides(app: Any, pointer: ParentPointer) -> dict[str, Any]:
    """Apache Burr keeps no such state. Without a sync store to ask again, overrides look new."""
    overridden = getattr(app.builder, "override_state_values", None) or {}
    values = {key: value for key, value in app.state.get_all().items() if key not in overridden}
    if overridden and not app.builder.state_initializer.is_async():
        row = app.builder.state_initializer.load(
            pointer.partition_key, pointer.app_id, pointer.sequence_id
        )
        values |= row["state"].subset(*overridden).get_all()
    return own_copy(values)
