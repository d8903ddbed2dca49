"""Finds, reads and writes the files of cases, and has the parts that both formats share.

Users read and edit these files, so values are plain JSON, and everything else about them is in two
tables that are keyed by JSON pointer. `types` names the types that JSON lacks, and `unknown` says
why a place is not known exactly. A function that reads a part raises `ValueError` if it is damaged.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValue
from burr_otel.history.recordings import Period
from burr_otel.notation.text import escaped, pointer_step
from burr_otel.notation.types import Types, ungrouped
from burr_otel.reading import TraceError
from burr_otel.reading.output import write_output
from burr_otel.replay.guard import unguarded

MAX_BYTES = 64 * 1024**2

_Case = TypeVar("_Case")


def cases_in(*places: str | os.PathLike[str]) -> list[str]:
    """Return the paths of the cases in `places`, each of which is a file or a folder.

    A folder gives the `.json` files at any depth in it, sorted, without the hidden ones.

    Raises:
        TraceError: A folder has no such file. A suite of no tests must not pass.
    """
    paths = []
    for place in places:
        folder = Path(place).expanduser()
        if not folder.is_dir():
            paths.append(os.fspath(place))
            continue
        found = [
            str(path)
            for path in sorted(folder.rglob("*.json"))
            if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
        if not found:
            raise TraceError(f"The folder {os.fspath(place)} has no case. Those end in .json.")
        paths += found
    return list(dict.fromkeys(paths))


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Write a case. The file is replaced whole or not at all, since `--accept` rewrites a test.

    Raises:
        TraceError: The case is too large to be read again, or the file cannot be written.
    """
    data = (escaped(json.dumps(content, ensure_ascii=False, indent=2)) + "\n").encode()
    if len(data) > MAX_BYTES:
        raise TraceError(f"The case would be over {MAX_BYTES >> 20} MiB, which is the limit.")
    with unguarded():
        Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_output(path, data, "case")


def read(
    path: str | os.PathLike[str], readers: Mapping[int, Callable[[dict[str, Any]], _Case]]
) -> _Case:
    """Return what the reader for the file's version makes of its JSON.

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
        if version not in list(readers):
            raise TraceError(f"{name} is a case of version {version!r}. Upgrade burr-otel.")
        return readers[version](data)
    except OSError as error:
        raise TraceError(f"Cannot read {name}: {error.strerror}.") from None
    except TraceError:
        raise
    except (ValueError, RecursionError) as error:
        raise TraceError(f"The case {name} is damaged: {error}.") from None


def period_to_json(period: Period | None) -> dict[str, Any]:
    """Return the fields that say when a step or a turn ran."""
    if period is None:
        return {}
    started = datetime.fromtimestamp(period.start, timezone.utc)
    return {
        "started": started.isoformat(),
        "seconds": round(period.seconds, 6),
        "utc_offset": period.utc_offset,
    }


def plain_values(values: dict[str, RecordedValue]) -> dict[str, Any]:
    """Return the values as plain JSON, without those that are wholly unknown."""
    return {key: value.plain for key, value in values.items() if value.plain is not WHOLLY_UNKNOWN}


def types_table(sections: dict[str, dict[str, RecordedValue]]) -> Types:
    """Return the `types` of the values in `sections`, which are keyed by their own pointers."""
    table = {}
    for section, values in sections.items():
        for key, value in values.items():
            for pointer, type_name in value.types.items():
                table[section + pointer_step(key) + pointer] = type_name
    return table


def unknown_table(
    sections: dict[str, dict[str, RecordedValue]], other_gaps: Mapping[str, Gap | None]
) -> dict[str, str]:
    """Return the `unknown` of the values in `sections`, followed by `other_gaps`."""
    gaps: dict[str, Gap | None] = {}
    for section, values in sections.items():
        for key, value in values.items():
            for pointer, gap in value.gaps.items():
                gaps[section + pointer_step(key) + pointer] = gap
    return {pointer: _gap_text(gap) for pointer, gap in {**gaps, **other_gaps}.items() if gap}


def _gap_text(gap: Gap) -> str:
    """Return the entry under `unknown` for a gap. A gap read from a case keeps its wording."""
    return gap.detail if gap.kind is GapKind.LISTED_IN_CASE else describe_gap(gap)


def checked_fields(
    data: Any, field_types: dict[str, type], label: str, required: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the fields of `data` that are not null, after checking their names and types."""
    if type(data) is not dict:
        raise ValueError(f"{label} is not an object")
    fields = {name: content for name, content in data.items() if content is not None}
    for name, content in fields.items():
        if name not in field_types:  # A misspelt name would make a test that checks less.
            raise ValueError(f"{label} has {name!r}, and takes only {', '.join(field_types)}")
        if not isinstance(content, field_types[name]):
            raise ValueError(f"its {name!r} is not of the type {field_types[name].__name__}")
    for name in required:
        if name not in fields:
            raise ValueError(f"{label} has no {name!r}")
    return fields


def tables_from_json(data: dict[str, Any]) -> tuple[Types, dict[str, Gap]]:
    """Return the table `types` of `data`, and the table `unknown` as gaps."""
    types, unknown = data.get("types", {}), data.get("unknown", {})
    if not all(type(entry) is str for entry in (*types.values(), *unknown.values())):
        raise ValueError("an entry of 'types' or 'unknown' is not text")
    gaps = {pointer: Gap(GapKind.LISTED_IN_CASE, detail=text) for pointer, text in unknown.items()}
    return types, gaps


def record_calls_from_json(data: dict[str, Any]) -> str:
    """Return which HTTP calls the hook recorded, according to `data`."""
    record_calls: str = data.get("record_calls", "none")
    if record_calls not in ("models", "http", "none"):
        raise ValueError("its 'record_calls' is not models, http or none")
    return record_calls


def period_from_json(data: dict[str, Any]) -> Period | None:
    """Return the period in the fields that `period_to_json` gave, if `data` has them."""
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
    utc_offset = data.get("utc_offset")
    if utc_offset is not None and abs(utc_offset) >= 24 * 3600:
        raise ValueError("its 'utc_offset' is not a number of seconds within a day")
    return Period(started.timestamp(), started.timestamp() + seconds, utc_offset)


def calls_from_json(data: dict[str, Any]) -> list[CallRecord]:
    """Return the external calls in `data`."""
    calls: list[CallRecord] = data.get("calls", [])
    if not all(map(_is_valid_call, calls)):
        raise ValueError("a call needs its 'function', its 'arguments' and what it answered")
    return calls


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
        and ("kind" not in call or type(call.get("returned", {})) is dict)
    )
