"""Reads and writes the JSON file of a case, which is one recorded step that is kept as a test.

Users read and edit these files, so values are plain JSON, and everything else about them is in two
tables that are keyed by JSON pointer. `types` names the types that JSON lacks, and `unknown` says
why a place is not known exactly. docs/replay.md describes each key of the file.
"""

from __future__ import annotations

import json
import math
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import (
    WHOLLY_UNKNOWN,
    RecordedValue,
    RecordedValues,
    values_by_key,
)
from burr_otel.history.recordings import Period, Recording
from burr_otel.notation.text import escaped, pointer_step
from burr_otel.notation.types import Types, ungrouped
from burr_otel.reading import TraceError
from burr_otel.reading.output import write_output
from burr_otel.replay.guard import unguarded

VERSION = 1
MAX_BYTES = 64 * 1024**2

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


def write(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a case. The file is replaced whole or not at all, since `--accept` rewrites a test."""
    text = escaped(json.dumps(_to_json(recording), ensure_ascii=False, indent=2)) + "\n"
    with unguarded():
        Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_output(path, text.encode(), "case")


def _to_json(recording: Recording) -> dict[str, Any]:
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
        **_period_to_json(recording.period),
        "record_calls": recording.record_calls,
        "expected": _expected_to_json(recording, changed),
        "inputs": _plain_values(recording.inputs.values),
        "state": _plain_values(before),
        "calls": recording.calls,
        "types": _types_table(sections),
        "unknown": _unknown_table(sections, recording),
    }
    return {
        name: content
        for name, content in fields.items()
        if content or content == 0 or name in _REQUIRED_FIELDS
    }


def _period_to_json(period: Period | None) -> dict[str, Any]:
    if period is None:
        return {}
    started = datetime.fromtimestamp(period.start, timezone.utc)
    return {"started": started.isoformat(), "seconds": round(period.seconds, 6)}


def _plain_values(values: dict[str, RecordedValue]) -> dict[str, Any]:
    return {key: value.plain for key, value in values.items() if value.plain is not WHOLLY_UNKNOWN}


def _expected_to_json(recording: Recording, changed: dict[str, RecordedValue]) -> dict[str, Any]:
    old_state = _plain_values(recording.before.values)
    set_values, appended_items = {}, {}
    for key, new in _plain_values(changed).items():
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


def _types_table(sections: dict[str, dict[str, RecordedValue]]) -> Types:
    table = {}
    for section, values in sections.items():
        for key, value in values.items():
            for pointer, type_name in value.types.items():
                table[section + pointer_step(key) + pointer] = type_name
    return table


def _unknown_table(
    sections: dict[str, dict[str, RecordedValue]], recording: Recording
) -> dict[str, str]:
    gaps: dict[str, Gap | None] = {}
    for section, values in sections.items():
        for key, value in values.items():
            for pointer, gap in value.gaps.items():
                gaps[section + pointer_step(key) + pointer] = gap
    if recording.result is not None:
        for pointer, gap in recording.result.gaps.items():
            gaps[f"/result{pointer}"] = gap
    gaps["/state"] = recording.before.keys_gap
    gaps["/inputs"] = recording.inputs.keys_gap
    gaps["/calls"] = recording.calls_gap
    gaps["/expected"] = recording.after.keys_gap
    return {pointer: _gap_text(gap) for pointer, gap in gaps.items() if gap}


def _gap_text(gap: Gap) -> str:
    """Return the entry under `unknown` for a gap. A gap read from a case keeps its wording."""
    return gap.detail if gap.kind is GapKind.LISTED_IN_CASE else describe_gap(gap)


def read(path: str | os.PathLike[str]) -> Recording:
    """Return the step that the case at `path` holds.

    Raises:
        TraceError: The file is missing, too large, not a case, of another version, or damaged.
    """
    name = os.fspath(path)
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_BYTES:
            raise TraceError(f"{name} is over {MAX_BYTES >> 20} MiB, which is the limit of a case.")
        data = json.loads(file.read_bytes())
        if type(data) is not dict or "burr_otel_case" not in data:
            raise TraceError(f"{name} is not a case. `burr-otel case` writes one.")
        version = data["burr_otel_case"]
        if version != VERSION:
            raise TraceError(f"{name} is a case of version {version!r}. Upgrade burr-otel.")
        return _from_json(data)
    except OSError as error:
        raise TraceError(f"Cannot read {name}: {error.strerror}.") from None
    except TraceError:
        raise
    except (ValueError, RecursionError) as error:
        raise TraceError(f"The case {name} is damaged: {error}.") from None


def _from_json(data: dict[str, Any]) -> Recording:
    """Return the step in a case's JSON, or raise a `ValueError` that says what is wrong with it."""
    data = _checked_fields(data, _CASE_FIELDS, "it")
    for name in _REQUIRED_FIELDS:
        if name not in data:
            raise ValueError(f"it has no {name!r}")
    expected = _checked_fields(data["expected"], _EXPECTED_FIELDS, "'expected'")
    types, unknown = data.get("types", {}), data.get("unknown", {})
    if not all(type(entry) is str for entry in (*types.values(), *unknown.values())):
        raise ValueError("an entry of 'types' or 'unknown' is not text")
    gaps = {pointer: Gap(GapKind.LISTED_IN_CASE, detail=text) for pointer, text in unknown.items()}
    calls = data.get("calls", [])
    if not all(map(_is_valid_call, calls)):
        raise ValueError("a call needs its 'function', its 'arguments' and what it answered")
    record_calls = data.get("record_calls", "none")
    if record_calls not in ("models", "http", "none"):
        raise ValueError("its 'record_calls' is not models, http or none")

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
        calls=calls,
        calls_gap=gaps.get("/calls"),
        previous_action=data.get("previous_action"),
        first_attempt=data.get("first_attempt"),
        caught=data.get("caught"),
        period=_period_from_json(data),
        record_calls=record_calls,
    )


def _period_from_json(data: dict[str, Any]) -> Period | None:
    if "started" not in data:
        return None
    try:
        started = datetime.fromisoformat(data["started"].replace("Z", "+00:00"))
    except ValueError:
        started = None
    if started is None or started.tzinfo is None:
        raise ValueError("its 'started' is not a time with a zone, like 2026-03-01T14:30:00+00:00")
    seconds = data.get("seconds", 0)
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
        raise ValueError("its 'seconds' is not a number of 0 or more")
    return Period(started.timestamp(), started.timestamp() + seconds)


def _checked_fields(
    data: dict[str, Any], field_types: dict[str, type], label: str
) -> dict[str, Any]:
    """Return the fields of `data` that are not null, after checking their names and types."""
    fields = {name: content for name, content in data.items() if content is not None}
    for name, content in fields.items():
        if name not in field_types:  # A misspelt name would make a test that checks less.
            raise ValueError(f"{label} has {name!r}, and takes only {', '.join(field_types)}")
        if not isinstance(content, field_types[name]):
            raise ValueError(f"its {name!r} is not of the type {field_types[name].__name__}")
    return fields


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


def _is_valid_call(call: Any) -> bool:
    try:
        types = ungrouped(call.get("types", {}))
        function, arguments = call["function"], call["arguments"]
    except (TypeError, KeyError, AttributeError):
        return False
    # The arguments may be null only if the types say why they are unknown.
    has_arguments = isinstance(arguments, dict) or (arguments is None and "/arguments" in types)
    return (
        type(function) is str
        and has_arguments
        and all(type(call.get(name, [])) is list for name in ("yielded", "varying"))
        and all(type(name) is str for name in call.get("varying", ()))
        and all(type(call.get(name, 0)) is int for name in ("began", "ended", "task"))
        and type(call.get("step", "")) is str
        and type(call.get("edited", {})) is dict
        and type(call.get("raised", {})) is dict
    )
