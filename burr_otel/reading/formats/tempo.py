"""What Tempo's API answers and Grafana downloads: OTLP, under its former names."""

from __future__ import annotations

from typing import Any

from burr_otel.reading.formats import otlp


def resources(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    if isinstance(document.get("trace"), dict):  # the second version of the API
        return otlp.resources(document["trace"])
    if "batches" not in document:
        return None
    for batch in document["batches"]:
        for scope in batch.pop("instrumentationLibrarySpans", None) or ():
            scope["scope"] = scope.pop("instrumentationLibrary", {})
            batch.setdefault("scopeSpans", []).append(scope)
    return otlp.resources({"resourceSpans": document["batches"]})
