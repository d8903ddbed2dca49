"""Adapts a recorded step to today's program, as `initialize_from` adapts a checkpoint.

If the agent is a builder, its `renamed`, `fill_defaults` and `migrate` say what has changed since
the step was recorded. They apply to the states before and after the step, and to its action's name.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.field_types import postponing_checks
from burr_core.state import is_reserved
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValue, RecordedValues
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import UnknownValueUsed, shows_unknown_value
from burr_otel.notation.text import dumps
from burr_otel.replay.agent import Agent
from burr_otel.shown_values import shown


def upgraded_recording(agent: Agent, recording: Recording) -> Recording:
    """Return `recording` with today's names of its actions, and with its states upgraded.

    The errors are those of `upgraded_state`.
    """
    before = upgraded_state(agent, recording.before)
    after = upgraded_state(agent, recording.after)
    if after is not recording.after:
        # A key that the step leaves alone must have the same object in both states.
        for key, value in before.values.items():
            if key in after.values and _is_same_stored_value(value, after.values[key]):
                after.values[key] = value
    previous_action = recording.previous_action
    return replace(
        recording,
        action=agent.current_name(recording.action),
        previous_action=previous_action and agent.current_name(previous_action),
        before=before,
        after=after,
    )


def upgraded_state(agent: Agent, state: RecordedValues) -> RecordedValues:
    """Return a recorded state as the agent would have it after loading it from a checkpoint.

    This runs the user's `migrate`, so call it under the guard.

    Raises:
        UnknownValueUsed: `migrate` needs a value that is not known.
        Exception: `migrate` raised this, or a value does not fit its type even afterwards.
    """
    if not agent.upgrades_states:
        return state
    if state.keys_gap:  # A default could take the place of a key that was only lost.
        raise UnknownValueUsed(state.keys_gap)
    with postponing_checks():
        old_values = {
            key: _uncached(item).live(agent.classes) for key, item in state.values.items()
        }
        loaded = agent.make_state(old_values)
        try:
            new_values = agent.upgrade.upgrade_state(loaded, {}, agent.typing_system)
        except Exception as error:
            if shows_unknown_value(str(error)):
                raise UnknownValueUsed(_first_gap(state)) from None
            raise
    values = {}
    for key, value in new_values.items():
        if is_reserved(key):
            continue
        if key in old_values and _is_unchanged(state.values[key], old_values[key], value):
            values[key] = state.values[key]
        else:
            values[key] = as_stored(key, value, state)
    return RecordedValues(values)


def _uncached(value: RecordedValue) -> RecordedValue:
    """Return a value that is loaded anew, so that `migrate` sees its fields in their old types."""
    if value.is_from_checkpoint:
        return RecordedValue.from_checkpoint(value.key, value.plain)
    return value


def _is_unchanged(recorded: RecordedValue, old_value: Any, new_value: Any) -> bool:
    key = recorded.key
    if recorded.is_from_checkpoint:
        return _is_same_stored_value(recorded, as_stored(key, new_value))
    # The JSON texts are compared because `==` takes 1 for 1.0.
    return old_value is new_value or dumps(shown(old_value, key)) == dumps(shown(new_value, key))


def _is_same_stored_value(a: RecordedValue, b: RecordedValue) -> bool:
    return a.is_from_checkpoint and b.is_from_checkpoint and dumps(a.plain) == dumps(b.plain)


def as_stored(key: str, value: Any, old_state: RecordedValues | None = None) -> RecordedValue:
    """Return a live value in the exact form that a checkpoint would have, or else with a gap.

    `old_state` is the state that the value was made from, whose gap it may have inherited.
    """
    try:
        return RecordedValue.from_checkpoint(key, serde.serialize_field(key, value))
    except UnknownValueUsed as unknown:
        gap = unknown.gap
    except SerdeError as error:
        gap = Gap.of_key(GapKind.KEY_NOT_COMPARABLE, key, detail=str(error))
        if shows_unknown_value(str(error)):
            gap = _first_gap(old_state or RecordedValues({}))
    return RecordedValue(key, WHOLLY_UNKNOWN, gaps={"": gap})


def _first_gap(state: RecordedValues) -> Gap:
    gaps = (gap for value in state.values.values() for gap in value.gaps.values())
    return next(gaps, Gap(GapKind.OUTCOME_HAS_UNKNOWN_VALUE))
