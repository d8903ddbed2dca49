"""This module finds the steps that changed one key of an app's state, or one place within a key.

It follows the app's line: the steps that led to its last one, through the ancestors of a fork. Each
step has two JSON patches. Its `edits` were made to the state just before the action ran, and its
`diff` is what the action did.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from burr_otel.analysis.compare import differences
from burr_otel.history.apps import App, Step, gaps_in
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import Operation, is_exact, top_level_key
from burr_otel.history.state_builder import ABSENT, StateBuilder, builder_after
from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import path_as_pointer, walk
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean

_SUGGESTION_DEPTH = 3
"""How many levels of the state are searched for a name that is close to a misspelled key."""


@dataclass(repr=False)
class KeyChange:
    """The operations of one patch that changed the blamed key."""

    step: Step
    outside_step: bool
    """The change came just before the step: the initial state, an override or `update_state`."""
    operations: list[Operation]

    def __repr__(self) -> str:
        return f"<KeyChange {'before' if self.outside_step else 'by'} {self.step!r}>"


@dataclass(repr=False)
class Blame:
    """The changes to one key, oldest first. They are all there if `gaps` is empty."""

    key: str
    changes: list[KeyChange]
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Blame of {self.key!r}: {len(self.changes):,} changes, {len(self.gaps):,} gaps>"


def blame(app: App, key: str) -> Blame:
    """Return every change to `key` in the app and, if it is a fork, in its ancestors.

    Args:
        app: The app whose state has or had the key.
        key: A top-level key of the state, or a JSON pointer such as `/order/currency`.

    Raises:
        TraceError: The state never had that key.
    """
    line = app.line()
    # A top-level key may itself start with a slash.
    is_pointer = key.startswith("/") and not _has_top_level_key(line, key)
    keys = pointer_keys(key) if is_pointer else [key]
    if len(keys) > 1:
        changes, gaps = _changes_at_pointer(line, key)
    else:
        changes, gaps = _changes_to_key(_keyed_steps(line), keys[0])
    gaps += app.gaps_at_end()
    if not changes and not gaps:
        known = _pointers_in(builder_after(line).state)
        if not is_pointer and "." not in key:  # A dotted key was probably meant as a pointer.
            known = [pointer.removeprefix("/") for pointer in known]
        hint = did_you_mean(key, known)
        raise TraceError(f"The state of {app.app_id!r} never had the key {key!r}.{hint}")
    return Blame(key, changes, describe_gaps(gaps))


def blame_by_key(app: App) -> dict[str, Blame]:
    """Return the `blame` of every top-level key that the app or its ancestors have changed."""
    steps = _keyed_steps(app.line())
    gaps_at_end = list(app.gaps_at_end())
    blames = {}
    for step in steps:
        for key, _ in (*step.edits, *step.diff):
            if key is not None and key not in blames:
                changes, gaps = _changes_to_key(steps, key)
                blames[key] = Blame(key, changes, describe_gaps(gaps + gaps_at_end))
    return blames


def _has_top_level_key(line: list[Step], key: str) -> bool:
    operations = (op for step in line for op in (step.edits or []) + (step.diff or []))
    return any(top_level_key(operation) == key for operation in operations)


def _pointers_in(state: dict[str, Any]) -> list[str]:
    places = walk(state, lambda path, value: type(value) is dict and len(path) < _SUGGESTION_DEPTH)
    return [path_as_pointer(path) for path, _ in places if path]


_KeyedPatch = list[tuple[str | None, Operation]]
"""Each operation with the top-level key that it changes, which is None for the whole state."""


class _KeyedStep(NamedTuple):
    """A step with what `_changes_to_key` needs of it, worked out once for all keys."""

    step: Step
    has_unrecorded_changes: bool
    edits: _KeyedPatch
    diff: _KeyedPatch


def _keyed_steps(line: list[Step]) -> list[_KeyedStep]:
    def keyed(patch: list[Operation] | None) -> _KeyedPatch:
        return [(top_level_key(operation), operation) for operation in patch or ()]

    return [
        _KeyedStep(step, step.has_unrecorded_changes, keyed(step.edits), keyed(step.diff))
        for step in line
    ]


def _changes_to_key(steps: list[_KeyedStep], key: str) -> tuple[list[KeyChange], list[Gap]]:
    """Return the changes to a top-level key, going by the paths of the operations alone."""
    changes: list[KeyChange] = []
    gaps: list[Gap] = []
    for step, has_unrecorded_changes, edits, diff in steps:
        is_inexact = has_unrecorded_changes
        for outside_step, patch in ((True, edits), (False, diff)):
            operations = [operation for changed, operation in patch if changed in (key, None)]
            if operations:
                changes.append(KeyChange(step, outside_step, operations))
                is_inexact = is_inexact or not all(map(is_exact, operations))
        if is_inexact:
            gaps += gaps_in([step])
        elif step.gap_before:
            gaps.append(step.gap_before)
    return changes, gaps


def _changes_at_pointer(line: list[Step], pointer: str) -> tuple[list[KeyChange], list[Gap]]:
    """Return the changes to a nested place, by comparing its value after each patch.

    The paths of the operations are not enough, because a place also changes when its container is
    replaced, or when the items of a list shift.
    """
    keys = pointer_keys(pointer)
    builder = StateBuilder()
    changes: list[KeyChange] = []
    gaps: list[Gap] = []
    old_value = ABSENT
    for step in line:
        for outside_step, patch in zip((True, False), builder.advance_in_stages(step), strict=True):
            value, value_gaps = builder.value_at(keys), builder.gaps_at(keys)
            gaps += value_gaps
            may_have_changed = any(top_level_key(op) in (keys[0], None) for op in patch or ())
            is_unknown = value is ABSENT and bool(value_gaps)
            if is_unknown or not may_have_changed:
                continue
            # The builder changes its state in place, so the value is copied.
            new_value = ABSENT if value is ABSENT else copy.deepcopy(value)
            if operations := list(_differences_at(pointer, old_value, new_value)):
                changes.append(KeyChange(step, outside_step, operations))
            old_value = new_value
        if step.gap_before:
            gaps.append(step.gap_before)
    return changes, gaps


def _differences_at(pointer: str, old_value: Any, new_value: Any) -> Iterator[Operation]:
    """Yield the patch from one value at `pointer` to another. Either may be `ABSENT`."""

    def wrapped(value: Any) -> dict[str, Any]:
        # `differences` takes objects. Under the empty key, the value's own path is "/".
        return {} if value is ABSENT else {"": value}

    for operation in differences(wrapped(old_value), wrapped(new_value)):
        yield operation | {"path": pointer + operation["path"].removeprefix("/")}
