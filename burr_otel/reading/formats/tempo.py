"""Converts a trace from Tempo's API, or one downloaded from Grafana, to OTLP.

Such a trace is OTLP already, but some of its keys have the names of an early version of OTLP.
"""

from __future__ import annotations

from typing import Any

from burr_otel.reading.formats import otlp


def convert(document: dict[str, Any]) -> list[otlp.Resource] | None:
    """Return the resources of a Tempo trace, or None if `document` is not one."""
    if isinstance(document.get("trace"), dict):  # Version 2 of Tempo's API wraps current OTLP.
        return otlp.convert(document["trace"])
    if "batches" not in document:
        return None
    resources = list(document["batches"])
    for resource in resources:
        for scope in resource.pop("instrumentationLibrarySpans", None) or ():
            scope["scope"] = scope.pop("instrumentationLibrary", {})
            resource.setdefault("scopeSpans", []).append(scope)
    return resources
