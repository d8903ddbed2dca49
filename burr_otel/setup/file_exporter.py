"""Appends spans to a file as OTLP JSON, one request a line."""

from __future__ import annotations

import base64
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult


def _value(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    return {} if value is None else {"arrayValue": {"values": [_value(item) for item in value]}}


def _pairs(attributes: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in (attributes or {}).items()]


def _attributes(holder: Any) -> dict[str, Any]:
    dropped = (
        {"droppedAttributesCount": holder.dropped_attributes} if holder.dropped_attributes else {}
    )
    return {"attributes": _pairs(holder.attributes), **dropped}


def _ids(span: Any) -> dict[str, str]:
    return {"traceId": f"{span.trace_id:032x}", "spanId": f"{span.span_id:016x}"}


def _span(span: ReadableSpan) -> dict[str, Any]:
    status = {"code": span.status.status_code.value, "message": span.status.description}
    fields = {
        "parentSpanId": span.parent and f"{span.parent.span_id:016x}",
        "name": span.name,
        "kind": span.kind.value + 1,
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        **_attributes(span),
        "events": [
            {"timeUnixNano": str(event.timestamp), "name": event.name, **_attributes(event)}
            for event in span.events
        ],
        "links": [_ids(link.context) | _attributes(link) for link in span.links],
        "droppedEventsCount": span.dropped_events,
        "droppedLinksCount": span.dropped_links,
        "status": {name: value for name, value in status.items() if value},
    }
    return _ids(span.context) | {name: value for name, value in fields.items() if value}


def encode(spans: Sequence[ReadableSpan]) -> dict[str, Any]:
    by_resource: dict[int, tuple[Any, dict[Any, list[Any]]]] = {}
    for span in spans:
        scopes = by_resource.setdefault(id(span.resource), (span.resource, {}))[1]
        scope = span.instrumentation_scope
        scopes.setdefault((scope.name, scope.version) if scope else ("", ""), []).append(
            _span(span)
        )
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _pairs(resource.attributes)},
                "scopeSpans": [
                    {"scope": {"name": name, "version": version or ""}, "spans": encoded}
                    for (name, version), encoded in scopes.items()
                ],
            }
            for resource, scopes in by_resource.values()
        ]
    }


class FileExporter(SpanExporter):
    """Several processes may share the file, since each batch is one appending write."""

    def __init__(self, path: str) -> None:
        self._path = path

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        line = json.dumps(encode(spans), separators=(",", ":")).encode() + b"\n"
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with open(
            self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # an earlier writer was killed mid-line
                    line = b"\n" + line
            file.write(line)
        return SpanExportResult.SUCCESS
