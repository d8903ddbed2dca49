"""Reads OTLP JSON: our own trace file, a Collector's, and the responses of Jaeger's v3 API.

OTLP nests spans as `resourceSpans[].scopeSpans[].spans[]`. A resource is the process that made
the spans, and a scope is the library.
"""

from __future__ import annotations

import base64
from typing import Any

Resource = dict[str, Any]
"""One entry of OTLP's `resourceSpans`."""

_TRACE_ID_DIGITS = 32
_SPAN_ID_DIGITS = 16


def convert(document: dict[str, Any]) -> list[Resource] | None:
    """Return the resources of an OTLP export request, or None if `document` is not one."""
    request = document.get("result", document)  # Jaeger's API wraps the request in "result".
    # A Collector may write metrics and logs to the same file. They are valid, but hold no spans.
    if not request or "resourceMetrics" in request or "resourceLogs" in request:
        return []
    if "resourceSpans" not in request:
        return None
    return list(request["resourceSpans"])


def normalize_ids(resource: Resource) -> None:
    """Rewrite the ids of the spans and links in `resource` as lowercase hex of full length."""
    for scope in resource.get("scopeSpans") or ():
        for span in scope.get("spans") or ():
            links = span.get("links") or ()
            for span_or_link in (span, *links):
                span_or_link["traceId"] = _to_hex(span_or_link.get("traceId", ""), _TRACE_ID_DIGITS)
                span_or_link["spanId"] = _to_hex(span_or_link.get("spanId", ""), _SPAN_ID_DIGITS)
            if parent_id := span.get("parentSpanId"):
                span["parentSpanId"] = _to_hex(parent_id, _SPAN_ID_DIGITS)


def hex_ids(trace_id: str, span_id: str) -> tuple[str, str]:
    """Return a trace id and a span id as `normalize_ids` would write them."""
    return _to_hex(trace_id, _TRACE_ID_DIGITS), _to_hex(span_id, _SPAN_ID_DIGITS)


def _to_hex(id_text: str, digits: int) -> str:
    # Protobuf's own JSON writes ids in base64, in the standard or the URL-safe alphabet.
    # In base64, both a 16-byte trace id and an 8-byte span id end in "=".
    if id_text.endswith("="):
        return base64.b64decode(id_text.replace("-", "+").replace("_", "/")).hex()
    return id_text.lower().zfill(digits)
