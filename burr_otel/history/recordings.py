"""This module gathers all that a replay needs to run one recorded step again.

A `Recording` has what the action was given (the state, the inputs and the answers of its external
calls) and what it then did (the new state, the result or the error). A value that the spans do not
give exactly carries a `Gap`, so a replay is skipped only if it needs that value.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_core.serde.type_names import UNKNOWN
from burr_otel import names
from burr_otel.history.apps import Step, Turn
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.patches import is_exclusion_marker, is_truncation_marker
from burr_otel.history.recorded_calls import CallRecord, recorded_calls, text_in_checkpoint
from burr_otel.history.recorded_values import RecordedValue, RecordedValues, texts_in, values_by_key
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.typed_state_builder import recorded_types
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import Types, ungrouped

_CANCELLATIONS = "CancelledError", "KeyboardInterrupt", "GeneratorExit", "SystemExit"


class Period(NamedTuple):
    """The time during which some code ran, in seconds since 1970."""

    start: float
    end: float
    utc_offset: int | None = None
    """The seconds by which the code's time zone was ahead of UTC, if that is known."""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @classmethod
    def of(cls, first: Step, last: Step) -> Period:
        """Return the time from the start of the step `first` to the end of `last`."""
        return cls(first.span.start / 1e9, last.span.end / 1e9, first.utc_offset)


@dataclass
class Recording:
    """One recorded step: what its action was given, and what it did."""

    app_id: str
    partition_key: str
    sequence_id: int
    action: str
    before: RecordedValues
    """The state that the action got."""
    inputs: RecordedValues
    after: RecordedValues
    """The state after the step."""
    result: RecordedValue | None = None
    error: str | None = None
    """The error that the step failed with, as `Type: message`."""
    calls: list[CallRecord] = field(default_factory=list)
    """The external calls of the step, and of the sub-applications within it."""
    calls_gap: Gap | None = None
    """Why the step may have made calls that `calls` lacks."""
    previous_action: str | None = None
    first_attempt: int | None = None
    """The sequence id of the first attempt, if this step is a retry."""
    caught: str | None = None
    """The error that led to this step by an `on_error` transition, as `Type: message`."""
    period: Period | None = None
    """When the step ran. The case files of older releases do not say."""
    record_calls: str = "none"
    """Which HTTP calls the hook recorded: `models`, `http` or `none`."""


def recording_of(step_states: StepStates, states: StateReader, classes: ClassLookup) -> Recording:
    """Return the recording of a step.

    Args:
        step_states: The step, with the states before and after it.
        states: Gives the states around the steps of its sub-applications.
        classes: The user's classes, with which values are rebuilt.

    Raises:
        CannotRebuildError: The step was cancelled or undone, so it has no outcome to compare with.
    """
    step = step_states.step
    if step.status == "unsaved":
        raise CannotRebuildError(_gap_for_no_outcome(GapKind.STEP_UNDONE, step))
    if step.error_type in _CANCELLATIONS:
        raise CannotRebuildError(_gap_for_no_outcome(GapKind.STEP_CANCELLED, step))
    earlier_attempts = list(earlier_attempts_of(step))
    first_attempt = earlier_attempts[-1] if earlier_attempts else step
    inputs = inputs_of(step)
    restore_redacted_inputs(inputs, step_states, classes)
    recording = Recording(
        app_id=step.app.app_id,
        partition_key=step.app.partition_key,
        sequence_id=step.sequence_id,
        action=step.action,
        before=step_states.before,
        inputs=inputs,
        after=step_states.after,
        result=_result(step_states, classes),
        error=_error(step),
        previous_action=step[names.TRANSITION_FROM],
        first_attempt=first_attempt.sequence_id if earlier_attempts else None,
        caught=_caught_error(first_attempt),
        period=Period.of(step, step),
        record_calls=str(step[names.RECORD_CALLS] or "none"),
    )
    try:
        recording.calls = recorded_calls(step_states, earlier_attempts, states, classes)
    except CannotRebuildError as error:
        recording.calls_gap = error.gap
    return recording


def is_where_a_fork_stopped(step: Step, turn: Turn) -> bool:
    """Return whether `fork` ended this step of `turn`, so that it shows nothing about the agent.

    A fork that stops refuses to save the step, and cancels the turn. The step's own error does not
    show that, because the action may have caught the stop and raised another error.
    """
    is_cancelled_at_save = step.status == "unsaved" and turn[names.STOP_REASON] == "cancelled"
    is_fork = step.app.forked_from is not None
    return is_fork and is_cancelled_at_save and step.error_type not in _CANCELLATIONS


def _gap_for_no_outcome(kind: GapKind, step: Step) -> Gap:
    """Return a gap whose cause says whether the traces have a later attempt at `step`."""
    for later in step.app.steps:
        if later.previous is step and later.action == step.action and not later.gap_before:
            return Gap(kind, step.ref, cause=GapCause.HAS_NEXT_ATTEMPT)
    return Gap(kind, step.ref, cause=GapCause.HAS_NO_NEXT_ATTEMPT)


def earlier_attempts_of(step: Step) -> Iterator[Step]:
    """Yield the attempts that `step` retries, the latest first."""
    while step[names.ORIGIN_KIND] == "retry" and not step.gap_before and step.previous is not None:
        if step.previous.sequence_id >= step.sequence_id:  # Damaged links could form a cycle.
            return
        step = step.previous
        yield step


def _error(step: Step) -> str | None:
    if step.status != "failed":
        return None
    types = recorded_types(step)
    # The types have an entry for the error's message only if the message was not exported.
    if not isinstance(types, str) and "message" in types:
        return f"{step.error}: {markers.HIDDEN}"
    return step.error


def _caught_error(first_attempt: Step) -> str | None:
    """Return the error that led to a step by `on_error`. An unknown message counts as redacted."""
    error_type = first_attempt[names.TRANSITION_ERROR]
    if error_type is None:
        return None
    failed_step = first_attempt.previous
    if failed_step and not first_attempt.gap_before and failed_step.error_type == error_type:
        return failed_step.error
    return f"{error_type}: {markers.HIDDEN}"


def _result(step_states: StepStates, classes: ClassLookup) -> RecordedValue | None:
    step = step_states.step
    plain, loss = step.json_attribute(names.RESULT)
    if plain is None:
        if step[names.RESULT] is None:
            return None
        gap = Gap(GapKind.RESULT_UNKNOWN, cause=loss or GapCause.DAMAGED)
        return RecordedValue("result", {}, gaps={"": gap})
    result = RecordedValue(
        "result", plain, gaps=_marker_gaps(step, plain, Gap(GapKind.RESULT_UNKNOWN))
    )
    if type(plain) is dict:
        _fill_in_from_state(result, step_states.after, classes)
    return result


def _fill_in_from_state(result: RecordedValue, state: RecordedValues, classes: ClassLookup) -> None:
    """Replace each marker `<as /key in the state>` in `result` with that key's value and gaps."""
    for key, item in result.plain.items():
        marker = markers.SAME_AS.fullmatch(item) if type(item) is str else None
        if marker is None:
            continue
        value = state.values.get(pointer_keys(marker[1])[0])
        if value is not None:
            result.plain[key] = value.as_shown_now(classes).plain
            for pointer, gap in value.gaps.items():
                result.gaps[pointer_step(key) + pointer] = gap


def inputs_of(step: Step) -> RecordedValues:
    """Return the inputs that the step's action was given, as its span has them."""
    plain, loss = step.json_attribute(names.INPUTS)
    step_types = recorded_types(step)
    input_types: Types = {}
    if isinstance(step_types, str):  # The types are unknown, and this word says why.
        if plain is None and step[names.INPUTS] is None:
            return RecordedValues({})
        input_types = {"": f"{UNKNOWN} {step_types}"}
    else:
        with contextlib.suppress(TypeError, AttributeError):  # The table may be malformed.
            input_types = ungrouped(step_types.get("inputs", {}))
    return _inputs(step, plain or {}, input_types, loss)


def inputs_of_turn(turn: Turn) -> RecordedValues:
    """Return all the inputs that the caller passed to a turn.

    An input that no action took is on the run span, which does not record its type.
    """
    unused, loss = turn.json_attribute(names.UNUSED_INPUTS)
    values: dict[str, RecordedValue] = {}
    keys_gap = None
    # The steps come in reverse, so that the value from the earliest one wins.
    for inputs in (_inputs(turn, unused or {}, {}, loss), *map(inputs_of, reversed(turn.steps))):
        values |= inputs.values
        keys_gap = keys_gap or inputs.keys_gap
    return RecordedValues(values, keys_gap)


def _inputs(owner: Step | Turn, plain: Any, types: Types, loss: GapCause | None) -> RecordedValues:
    """Return the inputs in `plain`, which comes from the span of `owner`, with their gaps."""
    outer_type = types.get("", "")
    if outer_type.startswith(UNKNOWN):
        return RecordedValues({}, Gap(GapKind.SOME_INPUT_UNKNOWN).for_unknown_type(outer_type))
    if type(plain) is not dict or loss or (owner[names.TRUNCATED] and markers.MORE_KEY in plain):
        return RecordedValues({}, Gap(GapKind.INPUTS_TRUNCATED, cause=loss or GapCause.TOO_LARGE))
    values = values_by_key(plain, types, {})
    for key, value in values.items():
        value.with_unknown_types_as_gaps(GapKind.INPUT_UNKNOWN)
        value.gaps |= _marker_gaps(owner, value.plain, Gap.of_key(GapKind.INPUT_UNKNOWN, key))
    return RecordedValues(values)


def restore_redacted_inputs(
    inputs: RecordedValues, step_states: StepStates, classes: ClassLookup
) -> None:
    """Take each redacted input from the step's checkpoint, if the step put it into the state.

    A checkpoint redacts nothing, and the span's `inputs_at` says where in the state to look.
    """
    step_types = recorded_types(step_states.step) if step_states.step[names.TYPES] else {}
    if isinstance(step_types, str):
        return
    # These errors come from a malformed `inputs_at`, or one that names a missing input.
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        for name, pointer in step_types.get("inputs_at", {}).items():
            text = text_in_checkpoint(step_states, pointer, classes)
            if text is not None:
                inputs.values[name] = RecordedValue(name, text)
            elif gaps := inputs.values[name].gaps:
                first_gap = next(iter(gaps.values()))
                gaps[""] = Gap.of_key(GapKind.INPUT_ONLY_IN_CHECKPOINT, name, inner=first_gap)


def _marker_gaps(owner: Step | Turn, plain: Any, gap: Gap) -> dict[str, Gap]:
    """Return `gap`, with its cause filled in, for each pointer at which `plain` has a marker."""
    gaps = {}
    for pointer, text in texts_in(plain):
        if owner[names.REDACTED] and markers.HIDDEN in text:
            gaps[pointer] = gap._replace(cause=GapCause.REDACTED)
        elif owner[names.TRUNCATED] and is_truncation_marker(text):
            gaps[pointer] = gap._replace(cause=GapCause.TOO_LARGE)
        elif is_exclusion_marker(text):
            gaps[pointer] = gap._replace(cause=GapCause.EXCLUDED)
    return gaps
