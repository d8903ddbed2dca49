"""All that is needed to run one recorded step again, and what it did then."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_otel import names
from burr_otel.history.apps import Step, Turn
from burr_otel.history.gaps import Cause, Gap, GapKind
from burr_otel.history.live_values import Classes
from burr_otel.history.patches import is_excluded
from burr_otel.history.recorded_values import Known, Value, is_cut, split, texts_in
from burr_otel.history.step_states import Around, States
from burr_otel.history.typed_state_builder import recorded_types
from burr_otel.history.unknown_values import Inexact
from burr_otel.notation import markers, references
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import ungrouped

_CANCELLATIONS = "CancelledError", "KeyboardInterrupt", "GeneratorExit", "SystemExit"


@dataclass
class Recording:
    app_id: str
    partition_key: str
    sequence_id: int
    action: str
    before: Known
    inputs: Known
    after: Known
    result: Value | None = None
    error: str | None = None
    """Its type, a colon and its message."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """As `burr.calls` has them. One that is `spare` need not be made.

    `stored` is a redacted answer, as the checkpoint has it.
    """
    calls_gap: Gap | None = None
    """Why it may have made more."""
    previous_action: str | None = None
    first_attempt: int | None = None
    caught: str | None = None
    """For a fallback: the error that led to it."""


def recording_of(around: Around, states: States, classes: Classes) -> Recording:
    """Raises Inexact if the step did not come to an end of its own."""
    step, before, after = around.step, around.before, around.after
    if step.status == "unsaved":
        raise Inexact(Gap(GapKind.STEP_UNDONE, step.ref))
    if step.error_type in _CANCELLATIONS:
        raise Inexact(Gap(GapKind.STEP_CANCELLED, step.ref))
    attempts = list(_earlier_attempts(step))
    found = Recording(
        step.app.app_id,
        step.app.partition_key,
        step.sequence_id,
        step.action,
        before,
        _with_hidden_ones(inputs_of(step), around, classes),
        after,
        _result(around, classes),
        _error_of(step),
        previous_action=step[names.TRANSITION_FROM],
        first_attempt=attempts[-1].sequence_id if attempts else None,
        caught=_caught(attempts[-1] if attempts else step),
    )
    try:
        found.calls = list(_calls_within(around, states, classes))
        for attempt in attempts:  # a map runs again only the children that did not finish
            for child in _of_children(attempt, states):
                if child.step.status == "completed":
                    found.calls += [
                        c | {"spare": True} for c in _calls_within(child, states, classes)
                    ]
    except Inexact as unknown:
        found.calls, found.calls_gap = [], unknown.gap
    return found


def _error_of(step: Step) -> str | None:
    if step.status != "failed":
        return None
    types = recorded_types(step)
    is_hidden = not isinstance(types, str) and "message" in types
    return f"{step.error}: {markers.HIDDEN}" if is_hidden else step.error


def _earlier_attempts(step: Step) -> Iterator[Step]:
    while step[names.ORIGIN_KIND] == "retry" and not step.gap_before and step.previous is not None:
        if step.previous.sequence_id >= step.sequence_id:
            return
        yield (step := step.previous)


def _caught(first: Step) -> str | None:
    if (kind := first[names.TRANSITION_ERROR]) is None:
        return None
    failed = None if first.gap_before else first.previous
    return failed.error if failed and failed.error_type == kind else f"{kind}: {markers.HIDDEN}"


def inputs_of(step: Step) -> Known:
    plain, loss = step.document(names.INPUTS)
    recorded = recorded_types(step)
    types = {"": f"{UNKNOWN} {recorded}"} if isinstance(recorded, str) else {}
    with contextlib.suppress(TypeError, AttributeError):
        types = types or ungrouped(recorded.get("inputs", {}))  # type: ignore[union-attr]
    if plain is None and step[names.INPUTS] is None and isinstance(recorded, str):
        return Known({})
    return _inputs(step, plain or {}, types, loss)


def _with_hidden_ones(inputs: Known, around: Around, classes: Classes) -> Known:
    """A span may say that the step put an input into the state, and a checkpoint hides nothing."""
    recorded = recorded_types(around.step) if around.step[names.TYPES] else {}
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        for name, pointer in recorded.get("inputs_at", {}).items():  # type: ignore[union-attr]
            if (text := _stored_text(around, pointer, classes)) is not None:
                inputs.values[name] = Value(name, text)
            elif gaps := inputs.values[name].gaps:
                first_gap = next(iter(gaps.values()))
                gaps[""] = Gap.of_key(GapKind.INPUT_ONLY_IN_CHECKPOINT, name, inner=first_gap)
    return inputs


def _stored_text(around: Around, pointer: str | None, classes: Classes) -> str | None:
    """What the step's checkpoint has there, if the state after it is from one."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        key, *below = pointer_keys(pointer or "")
        if (value := around.after.values[key]).is_stored:
            text = _below(value.viewed(classes).plain, below)
            return text if type(text) is str else None
    return None


def _below(value: Any, keys: list[str]) -> Any:
    for key in keys:
        value = value[int(key) if type(value) is list else key]
    return value


def _inputs(owner: Step | Turn, plain: Any, types: dict[str, str], loss: Cause | None) -> Known:
    if (name := types.get("", "")).startswith(UNKNOWN):
        return Known({}, Gap(GapKind.SOME_INPUT_UNKNOWN).for_unknown_type(name))
    if type(plain) is not dict or loss or (owner[names.TRUNCATED] and markers.MORE_KEY in plain):
        return Known({}, Gap(GapKind.INPUTS_TRUNCATED, cause=loss or Cause.TOO_LARGE))
    values = split(plain, types, {})
    for key, value in values.items():
        value.with_unknown_types_as_gaps(GapKind.INPUT_UNKNOWN)
        value.gaps |= _gaps_in(owner, value.plain, Gap.of_key(GapKind.INPUT_UNKNOWN, key))
    return Known(values)


def inputs_of_turn(turn: Turn) -> Known:
    """All that the caller passed. The types of those that no action took are not recorded."""
    unused, loss = turn.document(names.UNUSED_INPUTS)
    found = [_inputs(turn, unused or {}, {}, loss), *map(inputs_of, reversed(turn.steps))]
    values = {key: value for one in found for key, value in one.values.items()}
    return Known(values, next((one.lacks_keys for one in found if one.lacks_keys), None))


def _gaps_in(owner: Step | Turn, plain: Any, gap: Gap) -> dict[str, Gap]:
    """Return `gap`, with its cause filled in, for each pointer at which `plain` has a marker."""
    gaps = {}
    for pointer, text in texts_in(plain):
        if owner[names.REDACTED] and markers.HIDDEN in text:
            gaps[pointer] = gap._replace(cause=Cause.REDACTED)
        elif owner[names.TRUNCATED] and is_cut(text):
            gaps[pointer] = gap._replace(cause=Cause.TOO_LARGE)
        elif is_excluded(text):
            gaps[pointer] = gap._replace(cause=Cause.EXCLUDED)
    return gaps


def _result(around: Around, classes: Classes) -> Value | None:
    step = around.step
    plain, loss = step.document(names.RESULT)
    if plain is None:
        is_unreadable = step[names.RESULT] is not None
        gap = Gap(GapKind.RESULT_UNKNOWN, cause=loss or Cause.DAMAGED)
        return Value("result", {}, {}, {"": gap}) if is_unreadable else None
    gaps = _gaps_in(step, plain, Gap(GapKind.RESULT_UNKNOWN))
    for key, item in plain.items() if type(plain) is dict else ():
        same = type(item) is str and re.fullmatch(r"<as (/[^/]*) in the state>", item)
        if same and (value := around.after.values.get(pointer_keys(same[1])[0])):
            plain[key] = value.viewed(classes).plain
            gaps |= {pointer_step(key) + at: gap for at, gap in value.gaps.items()}
    return Value("result", plain, {}, gaps)


def _of_children(step: Step, states: States) -> Iterator[Around]:
    for child in step.children:
        turns = [turn for turn in child.turns if turn.within is step]
        for gap in (*(s.gap_before for turn in turns for s in turn.steps), *child.gaps_at_end()):
            if gap:
                raise Inexact(gap)
        yield from states.of(child, {s for turn in turns for s in turn.steps}.__contains__)


def _calls_within(around: Around, states: States, classes: Classes) -> Iterator[dict[str, Any]]:
    yield from _own_calls(around, classes)
    for child in _of_children(around.step, states):
        yield from _calls_within(child, states, classes)


def _own_calls(around: Around, classes: Classes) -> list[dict[str, Any]]:
    step = around.step
    if step[names.SCOPE_VERSION_ATTRIBUTE] is None:
        raise Inexact(Gap(GapKind.CALLS_NOT_RECORDED, step.ref))
    record, loss = step.document(names.CALLS)
    if step[names.CALLS] is None and record is None and not step[names.OMITTED_ATTRIBUTES]:
        return []
    views: dict[Value, Any] = {}

    def find(pointer: str, when: str) -> Any:
        key, *below = pointer_keys(pointer)
        value = (around.before if when == "before" else around.after).values[key]
        if value not in views:
            views[value] = value.viewed(classes).plain if value.is_stored else value.plain
        return _below(views[value], below)

    with contextlib.suppress(LookupError, TypeError, ValueError):
        calls = record["calls"]
        calls = calls if record.get("literal") else references.expanded(calls, find)
        if references.checksum_of(calls) == record["crc32"]:
            texts = (_stored_text(around, call.get("returned_at"), classes) for call in calls)
            return [
                call | {"step": step.span_id, "stored": text}
                for call, text in zip(calls, texts, strict=True)
            ]
    gaps = [*(gap for value in views for gap in value.gaps.values()), around.before.lacks_keys]
    state_gap = next(filter(None, gaps), None)
    if loss is None and state_gap is not None:  # The record refers to values in the state.
        raise Inexact(Gap(GapKind.CALLS_INCOMPLETE, step.ref, inner=state_gap))
    raise Inexact(Gap(GapKind.CALLS_INCOMPLETE, step.ref, cause=loss or Cause.TOO_LARGE))
