"""OTLP JSON: our own file, a Collector's, and the answers of Jaeger's v3 API."""

from __future__ import annotations

import base64
from typing import Any


def resources(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    request = document.get("result", document)
    if not request or "resourceMetrics" in request or "resourceLogs" in request:
        return []
    if "resourceSpans" not in request:
        return None
    for resource in request["resourceSpans"]:
        for scope in resource.get("scopeSpans") or ():
            for span in scope.get("spans") or ():
                for holder in (span, *(span.get("links") or ())):
                    holder["traceId"] = _hex(holder.get("traceId", ""), 32)
                    holder["spanId"] = _hex(holder.get("spanId", ""), 16)
                if parent := span.get("parentSpanId"):
                    span["parentSpanId"] = _hex(parent, 16)
    return list(request["resourceSpans"])


def _hex(written: str, digits: int) -> str:
    """Protobuf's own JSON has ids in base64, of either alphabet. Both lengths end in `=`."""
    if written.endswith("="):
        return base64.b64decode(written.replace("-", "+").replace("_", "/")).hex()
    return written.lower().zfill(digits)
