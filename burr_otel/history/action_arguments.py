"""Rebuilds what a recorded step gave to its action: the state, the inputs, and a caught error.

The keys that the action declares, and its inputs, must be known exactly. Any other value that is
not becomes an `UnknownValue`, which raises only if the action uses it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from burr_core.state.copies import own_copy
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.patches import is_truncation_marker
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValue
from burr_otel.notation import markers


class ActionArguments(NamedTuple):
    """The live values for an action. Other steps share them, so user code must get copies."""

    state: dict[str, Any]
    inputs: dict[str, Any]


class CaughtError(NamedTuple):
    """The error that led to a fallback, which is the target of an `on_error` transition."""

    type_name: str
    message: Any
    """The text, or an `UnknownValue` if the span has it redacted or truncated."""


def action_arguments(
    recording: Recording, declared_keys: Sequence[str], classes: ClassLookup
) -> ActionArguments:
    """Return the state and the inputs with which a recorded step ran.

    Args:
        recording: The step.
        declared_keys: The keys that the action declares as its reads and writes.
        classes: How to find the user's classes.

    Raises:
        CannotRebuildError: A declared key or an input is not known exactly.
    """
    before, inputs = recording.before, recording.inputs
    if before.keys_gap and any(key not in before.values for key in declared_keys):
        raise CannotRebuildError(before.keys_gap)
    declared_values = [before.values[key] for key in declared_keys if key in before.values]
    gaps = [value.first_gap(classes) for value in (*declared_values, *inputs.values.values())]
    for gap in (inputs.keys_gap, *gaps):
        if gap:
            raise CannotRebuildError(gap)
    state = {}
    for key, value in before.values.items():
        gap = value.first_gap(classes)
        state[key] = UnknownValue(gap) if gap else value.live(classes)
    live_inputs = {name: value.live(classes) for name, value in inputs.values.items()}
    return ActionArguments(state, live_inputs)


def copies_for_user(
    live_values: Mapping[str, Any], state: RecordedValues, classes: ClassLookup
) -> dict[str, Any]:
    """Return copies of some live values of `state`, which the user's code may edit in place."""
    reused = {}
    for key, live in live_values.items():
        growing = state.values[key].growing_list(classes) if key in state.values else None
        if growing is not None and type(live) is list:
            reused[key] = growing.copy_up_to(len(live), classes)
    return own_copy({**live_values, **dict.fromkeys(reused)}, stored=True) | reused


def caught_error(recording: Recording) -> CaughtError | None:
    """Return the error that led to the recorded step, or None if the step is not a fallback."""
    if recording.caught is None:
        return None
    type_name, _, message = recording.caught.partition(": ")
    if markers.HIDDEN in message or is_truncation_marker(message):
        return CaughtError(type_name, UnknownValue(Gap(GapKind.CAUGHT_MESSAGE_UNKNOWN)))
    return CaughtError(type_name, message)
