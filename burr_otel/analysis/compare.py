"""This module compares two apps: where they parted, and how their final states differ.

An app's *line* is the sequence of steps that led to its last one, through the ancestors of a fork.
The lines of a fork and its parent therefore begin with the same steps. A value is *inexact* if the
spans have it truncated or redacted, or lack a step that may have changed it.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from burr_core.state.json_diff import JsonTracker
from burr_otel.analysis.fresh_values import FreshValues
from burr_otel.analysis.pauses import action_after_pause, steps_as_far_as
from burr_otel.history.apps import App, Step, gaps_in
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import Operation, is_exact, top_level_key
from burr_otel.history.state_builder import StateBuilder, builder_after
from burr_otel.notation.text import pointer_step
from burr_otel.notation.trees import path_as_pointer


@dataclass(repr=False)
class Side:
    """One of the two apps in a `Comparison`, with its final state."""

    app: App
    steps: list[Step]
    """The steps since the lines parted."""
    first_differing_step: Step | None
    """The first completed step whose action or diff is not the same as on the other side.

    Ids that a step made up, and readings of the clock, are no difference.
    """
    state: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Side {self.app.app_id!r}: {len(self.steps):,} steps>"

    @property
    def seconds(self) -> float:
        """The time that `steps` took."""
        return sum(step.seconds for step in self.steps)

    @property
    def tokens(self) -> int:
        """The tokens that `steps` used."""
        return sum(step.tokens for step in self.steps)

    @property
    def overrides(self) -> list[Operation]:
        """The changes that the caller, and no action, made just before the first of `steps`."""
        if not self.steps:
            return []
        return self.steps[0].edits or []


@dataclass(repr=False)
class Comparison:
    """Where two apps parted, what each did since, and how their final states differ."""

    parted_after: Step | None
    """The last step that both are known to share, if any."""
    is_parting_known: bool
    """False if steps are missing right after `parted_after`, since both may share those too."""
    is_first_difference_known: bool
    """False if a missing or inexact step comes before any difference."""
    a: Side
    b: Side
    differences: list[Operation]
    """The patch from the final state of `a` to that of `b`."""
    not_compared: list[str]
    """The keys that `differences` leaves out, because a side does not know them exactly."""
    gaps: list[str]
    """The reasons why the comparison may be incomplete, as sentences."""
    first_other_ids: Step | None = None
    """The first step of `b` that differs only in random ids or times, before any other difference.

    Spans cannot tell an id that the step made up from one that it looked up without a record.
    """
    pause: Pause | None = None
    """Set if the apps are branches of one family, and one is paused behind the other."""

    def __repr__(self) -> str:
        apps = f"{self.a.app.app_id!r} and {self.b.app.app_id!r}"
        return f"<Comparison of {apps}: {len(self.differences):,} differences>"

    @property
    def first_step_differences(self) -> list[Operation]:
        """How the lists and dicts differ that both first differing steps wrote to the same place.

        A view shortens such a value, which may hide the part in which the two differ.
        """
        a, b = self.a.first_differing_step, self.b.first_differing_step
        if a is None or b is None or a.action != b.action:
            return []
        operations: list[Operation] = []
        for change_a, change_b in zip(a.diff or (), b.diff or (), strict=False):
            old, new, path = change_a.get("value"), change_b.get("value"), change_a["path"]
            if path == change_b["path"] and type(old) is type(new) and type(old) in (dict, list):
                for inner in differences({"": old}, {"": new}):
                    operations.append(inner | {"path": path + inner["path"].removeprefix("/")})
        return operations

    @property
    def differs_only_by_chance(self) -> bool:
        """Whether the states differ, though only in new ids and in readings of the clock."""
        sides = self.a, self.b
        if not self.differences or not self.is_first_difference_known:
            return False
        if any(side.first_differing_step for side in sides):
            return False
        # A caller's edits between steps may be what differs.
        edits_a, edits_b = (_edits_as_json(side.steps) for side in sides)
        return edits_a == edits_b


class Pause(NamedTuple):
    """One side of a `Comparison` is paused, and the other side went further."""

    app: App
    """The app that is paused."""
    next_action: str
    later_steps: list[Step]
    """The steps of the other app that come after the point which the paused one has reached."""
    comparison: Comparison
    """The comparison up to that point."""


def compare(a: App, b: App, until: Step | None = None) -> Comparison:
    """Compare two apps, such as a fork and its parent.

    Args:
        a: The first app.
        b: The second app, from the same `History`. It need not be related to the first.
        until: The last step of `a` to take into account. By default all of them count.
    """
    line_a = a.line() if until is None else until.line()
    gaps_at_end = [*(a.gaps_at_end() if until is None else ()), *b.gaps_at_end()]
    comparison = _compare_lines(a, line_a, b, b.line(), gaps_at_end)
    if a.root == b.root and comparison.is_parting_known:
        comparison.pause = _find_pause(comparison, line_a, b.line(), is_a_whole=until is None)
    return comparison


def _find_pause(
    whole: Comparison, line_a: list[Step], line_b: list[Step], is_a_whole: bool
) -> Pause | None:
    """Return how one of the sides is paused behind the other, or None if neither is."""
    pairs = [(whole.b, whole.a), (whole.a, whole.b)] if is_a_whole else [(whole.b, whole.a)]
    for paused, other in pairs:
        next_action = action_after_pause(paused.app)
        are_alike = whole.is_first_difference_known and paused.first_differing_step is None
        if next_action is None or (are_alike and other.first_differing_step is None):
            continue
        later_steps = other.steps[
            steps_as_far_as(paused.steps, next_action, other.steps, are_alike) :
        ]
        if not later_steps:
            continue
        if other is whole.a:
            line_a = line_a[: -len(later_steps)]
        else:
            line_b = line_b[: -len(later_steps)]
        gaps = list(paused.app.gaps_at_end())
        so_far = _compare_lines(whole.a.app, line_a, whole.b.app, line_b, gaps)
        return Pause(paused.app, next_action, later_steps, so_far)
    return None


def _compare_lines(
    a: App, line_a: list[Step], b: App, line_b: list[Step], gaps_at_end: list[Gap]
) -> Comparison:
    shared = _shared_steps(line_a, line_b)
    steps_a, steps_b = line_a[len(shared) :], line_b[len(shared) :]
    # The shared steps are applied once. Each side then continues from a copy of that builder.
    shared_builder = builder_after(shared)
    first = _first_difference(steps_a, steps_b, str(shared_builder.state))

    builder_a = builder_after(steps_a, shared_builder)
    builder_b = builder_after(steps_b, shared_builder)
    inexact_keys = _inexact_keys(builder_a, builder_b) | _inexact_keys(builder_b, builder_a)

    def exact_part(state: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in state.items() if key not in inexact_keys}

    gaps = [*gaps_in(steps_a + steps_b), *builder_a.gaps, *builder_b.gaps]
    gaps += [gap for step in steps_a + steps_b for gap in step.gaps_in_counts]
    gaps += gaps_at_end
    return Comparison(
        parted_after=shared[-1] if shared else None,
        is_parting_known=not any(steps and steps[0].gap_before for steps in (steps_a, steps_b)),
        is_first_difference_known=first.is_known,
        first_other_ids=first.other_ids,
        a=Side(a, steps_a, first.a, builder_a.state),
        b=Side(b, steps_b, first.b, builder_b.state),
        differences=_state_differences(exact_part(builder_a.state), exact_part(builder_b.state)),
        not_compared=sorted(inexact_keys),
        gaps=describe_gaps(gaps),
    )


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[Operation]:
    """Return the patch from one JSON object to another. The order of keys is ignored."""
    tracker = JsonTracker({})
    tracker.update(old)
    operations = []
    for change in tracker.update(new):
        if change.op == "order":
            continue
        operation: Operation = {"op": change.op, "path": path_as_pointer(change.path)}
        if change.op != "remove":
            operation["value"] = change.live
        if change.op != "add":
            operation["old"] = change.old
        operations.append(operation)
    return operations


def _state_differences(old: dict[str, Any], new: dict[str, Any]) -> list[Operation]:
    """Return the patch between two states. A value that is only reordered is replaced."""
    operations = differences(old, new)
    changed_keys = set(map(top_level_key, operations))
    for key, value in new.items():
        if key not in changed_keys and json.dumps(value) != json.dumps(old[key]):
            path = pointer_step(key)
            operations.append({"op": "replace", "path": path, "value": value, "old": old[key]})
    return operations


def _shared_steps(line_a: list[Step], line_b: list[Step]) -> list[Step]:
    shared = []
    for step_a, step_b in zip(line_a, line_b, strict=False):
        if step_a is not step_b:
            break
        shared.append(step_a)
    return shared


def _inexact_keys(builder: StateBuilder, other: StateBuilder) -> set[str]:
    """Return the keys whose values `builder` does not know exactly."""
    if builder.keys_gap:
        # The spans may have missed whole keys, so a key that only `other` has may exist here too.
        return builder.inexact_keys | (other.state.keys() - builder.state.keys())
    return builder.inexact_keys


class _FirstDifference(NamedTuple):
    is_known: bool
    """False if a missing or inexact step comes first."""
    other_ids: Step | None
    a: Step | None = None
    b: Step | None = None


def _first_difference(
    steps_a: list[Step], steps_b: list[Step], shared_state: str
) -> _FirstDifference:
    """Return the first pair of steps that differ in their action or their diff.

    A side that has run out of steps gives None, so two Nones mean that no steps differ.
    """

    def without_failures(steps: list[Step]) -> list[Step]:
        # A failed attempt changes nothing. One after a gap is kept, so that the gap is noticed.
        return [step for step in steps if step.status == "completed" or step.gap_before]

    fresh_a, fresh_b = FreshValues(shared_state), FreshValues(shared_state)
    other_ids = None
    for step_a, step_b in zip_longest(without_failures(steps_a), without_failures(steps_b)):
        if any(step is not None and step.gap_before for step in (step_a, step_b)):
            return _FirstDifference(False, other_ids)
        if step_a is None or step_b is None or step_a.action != step_b.action:
            return _FirstDifference(True, other_ids, step_a, step_b)
        if not (_has_exact_diff(step_a) and _has_exact_diff(step_b)):
            return _FirstDifference(False, other_ids)
        diff_a, diff_b = _diff_as_json(step_a), _diff_as_json(step_b)
        are_alike = fresh_a.masked(diff_a, step_a) == fresh_b.masked(diff_b, step_b)
        # A replayed answer may hold a time, which is masked only in the step that first got it.
        if diff_a == diff_b:
            continue
        if not are_alike:
            return _FirstDifference(True, other_ids, step_a, step_b)
        other_ids = other_ids or step_b
    return _FirstDifference(True, other_ids)


def _has_exact_diff(step: Step) -> bool:
    return not step.has_unrecorded_changes and all(map(is_exact, step.diff or ()))


def _edits_as_json(steps: list[Step]) -> list[str]:
    edits = (operation for step in steps for operation in step.edits or ())
    return sorted(json.dumps([op["op"], op["path"], op.get("value")]) for op in edits)


def _diff_as_json(step: Step) -> str:
    """Return a step's diff as text to compare, since `==` treats 1, 1.0 and True as equal."""
    # The order of the state's own keys means nothing, and a fork may have another.
    diff = sorted(step.diff or (), key=lambda operation: top_level_key(operation) or "")
    operations = [[op["op"], op["path"], op.get("value")] for op in diff]
    return json.dumps(operations, ensure_ascii=False)
