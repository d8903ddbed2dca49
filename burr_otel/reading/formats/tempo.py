"""Converts a trace from Tempo's API, or one downloaded from Grafana, to OTLP.

Such a trace is OTLP already, but some of its keys have the names of an early version of OTLP.
"""

from __future__ import annotations

from typing import Any

from burr_otel.reading.errors import UnsupportedFormat
from burr_otel.reading.formats import otlp, partial_traces

_PARTIAL_STATUSES = "PARTIAL", 1  # Protobuf's JSON may give the name or the number.


def convert(document: dict[str, Any]) -> list[otlp.Resource] | None:
    """Return the resources of a Tempo trace, or None if `document` is not one."""
    if isinstance(document.get("trace"), dict):  # Version 2 of Tempo's API wraps current OTLP.
        resources = otlp.convert(document["trace"])
        if document.get("status") in _PARTIAL_STATUSES:
            _mark_as_partial(resources or [])
        return resources
    if "batches" not in document:
        return None
    resources = list(document["batches"])
    for resource in resources:
        for scope in resource.pop("instrumentationLibrarySpans", None) or ():
            scope["scope"] = scope.pop("instrumentationLibrary", {})
            resource.setdefault("scopeSpans", []).append(scope)
    return resources


def _mark_as_partial(resources: list[otlp.Resource]) -> None:
    """Mark every span, so that an export of only some of them keeps the mark."""
    scopes = [scope for resource in resources for scope in resource.get("scopeSpans") or ()]
    spans = [span for scope in scopes for span in scope.get("spans") or ()]
    if not spans:
        raise UnsupportedFormat("a partial answer from Tempo, with no spans", "Fetch it again.")
    for span in spans:
        partial_traces.mark(span, partial_traces.TEMPO_STATUS, partial_traces.PARTIAL)
