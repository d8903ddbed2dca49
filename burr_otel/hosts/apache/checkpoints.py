"""Adds metadata to the states that Apache Burr saves, and reads it back when an app is loaded.

The metadata is the `__CHECKPOINT` entry that `burr_core` puts in each saved state. It holds the
app's lineage (what it was forked from or spawned by) and the step's annotations. Those are texts
that hooks attach to a step, such as the ids by which a later step links to this step's span. Apache
Burr has no such entry, so its persisters and its local tracker are wrapped to add one.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable
from typing import Any, Literal

from burr_core.lifecycle import CHECKPOINT_METADATA_KEY, AppInfo, CheckpointMetadata
from burr_core.state import PRIOR_STEP, SEQUENCE_ID
from burr_core.state.copies import own_copy
from burr_core.types import Lineage, Origin, ParentPointer
from burr_otel import faults
from burr_otel.recorder import links

STORED_AS_TEXT = "burr_otel.stored_as_text"
"""An annotation that lists the keys whose values Apache Burr stored, at least in part, as `str`."""

MakeMetadata = Callable[[Any, int], dict[str, Any]]
"""A function that takes a state and a sequence id, and returns the entry to add to that state."""
OnSaveError = Callable[[BaseException], None]


def build_metadata(
    app: AppInfo, sequence_id: int, annotations: dict[str, str], is_wrong_state: bool
) -> dict[str, Any]:
    """Return the entry to add to a state that is about to be saved.

    `is_wrong_state` is true if that state is not the one that the step's span shows. That
    happens after a sync action under `astep()`, where Apache Burr saves the state before the step.
    """
    if is_wrong_state:
        annotations = annotations | {links.WRONG_STATE: "true"}
    metadata = CheckpointMetadata(app.lineage, annotations, first_attempt=sequence_id)
    return metadata.as_state_entry(app.app_id, sequence_id)


def add_metadata_to_saves(
    hook_set: Any, make_metadata: MakeMetadata, on_error: OnSaveError
) -> None:
    """Wrap the persisters and the local tracker among an app's hooks, so they save metadata."""
    for hooks_by_method in (hook_set.sync_hooks, hook_set.async_hooks):
        hooks = hooks_by_method.get("post_run_step", ())
        for index, hook in enumerate(hooks):
            # The class is `PersisterHook` or `PersisterHookAsync`. We never import Apache Burr.
            if any(base.__name__.startswith("PersisterHook") for base in type(hook).__mro__):
                # The hook is copied, because other apps may share the original.
                hook_copy = hooks[index] = copy.copy(hook)
                hook_copy.persister = _PersisterWithMetadata(
                    hook.persister, make_metadata, on_error
                )
            elif _is_local_tracker(hook):
                hooks[index] = _TrackerWithMetadata(hook, make_metadata)


def _is_local_tracker(hook: Any) -> bool:
    """Return whether `hook` is a `LocalTrackingClient`, which an app can also resume from."""
    return hasattr(hook, "LOG_FILENAME") and hasattr(hook, "storage_dir")


class _TrackerWithMetadata:
    """A hook that passes each finished step on to a local tracker, with metadata in its state."""

    def __init__(self, tracker: Any, make_metadata: MakeMetadata) -> None:
        self._tracker = tracker
        self._make_metadata = make_metadata

    def post_run_step(self, *, state: Any, sequence_id: int, **others: Any) -> None:
        with faults.contained():
            state = state.update(**self._make_metadata(state, sequence_id))
        self._tracker.post_run_step(state=state, sequence_id=sequence_id, **others)


class _PersisterWithMetadata:
    """A proxy for a persister that adds metadata to each saved state, and reports a failed save."""

    def __init__(self, persister: Any, make_metadata: MakeMetadata, on_error: OnSaveError) -> None:
        self._persister = persister
        self._make_metadata = make_metadata
        self._on_error = on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._persister, name)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        # Apache Burr passes these by position. If that ever fails, the state is saved as it is.
        with faults.contained():
            partition_key, app_id, sequence_id, position, state, *rest = args
            state_to_save = state.update(**self._make_metadata(state, sequence_id))
            args = (partition_key, app_id, sequence_id, position, state_to_save, *rest)
        try:
            return self._persister.save(*args, **kwargs)
        except BaseException as error:
            with faults.contained():
                self._on_error(error)
            raise


def read_lineage_and_origin(
    app: Any, loaded_from: Any, spawned_by: Any, spawner_lineage: Lineage | None
) -> tuple[Lineage, Origin | None]:
    """Return a new app's lineage and the checkpoint that it was loaded from, if any.

    This also removes the metadata from the app's state, so that actions never see it.

    Args:
        app: The Apache Burr application.
        loaded_from: The app's `parent_pointer`, which Apache Burr sets for a resume as well as
            for a fork. It is None if the app did not load a state.
        spawned_by: The app's `spawning_parent_pointer`, or None if it is not a sub-application.
        spawner_lineage: The lineage of the spawning app, if that app is traced in this process.
    """
    lineage, origin = Lineage(app.uid), None
    if loaded_from is not None:
        lineage, origin = _read_loaded_checkpoint(app, loaded_from)
    if spawned_by is not None:
        pointer = ParentPointer(spawned_by.app_id, spawned_by.partition_key, spawned_by.sequence_id)
        lineage = lineage.as_child(pointer, spawner_lineage or Lineage(spawned_by.app_id))
    return lineage, origin


def _read_loaded_checkpoint(app: Any, loaded_from: Any) -> tuple[Lineage, Origin]:
    state = app.state
    sequence_id = state.get(SEQUENCE_ID)
    # Apache Burr sets a parent pointer on a plain resume too, but then its app id is None.
    is_fork = loaded_from.app_id is not None
    if is_fork:
        pointer = ParentPointer(loaded_from.app_id, loaded_from.partition_key, sequence_id)
    else:
        pointer = ParentPointer(app.uid, app.partition_key, sequence_id)

    saved_state = state
    loader = app.builder.state_initializer
    if _is_local_tracker(loader):
        saved_state = _read_state_from_log(loader, pointer)
    metadata = CheckpointMetadata.read(saved_state, pointer.app_id, sequence_id)

    state_before = _state_before_overrides(app, pointer)
    # A value that was stored as text differs from what the earlier span shows. Leaving its key
    # out makes the next span export the value that was really loaded.
    for key in json.loads(metadata.annotations.get(STORED_AS_TEXT, "[]")):
        state_before.pop(key, None)

    lineage = metadata.lineage
    kind: Literal["fork", "retry", "resume"]
    if is_fork:
        kind = "fork"
        lineage = lineage._replace(parent=pointer, spawned_by=None)
    elif app.builder.resume_at_next_action and PRIOR_STEP not in state:
        # Apache Burr leaves out the prior step when it is about to run a failed step again.
        kind = "retry"
    else:
        kind = "resume"
    if CHECKPOINT_METADATA_KEY in state:
        app.update_state(state.wipe(delete=[CHECKPOINT_METADATA_KEY]))
    return lineage, Origin(kind, pointer, metadata.annotations, state_before)


def _read_state_from_log(tracker: Any, pointer: ParentPointer) -> dict[str, Any]:
    """Return the state that a local tracker logged for a step, or `{}` if it logged none.

    The tracker's own `load` cannot be used, because it drops all keys that start with `__`.
    """
    path = os.path.join(tracker.storage_dir, pointer.app_id, tracker.LOG_FILENAME)
    with open(path, encoding="utf-8", errors="replace") as log:
        for entry in map(json.loads, reversed(log.readlines())):
            if entry["type"] == "end_entry" and entry["sequence_id"] == pointer.sequence_id:
                return dict(entry["state"])
    return {}


def _state_before_overrides(app: Any, pointer: ParentPointer) -> dict[str, Any]:
    """Return a copy of the app's state as it was before `override_state_values` was applied.

    Apache Burr does not keep the old values, so they are loaded from the store again. An async
    store cannot be awaited here. Its overridden keys are left out, and spans show them as added.
    """
    overrides = getattr(app.builder, "override_state_values", None) or {}
    values = {key: value for key, value in app.state.get_all().items() if key not in overrides}
    loader = app.builder.state_initializer
    if overrides and not loader.is_async():
        row = loader.load(pointer.partition_key, pointer.app_id, pointer.sequence_id)
        values |= row["state"].subset(*overrides).get_all()
    return own_copy(values)
