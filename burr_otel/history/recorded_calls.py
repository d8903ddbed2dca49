"""This module reads the external calls that a step made, so that a replay can answer them.

An external call is a call of a function marked `@trace(external=True)`. A step's span lists its
calls in the attribute `burr.calls`, with their arguments and answers. Where the state has the same
data, the record has a reference in its place, such as `<as /answer after the step>`. A checksum
shows whether the references were filled in correctly. docs/spans.md describes the format.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from burr_otel import names
from burr_otel.history.apps import Step
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValue, part_at
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.notation import references
from burr_otel.notation.text import pointer_keys

CallRecord = dict[str, Any]
"""One call as `burr.calls` has it, with up to three more keys.

`step` is the span id of the step that made the call. `stored` is a redacted answer as the
checkpoint has it, or None. `spare` marks a call that a replay may make, but does not have to.
"""


def recorded_calls(
    step_states: StepStates, earlier_attempts: list[Step], states: StateReader, classes: ClassLookup
) -> list[CallRecord]:
    """Return the external calls of a step and of the sub-applications that ran within it.

    Args:
        step_states: The step, with the states before and after it.
        earlier_attempts: The failed attempts that the step retries.
        states: Gives the states around the steps of the sub-applications.
        classes: The user's classes, with which a checkpoint's values are rebuilt.

    Raises:
        CannotRebuildError: The record of the calls is missing or incomplete.
    """
    calls = list(_calls_within(step_states, states, classes))
    # A retried map runs only the children that did not finish, but its replay runs all of them.
    for attempt in earlier_attempts:
        for child in _child_steps(attempt, states):
            if child.step.status == "completed":
                calls += [call | {"spare": True} for call in _calls_within(child, states, classes)]
    return calls


def text_in_checkpoint(
    step_states: StepStates, pointer: str | None, classes: ClassLookup
) -> str | None:
    """Return the text at `pointer` in the state after a step, if that comes from a checkpoint."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        key, *below = pointer_keys(pointer or "")
        value = step_states.after.values[key]
        if value.is_from_checkpoint:
            text = part_at(value.as_shown_now(classes).plain, below)
            return text if type(text) is str else None
    return None


def _child_steps(step: Step, states: StateReader) -> Iterator[StepStates]:
    """Yield the steps that sub-applications ran within `step`.

    Raises:
        CannotRebuildError: One of those steps is missing from the traces.
    """
    for child in step.children:
        child_steps = [
            inner for turn in child.turns if turn.enclosing_step is step for inner in turn.steps
        ]
        for gap in (*(inner.gap_before for inner in child_steps), *child.gaps_at_end()):
            if gap:
                raise CannotRebuildError(gap)
        yield from states.around_steps(child, set(child_steps).__contains__)


def _calls_within(
    step_states: StepStates, states: StateReader, classes: ClassLookup
) -> Iterator[CallRecord]:
    yield from _own_calls(step_states, classes)
    for child in _child_steps(step_states.step, states):
        yield from _calls_within(child, states, classes)


def _own_calls(step_states: StepStates, classes: ClassLookup) -> list[CallRecord]:
    step = step_states.step
    if step[names.SCOPE_VERSION_ATTRIBUTE] is None:  # An older release recorded this step.
        raise CannotRebuildError(Gap(GapKind.CALLS_NOT_RECORDED, step.ref))
    record, loss = step.json_attribute(names.CALLS)
    if step[names.CALLS] is None and record is None and not step[names.OMITTED_ATTRIBUTES]:
        return []

    referenced: dict[
        RecordedValue, Any
    ] = {}  # Each value that the record refers to, as a span shows it.

    def look_up(pointer: str, when: str) -> Any:
        key, *below = pointer_keys(pointer)
        state = step_states.before if when == "before" else step_states.after
        value = state.values[key]
        if value not in referenced:
            referenced[value] = (
                value.as_shown_now(classes).plain if value.is_from_checkpoint else value.plain
            )
        return part_at(referenced[value], below)

    # These errors come from a damaged record, or from a reference to something unknown.
    with contextlib.suppress(LookupError, TypeError, ValueError):
        calls = record["calls"]
        if not record.get("literal"):
            calls = references.expand_references(calls, look_up)
        if references.checksum_of(calls) == record["crc32"]:
            return [_with_source(call, step_states, classes) for call in calls]

    state_gaps = [gap for value in referenced for gap in value.gaps.values()]
    state_gap = state_gaps[0] if state_gaps else step_states.before.keys_gap
    if loss is None and state_gap is not None:  # The record arrived, so the state is the cause.
        raise CannotRebuildError(Gap(GapKind.CALLS_INCOMPLETE, step.ref, inner=state_gap))
    raise CannotRebuildError(
        Gap(GapKind.CALLS_INCOMPLETE, step.ref, cause=loss or GapCause.TOO_LARGE)
    )


def _with_source(call: CallRecord, step_states: StepStates, classes: ClassLookup) -> CallRecord:
    stored_answer = text_in_checkpoint(step_states, call.get("returned_at"), classes)
    return call | {"step": step_states.step.span_id, "stored": stored_answer}
