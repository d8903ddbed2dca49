"""This module reads the external calls that a step made, so that a replay can answer them.

An external call is a call of a function marked `@trace(external=True)`, or an HTTP request such as
a model call. A step's span lists its calls in the attribute `burr.calls`, with their arguments and
answers. Where the state has the same data, the record has a reference in its place, such as
`<as /answer after the step>`. A checksum shows whether the references were filled in correctly.
docs/reference/spans.md describes the format.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValue
from burr_otel.history.repeated_requests import with_repeats_filled_in
from burr_otel.history.step_states import CallCache, StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.notation import references
from burr_otel.notation.streams import unpack_stream
from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import set_value, transform, value_at
from burr_otel.notation.types import Types, grouped, ungrouped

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


def calls_by_step(app: App) -> dict[Step, list[CallRecord] | Gap]:
    """Return each step's own calls as the spans have them, or the reason why they are not known.

    A step with no record of calls is left out.
    """
    states, classes = StateReader(), ClassLookup()
    found: dict[Step, list[CallRecord] | Gap] = {}
    for step_states in states.around_steps(app, lambda step: step[names.CALLS] is not None):
        step = step_states.step
        try:
            found[step] = _own_calls(step_states, states, classes)
        except CannotRebuildError as error:
            found[step] = error.gap
    return {step: found[step] for step in app.steps if step in found}


def text_in_checkpoint(
    step_states: StepStates, pointer: str | None, classes: ClassLookup
) -> str | None:
    """Return the text at `pointer` in the state after a step, if that comes from a checkpoint."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        key, *below = pointer_keys(pointer or "")
        value = step_states.after.values[key]
        if value.is_from_checkpoint:
            text = value_at(value.as_shown_now(classes).plain, below)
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
    if step.gaps_in_children:
        raise CannotRebuildError(step.gaps_in_children[0])


def _calls_within(
    step_states: StepStates, states: StateReader, classes: ClassLookup
) -> Iterator[CallRecord]:
    yield from _own_calls(step_states, states, classes)
    for child in _child_steps(step_states.step, states):
        yield from _calls_within(child, states, classes)


def _own_calls(
    step_states: StepStates, states: StateReader, classes: ClassLookup
) -> list[CallRecord]:
    """Return the calls of the step itself, with everything that their record refers to."""
    step = step_states.step
    # Only one family is cached, so that memory does not grow with the number of apps.
    if step.app.spawned_by is None and step.app.root != states.call_cache.root:
        states.call_cache = CallCache(step.app.root)
    cache = states.call_cache
    calls: list[CallRecord] = []

    def find_call(span_id: str, number: int) -> CallRecord:
        if span_id == step.span_id:
            return calls[number]
        if span_id not in cache.calls_by_span:
            _cache_earlier_calls(step, states, classes)
        return cache.calls_by_span[span_id][number]

    for call in _read_record(step_states, classes):
        if "repeats" in call:
            call = with_repeats_filled_in(
                call, step_states.before, classes, find_call, cache.without_media
            )
        calls.append(call)
    if step[names.MODEL_CALLS] is not None:  # A later request may repeat a part of these.
        cache.calls_by_span[step.span_id] = calls
    return calls


def _cache_earlier_calls(step: Step, states: StateReader, classes: ClassLookup) -> None:
    """Read the calls of the step's app and of those that it was forked from, each app once."""
    apps_read = states.call_cache.apps_read
    if step.app in apps_read:
        return
    apps = dict.fromkeys(earlier.app for earlier in step.line())
    new_apps = [app for app in apps if app not in apps_read]
    apps_read.update(new_apps)
    for app in new_apps:
        for earlier in states.around_steps(app, lambda one: one[names.MODEL_CALLS] is not None):
            with contextlib.suppress(CannotRebuildError):
                _own_calls(earlier, states, classes)


def _read_record(step_states: StepStates, classes: ClassLookup) -> list[CallRecord]:
    step = step_states.step
    if step[names.SCOPE_VERSION_ATTRIBUTE] is None:  # An older release recorded this step.
        raise CannotRebuildError(Gap(GapKind.CALLS_NOT_RECORDED, step.ref))
    record, loss = step.json_attribute(names.CALLS)
    if step[names.CALLS] is None and record is None and not step[names.OMITTED_ATTRIBUTES]:
        return []

    # This holds each value that the record refers to, as a span shows it.
    referenced: dict[RecordedValue, Any] = {}

    def look_up(pointer: str, when: str) -> Any:
        key, *below = pointer_keys(pointer)
        state = step_states.before if when == "before" else step_states.after
        value = state.values[key]
        if value not in referenced:
            referenced[value] = (
                value.as_shown_now(classes).plain if value.is_from_checkpoint else value.plain
            )
        return value_at(referenced[value], below)

    # These errors come from a damaged record, or from a reference to something unknown.
    with contextlib.suppress(LookupError, TypeError, ValueError):
        calls = record["calls"]
        if not record.get("literal"):
            calls = references.expand_references(calls, look_up)
        if references.checksum_of(calls) == record["crc32"]:
            calls = map(_with_unpacked_items, calls)
            return [_with_source(call, step_states, classes) for call in calls]

    state_gaps = [gap for value in referenced for gap in value.gaps.values()]
    state_gap = state_gaps[0] if state_gaps else step_states.before.keys_gap
    if loss is None and state_gap is not None:  # The record arrived, so the state is the cause.
        raise CannotRebuildError(Gap(GapKind.CALLS_INCOMPLETE, step.ref, inner=state_gap))
    raise CannotRebuildError(
        Gap(GapKind.CALLS_INCOMPLETE, step.ref, cause=loss or GapCause.TOO_LARGE)
    )


def _with_source(call: CallRecord, step_states: StepStates, classes: ClassLookup) -> CallRecord:
    stored_answer: Any = text_in_checkpoint(step_states, call.get("returned_at"), classes)
    if "hidden_at" in call:
        stored_answer = _response_from_checkpoint(call, step_states, classes)
    return call | {"step": step_states.step.span_id, "stored": stored_answer}


def _response_from_checkpoint(
    call: CallRecord, step_states: StepStates, classes: ClassLookup
) -> Any:
    """Return an HTTP response with its redacted texts restored, or None if one is not found."""
    response = transform(call["returned"], lambda leaf: leaf)
    for pointer, state_pointer in call["hidden_at"].items():
        text = text_in_checkpoint(step_states, state_pointer, classes)
        if text is None:
            return None
        set_value(response, pointer_keys(pointer), text)
    return response


def _with_unpacked_items(call: CallRecord) -> CallRecord:
    """Return the record of a generator with its items as a list, if it has them packed."""
    packed = call.get("yielded")
    if type(packed) is not dict:
        return call
    items = []
    types: Types = {}
    tables = [ungrouped(table) for table in packed["tables"]]
    for index, item in enumerate(unpack_stream(packed)):
        items.append(item["value"])
        types |= {f"/yielded/{index}{at}": name for at, name in tables[item["table_id"]].items()}
    types |= ungrouped(call.get("types", {}))
    return call | {"yielded": items, "types": grouped(types)}
