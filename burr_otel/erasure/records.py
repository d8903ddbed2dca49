"""Reduces a span to a `Record`, which has only what is needed to tell whose the span is.

Two other things in a trace file hold a user's values, and get records too. One is a log record that
a Collector wrote to the same file. The other is a *fragment*, which is the text of one span in a
damaged line.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading.formats import otlp
from burr_otel.reading.formats.erasure_marks import ByteRange
from burr_otel.reading.spans import AppKey, Span, SpanKey

# The ids of a link look like those of a span, so the pattern also matches whole lists of links.
_SPAN_START = re.compile(
    rb'"(?:links|references)"\s*:\s*\[(?:\s*,?\s*\{\s*"traceI[dD]"[^][]*(?:\[[^][]*\][^][]*)?\})*'
    rb'|\{\s*"traceI[dD]"\s*:\s*"(?P<trace>[\w+/=-]+)"\s*,\s*"spanI[dD]"\s*:\s*"(?P<span>[\w+/=-]+)"'
)
_TEXT = rb'\s*:\s*("(?:[^"\\]|\\.)*")'
_PARENT_ID = re.compile(rb'"parentSpanId"' + _TEXT)
_ATTRIBUTE_VALUE = rb'"[^{}]{0,200}?(?:\{\s*"stringValue"|"value")' + _TEXT
_APP_ID = re.compile(b'"' + re.escape(names.APP_ID.encode()) + _ATTRIBUTE_VALUE)
_PARTITION_KEY = re.compile(b'"' + re.escape(names.PARTITION_KEY.encode()) + _ATTRIBUTE_VALUE)
_START_TIME = re.compile(rb'"startTimeUnixNano"\s*:\s*"?(\d{1,19})')
_DOCUMENT_START = re.compile(rb'[\s\0]*(\{\s*"(resourceSpans|batches|data)"|\Z)')


class Record(NamedTuple):
    """What one span says about its owner. Its times are in nanoseconds since 1970."""

    parent: SpanKey
    app: AppKey | None = None
    role: str | None = None
    """The `Span.role`, or "fragment"."""
    start: int = 0
    end: int = 0
    sequence_id: int | None = None
    spawner_id: str | None = None
    """The id of the app that a run names as its spawning parent."""
    forked_from: AppKey | None = None
    experiment_id: str | None = None

    @property
    def is_evaluation(self) -> bool:
        """Whether the span is feedback, or the result of an experiment."""
        return self.role in ("feedback", "result")


class Fragment(NamedTuple):
    """The text of one span in a damaged line."""

    key: SpanKey
    record: Record
    place: ByteRange
    ids_end: int
    """The position after the last of the ids by which the span's owner is known."""


def record_of(span: Span) -> Record:
    """Return the record of a span that was read whole."""
    attributes = span.attributes
    if names.APP_ID not in attributes:
        return Record(span.parent)
    forked_from = None
    if names.FORK_APP_ID in attributes:
        forked_from = attributes.get(names.FORK_PARTITION_KEY, ""), attributes[names.FORK_APP_ID]
    return Record(
        span.parent,
        span.app_key,
        span.role,
        span.start,
        span.end,
        attributes.get(names.SEQUENCE_ID),
        attributes.get(names.SPAWN_APP_ID),
        forked_from,
        attributes.get(names.EXPERIMENT_ID),
    )


def key_of_span(span: dict[str, Any]) -> SpanKey:
    """Return the key of a span, or of a log record's span, as OTLP or Jaeger writes it."""
    trace_id = span.get("traceId") or span.get("traceID") or ""
    span_id = span.get("spanId") or span.get("spanID") or ""
    return otlp.hex_ids(trace_id, span_id)


def key_of_log(log_record: dict[str, Any]) -> SpanKey:
    """Return the key of a log record. All the log records of one span have the same key."""
    trace_id, span_id = key_of_span(log_record)
    return trace_id, f"logs of {span_id}"


def log_records_in(document: Any) -> Iterator[tuple[SpanKey, Record]]:
    """Yield a record for each log record in an OTLP document that was written within a span."""
    for resource in document.get("resourceLogs") or ():
        for scope in resource.get("scopeLogs") or ():
            for log_record in scope.get("logRecords") or ():
                if log_record.get("traceId"):
                    yield key_of_log(log_record), Record(parent=key_of_span(log_record))


def fragments_in(damaged: bytes) -> list[Fragment]:
    """Return the fragments in text that is not valid JSON. Each reaches to the next one."""
    starts = [match for match in _SPAN_START.finditer(damaged) if match["span"]]
    boundaries = [*(match.start() for match in starts), len(damaged)]
    return [
        _read_fragment(damaged, ids, ByteRange(*place))
        for ids, place in zip(starts, itertools.pairwise(boundaries), strict=True)
    ]


def is_only_start_of_document(damaged: bytes) -> bool:
    """Return whether some text before a line's first fragment holds no part of any span."""
    return bool(_DOCUMENT_START.match(damaged)) and not _APP_ID.search(damaged)


def _read_fragment(damaged: bytes, ids: re.Match[bytes], place: ByteRange) -> Fragment:
    parent_id, app_id, partition_key = matches = [
        pattern.search(damaged, *place) for pattern in (_PARENT_ID, _APP_ID, _PARTITION_KEY)
    ]
    trace_id = ids["trace"].decode()
    app = None
    if app_id is not None:
        app = _text_of(partition_key), _text_of(app_id)
    start_time = _START_TIME.search(damaged, *place)
    start = 0 if start_time is None else int(start_time[1])
    record = Record(_lenient_key(trace_id, _text_of(parent_id)), app, "fragment", start, start)
    ids_end = max(match.end() for match in (ids, *matches) if match is not None)
    return Fragment(_lenient_key(trace_id, ids["span"].decode()), record, place, ids_end)


def _text_of(match: re.Match[bytes] | None) -> str:
    if match is None:
        return ""
    try:
        return str(json.loads(match[1]))
    except ValueError:
        return ""


def _lenient_key(trace_id: str, span_id: str) -> SpanKey:
    try:
        return otlp.hex_ids(trace_id, span_id)
    except ValueError:  # An id is damaged, and no longer base64.
        return trace_id, span_id
