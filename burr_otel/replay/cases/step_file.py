"""Defines the JSON of a case that holds one step. docs/reference/case-files.md describes it."""

from __future__ import annotations

import json
from typing import Any

from burr_otel.history.gaps import Gap
from burr_otel.history.recorded_values import RecordedValue, RecordedValues, values_by_key
from burr_otel.history.recordings import Recording
from burr_otel.replay.cases import files

VERSION = 1

_NOTE = "A step of a real conversation. Secrets are redacted, but it may hold personal data."
_REQUIRED_FIELDS = "action", "state", "expected"
_CASE_FIELDS: dict[str, type] = {
    "app_id": str,
    "sequence_id": int,
    "action": str,
    "state": dict,
    "expected": dict,
    "partition_key": str,
    "inputs": dict,
    "calls": list,
    "types": dict,
    "unknown": dict,
    "previous_action": str,
    "first_attempt": int,
    "caught": str,
    "started": str,
    "seconds": object,
    "utc_offset": int,
    "record_calls": str,
    "burr_otel_case": int,
    "note": str,
}
_EXPECTED_FIELDS: dict[str, type] = {
    "set": dict,
    "appended": dict,
    "removed": list,
    "error": str,
    "result": object,
}


def to_json(recording: Recording) -> dict[str, Any]:
    """Return the content of the file."""
    before, after = recording.before.values, recording.after.values
    changed = {key: value for key, value in after.items() if before.get(key) is not value}
    sections = {"/state": before, "/inputs": recording.inputs.values, "/expected": changed}
    fields = {
        "burr_otel_case": VERSION,
        "note": _NOTE,
        "app_id": recording.app_id,
        "partition_key": recording.partition_key,
        "sequence_id": recording.sequence_id,
        "action": recording.action,
        "previous_action": recording.previous_action,
        "first_attempt": recording.first_attempt,
        "caught": recording.caught,
        **files.period_to_json(recording.period),
        "record_calls": recording.record_calls,
        "expected": _expected_to_json(recording, changed),
        "inputs": files.plain_values(recording.inputs.values),
        "state": files.plain_values(before),
        "calls": recording.calls,
        "types": files.types_table(sections),
        "unknown": files.unknown_table(sections, _other_gaps(recording)),
    }
    return {
        name: content
        for name, content in fields.items()
        if content or content == 0 or name in _REQUIRED_FIELDS
    }


def _expected_to_json(recording: Recording, changed: dict[str, RecordedValue]) -> dict[str, Any]:
    old_state = files.plain_values(recording.before.values)
    set_values, appended_items = {}, {}
    for key, new in files.plain_values(changed).items():
        if _is_extension(old_state.get(key), new):
            appended_items[key] = new[len(old_state[key]) :]
        else:
            set_values[key] = new
    expected = {
        "set": set_values,
        "appended": appended_items,
        "removed": [key for key in recording.before.values if key not in recording.after.values],
        "error": recording.error,
        "result": None if recording.result is None else recording.result.plain,
    }
    return {name: content for name, content in expected.items() if content}


def _is_extension(old: Any, new: Any) -> bool:
    """Return whether `old` is a list with items, and `new` is a list that starts with them."""
    if type(old) is not list or type(new) is not list or not old:
        return False
    return json.dumps(new[: len(old)]) == json.dumps(old)  # `==` would take 1 for 1.0.


def _other_gaps(recording: Recording) -> dict[str, Gap | None]:
    """Return the gaps that are not within a value of the state or of the inputs, by pointer."""
    result_gaps = {} if recording.result is None else recording.result.gaps
    return {
        **{f"/result{pointer}": gap for pointer, gap in result_gaps.items()},
        "/state": recording.before.keys_gap,
        "/inputs": recording.inputs.keys_gap,
        "/calls": recording.calls_gap,
        "/expected": recording.after.keys_gap,
    }


def from_json(data: dict[str, Any]) -> Recording:
    """Return the step in a case's JSON, or raise a `ValueError` that says what is wrong with it."""
    data = files.checked_fields(data, _CASE_FIELDS, "it", _REQUIRED_FIELDS)
    expected = files.checked_fields(data["expected"], _EXPECTED_FIELDS, "'expected'")
    types, gaps = files.tables_from_json(data)
    before = values_by_key(data["state"], types, gaps, "/state")
    inputs = values_by_key(data.get("inputs", {}), types, gaps, "/inputs")
    after = {key: value for key, value in before.items() if key not in expected.get("removed", ())}
    after |= values_by_key(_changed_values(data["state"], expected), types, gaps, "/expected")
    return Recording(
        app_id=data.get("app_id", "case"),
        partition_key=data.get("partition_key", ""),
        sequence_id=data.get("sequence_id", 0),
        action=data["action"],
        before=RecordedValues(before, gaps.get("/state")),
        inputs=RecordedValues(inputs, gaps.get("/inputs")),
        after=RecordedValues(after, gaps.get("/expected")),
        result=_expected_result(expected, gaps),
        error=expected.get("error"),
        calls=files.calls_from_json(data),
        calls_gap=gaps.get("/calls"),
        previous_action=data.get("previous_action"),
        first_attempt=data.get("first_attempt"),
        caught=data.get("caught"),
        period=files.period_from_json(data),
        record_calls=files.record_calls_from_json(data),
    )


def _changed_values(state: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    """Return the whole new value of each key that the case expects to be set or appended to."""
    changed = dict(expected.get("set", {}))
    for key, items in expected.get("appended", {}).items():
        if type(items) is not list or type(state.get(key)) is not list:
            raise ValueError(f"{key!r} is appended to, and is not a list")
        changed[key] = state[key] + items
    return changed


def _expected_result(expected: dict[str, Any], gaps: dict[str, Gap]) -> RecordedValue | None:
    plain = {"result": expected["result"]} if "result" in expected else {}
    result_gaps = {pointer: gap for pointer, gap in gaps.items() if pointer.startswith("/result")}
    return values_by_key(plain, {}, result_gaps).get("result")
