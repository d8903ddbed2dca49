"""Appends spans to a file in OTLP's JSON format, with one export request on each line."""

from __future__ import annotations

import base64
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult


def _encode_value(value: Any) -> dict[str, Any]:
    """Encode an attribute's value as an OTLP `AnyValue`."""
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        if math.isfinite(value):
            return {"doubleValue": value}
        return {"doubleValue": json.dumps(value)}  # OTLP has strings for "NaN" and "Infinity".
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _encode_mapping(value)}}
    if value is None:
        return {}
    return {"arrayValue": {"values": [_encode_value(item) for item in value]}}


def _encode_mapping(mapping: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": _encode_value(value)} for key, value in (mapping or {}).items()]


def _attribute_fields(source: Any) -> dict[str, Any]:
    """Return the JSON fields for the attributes of a span, an event or a link."""
    fields: dict[str, Any] = {"attributes": _encode_mapping(source.attributes)}
    if source.dropped_attributes:
        fields["droppedAttributesCount"] = source.dropped_attributes
    return fields


def _id_fields(span_context: Any) -> dict[str, str]:
    return {"traceId": f"{span_context.trace_id:032x}", "spanId": f"{span_context.span_id:016x}"}


def _encode_span(span: ReadableSpan) -> dict[str, Any]:
    """Encode a span. Its fields that are empty or zero are left out, as OTLP allows."""
    status = {"code": span.status.status_code.value, "message": span.status.description}
    fields = {
        "parentSpanId": span.parent and f"{span.parent.span_id:016x}",
        "name": span.name,
        "kind": span.kind.value + 1,  # OTLP numbers the kinds from 1, and the Python API from 0.
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        **_attribute_fields(span),
        "events": [
            {"timeUnixNano": str(event.timestamp), "name": event.name, **_attribute_fields(event)}
            for event in span.events
        ],
        "links": [_id_fields(link.context) | _attribute_fields(link) for link in span.links],
        "droppedEventsCount": span.dropped_events,
        "droppedLinksCount": span.dropped_links,
        "status": {name: value for name, value in status.items() if value},
    }
    return _id_fields(span.context) | {name: value for name, value in fields.items() if value}


def encode(spans: Sequence[ReadableSpan]) -> dict[str, Any]:
    """Return `spans` as one OTLP export request, ready for `json.dumps`.

    OTLP groups spans by resource, and then by the instrumentation scope that created them.
    """
    # The resources are keyed by `id`, and the scopes by name and version.
    resources: dict[int, tuple[Any, dict[Any, list[Any]]]] = {}
    for span in spans:
        _, spans_by_scope = resources.setdefault(id(span.resource), (span.resource, {}))
        scope = span.instrumentation_scope
        scope_key = (scope.name, scope.version) if scope else ("", "")
        spans_by_scope.setdefault(scope_key, []).append(_encode_span(span))

    resource_spans = []
    for resource, spans_by_scope in resources.values():
        scope_spans = [
            {"scope": {"name": name, "version": version or ""}, "spans": encoded_spans}
            for (name, version), encoded_spans in spans_by_scope.items()
        ]
        encoded_resource = {"attributes": _encode_mapping(resource.attributes)}
        resource_spans.append({"resource": encoded_resource, "scopeSpans": scope_spans})
    return {"resourceSpans": resource_spans}


def _open_privately(path: str, flags: int) -> int:
    """Open a file. If it is new, make it accessible to its owner only."""
    return os.open(path, flags, 0o600)


class FileExporter(SpanExporter):
    """A span exporter that appends each batch to the file at `path` as one line of JSON.

    Several processes can share the file, because each batch is appended in a single write.
    """

    def __init__(self, path: str) -> None:
        self._path = path

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        line = json.dumps(encode(spans), separators=(",", ":")).encode() + b"\n"
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with open(self._path, "a+b", opener=_open_privately) as file:
            # An earlier writer may have been killed in the middle of a line. This batch must
            # start on a new line, or it would be unreadable too.
            if file.tell() > 0:
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    line = b"\n" + line
            file.write(line)
        return SpanExportResult.SUCCESS
