"""The steps that changed a key of the state."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from burr_otel.analysis.compare import differences
from burr_otel.analysis.suggestions import nearest
from burr_otel.history.apps import App, Step, gaps_in
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import Operation, is_exact, top_level_key
from burr_otel.history.state_builder import ABSENT, StateBuilder, builder_after
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.reading import TraceError


@dataclass(repr=False)
class Touch:
    step: Step
    outside_step: bool
    """The change came just before the step: the initial state, an override or `update_state`."""
    operations: list[Operation]

    def __repr__(self) -> str:
        return f"<Touch {'before' if self.outside_step else 'by'} {self.step!r}>"


@dataclass(repr=False)
class Blame:
    """The changes to one key, oldest first. They are all there if `gaps` is empty."""

    key: str
    changes: list[Touch]
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Blame of {self.key!r}: {len(self.changes):,} changes, {len(self.gaps):,} gaps>"


def blame(app: App, key: str) -> Blame:
    """Every change to a top-level key or at a JSON pointer, through the ancestors of a fork."""
    line = app.line()
    is_pointer = key.startswith("/") and not any(
        top_level_key(op) == key for step in line for op in (step.edits or []) + (step.diff or [])
    )
    keys = pointer_keys(key) if is_pointer else [key]
    changes, gaps = _within(line, key) if keys[1:] else _of_key(_patches(line), keys[0])
    gaps += app.gaps_at_end()
    if not changes and not gaps:
        known = list(_pointers(builder_after(line).state, 3))
        hint = nearest(key, known if is_pointer or "." in key else (one[1:] for one in known))
        raise TraceError(f"The state of {app.app_id!r} never had the key {key!r}.{hint}")
    return Blame(key, changes, describe_all(gaps))


def _pointers(value: Any, levels: int) -> Iterator[str]:
    for key, item in value.items() if type(value) is dict and levels else ():
        yield pointer_step(key)
        yield from (pointer_step(key) + below for below in _pointers(item, levels - 1))


def _within(line: list[Step], pointer: str) -> tuple[list[Touch], list[Gap]]:
    """Compares values, since a place also changes with what holds it, or by a shift in a list."""
    keys, builder, changes, gaps = pointer_keys(pointer), StateBuilder(), [], []
    before: dict[str, Any] = {}
    for step in line:
        for is_diff, applied in enumerate(builder.stages(step)):
            value, value_gaps = builder.value_at(keys), builder.gaps_at(keys)
            gaps += value_gaps
            is_touched = any(top_level_key(op) in (keys[0], None) for op in applied or ())
            if is_touched and not (value_gaps and value is ABSENT):
                now = {} if value is ABSENT else {"": copy.deepcopy(value)}
                found = [op | {"path": pointer + op["path"][1:]} for op in differences(before, now)]
                changes += [Touch(step, not is_diff, found)] if found else []
                before = now
        gaps += [step.gap_before] if step.gap_before else []
    return changes, gaps


def blame_by_key(app: App) -> dict[str, Blame]:
    """As `blame`, for every top-level key that the app's line has changed."""
    patches, at_end = _patches(app.line()), list(app.gaps_at_end())
    keys = {key: None for _, _, both in patches for patch in both for key, _ in patch}
    found = {key: _of_key(patches, key) for key in keys if key is not None}
    return {
        key: Blame(key, changes, describe_all(gaps + at_end))
        for key, (changes, gaps) in found.items()
    }


_Patches = list[tuple[Step, bool, list[list[tuple[str | None, Operation]]]]]
"""Each step, whether it lacks changes, and its edits and its diff with their top-level keys."""


def _patches(line: list[Step]) -> _Patches:
    def keyed(patch: list[Operation] | None) -> list[tuple[str | None, Operation]]:
        return [(top_level_key(operation), operation) for operation in patch or ()]

    return [(step, step.lacks_changes, [keyed(step.edits), keyed(step.diff)]) for step in line]


def _of_key(patches: _Patches, key: str) -> tuple[list[Touch], list[Gap]]:
    changes, gaps = [], []
    for step, is_inexact, both in patches:
        for outside_step, patch in zip((True, False), both, strict=True):
            if operations := [op for top, op in patch if top in (key, None)]:
                changes.append(Touch(step, outside_step, operations))
                is_inexact = is_inexact or not all(map(is_exact, operations))
        gaps += gaps_in([step]) if is_inexact else [step.gap_before] if step.gap_before else []
    return changes, gaps
