"""Lets the marker `[REDACTED]` serve as a dummy for a secret in the case of a conversation.

A user who pasted a key into one message would otherwise make the whole conversation useless as a
test. Most agents only pass such a text on. One that looks at it may act differently, so a
difference from that turn on proves nothing.
"""

from __future__ import annotations

from collections.abc import Collection

from burr_core.serde.type_names import UNKNOWN
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import RecordedValues, texts_in
from burr_otel.notation import markers
from burr_otel.notation.types import grouped, ungrouped
from burr_otel.replay.recorded_turns import RecordedConversation, RecordedTurn

_REDACTED_TYPE = f"{UNKNOWN} redacted"


def use_markers_as_dummies(
    case: RecordedConversation, read_keys: Collection[str] = ()
) -> dict[int, Gap]:
    """Remove the gaps of redacted texts from `case`. Return one for each turn, by its number.

    The first state counts as turn 0. Its gap is returned only if it is in one of `read_keys`.
    """
    first_values = case.first_state.values
    read_values = {key: first_values[key] for key in first_values if key in read_keys}
    removed = {0: _remove_from_values(RecordedValues(read_values))}
    _remove_from_values(case.first_state)
    for turn in case.turns:
        gaps = _remove_from_values(turn.inputs) + _remove_from_answers(turn)
        if turn.edits is not None:
            gaps += [gap for side in turn.edits.changes() for gap in _remove_from_values(side)]
        removed.setdefault(turn.number, []).extend(gaps)
    return {number: gaps[0] for number, gaps in removed.items() if gaps}


def _remove_from_values(values: RecordedValues) -> list[Gap]:
    removed = []
    for value in values.values.values():
        hidden_at = [pointer for pointer, text in texts_in(value.plain) if markers.HIDDEN in text]
        for pointer in list(value.gaps):
            if any(f"{place}/".startswith(f"{pointer}/") for place in hidden_at):
                removed.append(value.gaps.pop(pointer))
    return removed


def _remove_from_answers(turn: RecordedTurn) -> list[Gap]:
    removed = []
    for call in turn.calls:
        types = ungrouped(call.get("types", {}))
        for pointer, type_name in list(types.items()):
            if type_name == _REDACTED_TYPE and not pointer.startswith("/arguments"):
                gap = Gap(GapKind.ANSWER_UNKNOWN, name=call["function"])
                removed.append(gap.for_unknown_type(types.pop(pointer)))
                call["types"] = grouped(types)
    return removed
