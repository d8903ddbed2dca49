"""A recording as the JSON of a case, and back."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from burr_otel.history.gap_messages import describe
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import ABSENT, Known, Value, split
from burr_otel.history.recordings import Recording
from burr_otel.notation.text import escaped, pointer_step
from burr_otel.notation.types import Types, ungrouped
from burr_otel.reading import TraceError
from burr_otel.reading.output import write_output
from burr_otel.replay.guard import unguarded

VERSION = 1
MAX_BYTES = 64 * 1024**2

_NOTE = "A step of a real conversation. Secrets are redacted, but it may hold personal data."
_DETAILS = {"previous_action": str, "first_attempt": int, "caught": str}
_SHAPE: dict[str, type] = {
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
    **_DETAILS,
}
_REQUIRED = "action", "state", "expected"
_EXPECTED_SHAPE: dict[str, type] = {
    "set": dict,
    "appended": dict,
    "removed": list,
    "error": str,
    "result": object,
}


def as_data(recording: Recording) -> dict[str, Any]:
    types: Types = {}
    unknown: dict[str, Gap] = {}

    def written(place: str, values: dict[str, Value]) -> dict[str, Any]:
        for key, value in values.items():
            prefix = f"/{place}{pointer_step(key)}"
            types.update({prefix + pointer: name for pointer, name in value.types.items()})
            unknown.update({prefix + pointer: gap for pointer, gap in value.gaps.items()})
        return {key: value.plain for key, value in values.items() if value.plain is not ABSENT}

    before, after = recording.before.values, recording.after.values
    state, inputs = written("state", before), written("inputs", recording.inputs.values)
    changed = {key: value for key, value in after.items() if before.get(key) is not value}
    expected: dict[str, Any] = {"set": written("expected", changed), "appended": {}}
    for key, new in list(expected["set"].items()):
        old = state.get(key)
        if type(old) is type(new) is list and old and _same(new[: len(old)], old):
            expected["appended"][key] = expected["set"].pop(key)[len(old) :]
    expected |= {"removed": [key for key in before if key not in after], "error": recording.error}
    if recording.result is not None:
        expected["result"] = recording.result.plain
        unknown |= {f"/result{at}": gap for at, gap in recording.result.gaps.items()}
    for place, gap in (
        ("/state", recording.before.lacks_keys),
        ("/inputs", recording.inputs.lacks_keys),
        ("/calls", recording.calls_gap),
        ("/expected", recording.after.lacks_keys),
    ):
        unknown |= {place: gap} if gap else {}
    parts = {
        "burr_otel_case": VERSION,
        "note": _NOTE,
        **{name: getattr(recording, name) for name in ("app_id", "partition_key", "sequence_id")},
        **{name: getattr(recording, name) for name in ("action", *_DETAILS)},
        "expected": {name: part for name, part in expected.items() if part},
        "inputs": inputs,
        "state": state,
        "calls": recording.calls,
        "types": types,
        "unknown": {pointer: _gap_text(gap) for pointer, gap in unknown.items()},
    }
    return {name: part for name, part in parts.items() if part or part == 0 or name in _REQUIRED}


def _gap_text(gap: Gap) -> str:
    """Return the entry under `unknown` for a gap. One that was read from a case is unchanged."""
    return gap.detail if gap.kind is GapKind.LISTED_IN_CASE else describe(gap)


def _same(one: Any, other: Any) -> bool:
    return json.dumps(one) == json.dumps(other)


def write(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write the case. It is replaced whole or not at all, since `--accept` rewrites a test."""
    text = escaped(json.dumps(as_data(recording), ensure_ascii=False, indent=2)) + "\n"
    with unguarded():
        Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_output(path, text.encode(), "case")


def read(path: str | os.PathLike[str]) -> Recording:
    """Raises TraceError if the file is missing, is no case, or is damaged."""
    name, source = os.fspath(path), Path(path).expanduser()
    try:
        if source.stat().st_size > MAX_BYTES:
            raise TraceError(f"{name} is over {MAX_BYTES >> 20} MiB, which is the limit of a case.")
        data = json.loads(source.read_bytes())
        if type(data) is not dict or "burr_otel_case" not in data:
            raise TraceError(f"{name} is not a case. `burr-otel case` writes one.")
        if data["burr_otel_case"] != VERSION:
            version = data["burr_otel_case"]
            raise TraceError(f"{name} is a case of version {version!r}. Upgrade burr-otel.")
        return _recording(data)
    except OSError as error:
        raise TraceError(f"Cannot read {name}: {error.strerror}.") from None
    except TraceError:
        raise
    except (ValueError, RecursionError) as error:
        raise TraceError(f"The case {name} is damaged: {error}.") from None


def _checked(data: dict[str, Any], shape: dict[str, type], what: str) -> dict[str, Any]:
    """Without its nulls. A misspelt name would otherwise make a test that checks less."""
    found = {name: part for name, part in data.items() if part is not None}
    for name, part in found.items():
        if name not in shape:
            raise ValueError(f"{what} has {name!r}, and takes only {', '.join(shape)}")
        if not isinstance(part, shape[name]):
            raise ValueError(f"its {name!r} is not of the type {shape[name].__name__}")
    return found


def _recording(data: dict[str, Any]) -> Recording:
    data = _checked(data, _SHAPE | {"burr_otel_case": int, "note": str}, "it")
    if missing := [name for name in _REQUIRED if name not in data]:
        raise ValueError(f"it has no {missing[0]!r}")
    expected = _checked(data["expected"], _EXPECTED_SHAPE, "'expected'")
    types, calls = data.get("types", {}), data.get("calls", [])
    if not all(type(text) is str for text in (*types.values(), *data.get("unknown", {}).values())):
        raise ValueError("an entry of 'types' or 'unknown' is not text")
    unknown = {
        pointer: Gap(GapKind.LISTED_IN_CASE, detail=text)
        for pointer, text in data.get("unknown", {}).items()
    }
    for call in calls:
        _check_call(call)
    before = split(data["state"], types, unknown, "/state")
    changed = dict(expected.get("set", {}))
    for key, items in expected.get("appended", {}).items():
        if type(items) is not list or type(data["state"].get(key)) is not list:
            raise ValueError(f"{key!r} is appended to, and is not a list")
        changed[key] = data["state"][key] + items
    after = {key: value for key, value in before.items() if key not in expected.get("removed", ())}
    results = {"result": expected["result"]} if "result" in expected else {}
    return Recording(
        data.get("app_id", "case"),
        data.get("partition_key", ""),
        data.get("sequence_id", 0),
        data["action"],
        Known(before, unknown.get("/state")),
        Known(split(data.get("inputs", {}), types, unknown, "/inputs"), unknown.get("/inputs")),
        Known(after | split(changed, types, unknown, "/expected"), unknown.get("/expected")),
        split(results, {}, {k: v for k, v in unknown.items() if k[:7] == "/result"}).get("result"),
        expected.get("error"),
        calls,
        unknown.get("/calls"),
        *map(data.get, _DETAILS),
    )


def _check_call(call: Any) -> None:
    try:
        is_whole = type(call["function"]) is str and isinstance(call["arguments"], dict | None)
        is_whole &= call["arguments"] is not None or "/arguments" in ungrouped(call["types"])
        is_whole &= type(call.get("yielded", [])) is list and type(call.get("ended", 0)) is int
        is_whole &= type(call.get("raised", {})) is dict
        ungrouped(call.get("types", {}))
    except (TypeError, KeyError, AttributeError):
        is_whole = False
    if not is_whole:
        raise ValueError("a call needs its 'function', its 'arguments' and what it answered")
