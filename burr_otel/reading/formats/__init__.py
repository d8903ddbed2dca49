"""One reader for each JSON format of traces. Each gives OTLP's `resourceSpans`, with hex ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from burr_otel.reading.formats import jaeger, otlp, tempo, unsupported

Resource = dict[str, Any]
"""One entry of OTLP's `resourceSpans`."""

_READERS = otlp.resources, tempo.resources, jaeger.resources


def resources_in(document: Any) -> Iterator[Resource]:
    """Those of a JSON value in any format that is read, or of a list of such values."""
    for value in document if isinstance(document, list) else [document]:
        for read in _READERS:
            if (found := read(value)) is not None:
                yield from found
                break
        else:
            unsupported.refuse_json(value)
            raise KeyError("resourceSpans")


def spans_in(resource: Resource) -> Iterator[tuple[dict[str, Any], str | None]]:
    """Each with the version of its scope."""
    for scope in resource.get("scopeSpans") or ():
        version = (scope.get("scope") or {}).get("version")
        yield from ((span, version) for span in scope.get("spans") or ())
