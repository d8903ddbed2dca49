"""Defines the JSON of a case that holds a whole conversation.

docs/reference/case-files.md describes the format.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from burr_otel.history.call_answers import CallRecord
from burr_otel.history.recorded_values import RecordedValues, values_by_key
from burr_otel.replay.cases import files
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.recorded_turns import Pause, RecordedConversation, RecordedTurn

VERSION = 2

_NOTE = "A real conversation. Secrets are redacted, but it may hold personal data."
_CASE_FIELDS: dict[str, type] = {
    "burr_otel_case": int,
    "note": str,
    "app_id": str,
    "partition_key": str,
    "first_sequence_id": int,
    "chat": str,
    "check": list,
    "turns": list,
    "state": dict,
    "types": dict,
    "unknown": dict,
}
_TURN_FIELDS: dict[str, type] = {
    "turn": int,
    "inputs": dict,
    "edits": dict,
    "expected": dict,
    "method": str,
    "halt_before": list,
    "halt_after": list,
    "restarts_at": str,
    "started": str,
    "seconds": object,
    "utc_offset": int,
    "steps": int,
    "ended_by": str,
    "last_action": str,
    "last_action_runs": int,
    "record_calls": str,
    "calls": list,
    "types": dict,
    "unknown": dict,
}
_EXPECTED_FIELDS: dict[str, type] = {"replies": list, "pause": str, "error": str, "state": dict}
_EDITS_FIELDS: dict[str, type] = {"old": dict, "new": dict}


def to_json(case: RecordedConversation) -> dict[str, Any]:
    """Return the content of the file. What people read most comes first."""
    first_state = case.first_state
    fields = {
        "burr_otel_case": VERSION,
        "note": _NOTE,
        "app_id": case.app_id,
        "partition_key": case.partition_key,
        "first_sequence_id": case.first_sequence_id,
        "chat": case.chat_pointer,
        "check": case.checked_keys,
        "state": files.plain_values(first_state.values),
        "types": files.types_table({"/state": first_state.values}),
        "unknown": files.unknown_table(
            {"/state": first_state.values}, {"/state": first_state.keys_gap}
        ),
        "turns": list(map(_turn_to_json, case.turns)),
    }
    return {name: content for name, content in fields.items() if content or name == "state"}


def _turn_to_json(turn: RecordedTurn) -> dict[str, Any]:
    sections = {"/inputs": turn.inputs.values, "/expected/state": turn.state.values}
    edits = None
    if turn.edits is not None:
        old, new = (state.values for state in turn.edits.changes())
        sections |= {"/edits/old": old, "/edits/new": new}
        edits = _without_empty({"old": files.plain_values(old), "new": files.plain_values(new)})
    expected = {
        "replies": turn.replies,
        "pause": turn.pause and str(turn.pause),
        "error": turn.error,
        "state": files.plain_values(turn.state.values),
    }
    other_gaps = {
        "/inputs": turn.inputs.keys_gap,
        "/calls": turn.calls_gap,
        "/expected/replies": turn.replies_gap,
    }
    fields = {
        "turn": turn.number,
        "inputs": files.plain_values(turn.inputs.values),
        "edits": edits,
        "expected": _without_empty(expected),
        "method": turn.method,
        "halt_before": turn.halt_before,
        "halt_after": turn.halt_after,
        "restarts_at": turn.restarts_at,
        **files.period_to_json(turn.period),
        "steps": turn.steps,
        "ended_by": turn.ended_by,
        "last_action": turn.last_action,
        "last_action_runs": turn.last_action and turn.last_action_runs,
        "record_calls": turn.record_calls,
        "calls": _calls_to_json(turn.calls),
        "types": files.types_table(sections),
        "unknown": files.unknown_table(sections, other_gaps),
    }
    return _without_empty(fields)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that have something to say. An offset of 0 from UTC does."""
    return {name: content for name, content in fields.items() if content or content == 0}


def _calls_to_json(calls: list[CallRecord]) -> list[CallRecord]:
    """Return the calls. One keeps its `step` only to tell the children of a map apart."""
    places = {(call["sequence_id"], call["step"]) for call in calls}
    step_counts = Counter(sequence_id for sequence_id, _ in places)
    return [
        {
            name: part
            for name, part in call.items()
            if name != "step" or step_counts[call["sequence_id"]] > 1
        }
        for call in calls
    ]


def from_json(data: dict[str, Any]) -> RecordedConversation:
    """Return the conversation in a case's JSON, or raise a `ValueError` that says what is wrong."""
    data = files.checked_fields(data, _CASE_FIELDS, "it", required=("state", "turns"))
    types, gaps = files.tables_from_json(data)
    first_state = RecordedValues(
        values_by_key(data["state"], types, gaps, "/state"), gaps.get("/state")
    )
    case = RecordedConversation(
        app_id=data.get("app_id", "case"),
        partition_key=data.get("partition_key", ""),
        first_state=first_state,
        turns=[],
        first_sequence_id=data.get("first_sequence_id", 0),
        checked_keys=_texts(data, "check"),
        chat_pointer=data.get("chat"),
    )
    if not data["turns"]:
        raise ValueError("it has no turn")
    if not data.get("chat", "/").startswith("/"):
        raise ValueError("its 'chat' is not a JSON pointer, such as /messages")
    for position, turn in enumerate(data["turns"], 1):
        try:
            case.turns.append(_turn_from_json(turn, position, case))
        except ValueError as error:
            raise ValueError(f"in item {position} of 'turns', {error}") from None
    return case


def _turn_from_json(data: Any, position: int, case: RecordedConversation) -> RecordedTurn:
    data = files.checked_fields(data, _TURN_FIELDS, "it")
    expected = files.checked_fields(data.get("expected", {}), _EXPECTED_FIELDS, "'expected'")
    types, gaps = files.tables_from_json(data)
    if data.get("ended_by") not in (None, "caller", "max_steps"):
        raise ValueError("its 'ended_by' is neither caller nor max_steps")
    if data.get("steps", 0) < 0:
        raise ValueError("its 'steps' is below 0")
    # Each of these would make a test that checks less than it seems to.
    if expected.get("replies") and case.chat_pointer is None:
        raise ValueError("it expects replies, and the case has no 'chat'")
    for key in expected.get("state", ()):
        if key not in (case.checked_keys or ()):
            raise ValueError(f"it expects a value of {key!r}, which is not in the case's 'check'")

    def section(plain: dict[str, Any], pointer: str) -> RecordedValues:
        return RecordedValues(values_by_key(plain, types, gaps, pointer), gaps.get(pointer))

    edits = files.checked_fields(data.get("edits", {}), _EDITS_FIELDS, "'edits'")
    changes = RecordedEdits(
        *(section(edits.get(side, {}), f"/edits/{side}") for side in ("old", "new"))
    )
    return RecordedTurn(
        number=data.get("turn", position),
        method=data.get("method", "run"),
        inputs=section(data.get("inputs", {}), "/inputs"),
        halt_before=_texts(data, "halt_before"),
        halt_after=_texts(data, "halt_after"),
        restarts_at=data.get("restarts_at"),
        edits=changes.within(case.first_state)
        if changes.old.values or changes.new.values
        else None,
        period=files.period_from_json(data),
        steps=data.get("steps", 0),
        ended_by=data.get("ended_by"),
        last_action=data.get("last_action"),
        last_action_runs=data.get("last_action_runs", 1),
        calls=_calls_from_json(data),
        calls_gap=gaps.get("/calls"),
        record_calls=files.record_calls_from_json(data),
        error=expected.get("error"),
        pause=_pause_from_json(expected.get("pause")),
        state=section(expected.get("state", {}), "/expected/state"),
        replies=_texts(expected, "replies"),
        replies_gap=gaps.get("/expected/replies"),
    )


def _texts(data: dict[str, Any], name: str) -> list[str]:
    texts: list[str] = data.get(name, [])
    if not all(type(text) is str for text in texts):
        raise ValueError(f"an item of {name!r} is not text")
    return texts


def _pause_from_json(text: str | None) -> Pause | None:
    if text is None:
        return None
    match text.split(" ", 1):
        case ["before", action]:
            return Pause("before", action)
        case ["after", action]:
            return Pause("after", action)
        case ["end"]:
            return Pause("end")
    raise ValueError("its 'pause' is not `before ACTION`, `after ACTION` or `end`")


def _calls_from_json(data: dict[str, Any]) -> list[CallRecord]:
    calls = []
    sequence_id = 0
    for call in files.calls_from_json(data):
        sequence_id = call.get("sequence_id", sequence_id)  # A user may have added the call.
        if type(sequence_id) is not int:
            raise ValueError("the 'sequence_id' of a call is not a whole number")
        calls.append({"step": str(sequence_id)} | call | {"sequence_id": sequence_id})
    return calls
