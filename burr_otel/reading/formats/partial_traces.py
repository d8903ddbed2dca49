"""Notices that a backend has returned only a part of a trace, because the trace was too large.

Jaeger's v3 API says so in an attribute of one span. The converters of other formats put what their
backend says into a span's attributes too, so that one check serves them all.
"""

from __future__ import annotations

import re
from typing import Any

JAEGER_WARNINGS = "@jaeger@warnings"
TEMPO_STATUS = "@tempo@status"
PARTIAL = "PARTIAL"

ATTRIBUTES = frozenset({JAEGER_WARNINGS, TEMPO_STATUS})

# Jaeger has only the words of a warning. Its others, such as that of clock skew, mean no loss.
_JAEGER_LIMIT_WARNING = re.compile(r"trace has more than \d+ spans")


def why_partial(attributes: dict[str, Any]) -> str | None:
    """Return a sentence on why the trace of a span with these attributes is partial, or None."""
    if attributes.get(TEMPO_STATUS) == PARTIAL:
        return "Tempo returned only a part of it. Raise max_bytes_per_trace, and fetch it again."
    if _JAEGER_LIMIT_WARNING.search(str(attributes.get(JAEGER_WARNINGS))):
        return "Jaeger returned only its first spans. Raise max_trace_size, and fetch it again."
    return None


def mark(otlp_span: dict[str, Any], name: str, text: str) -> None:
    """Give an OTLP span one of `ATTRIBUTES`."""
    attribute = {"key": name, "value": {"stringValue": text}}
    otlp_span["attributes"] = [*(otlp_span.get("attributes") or ()), attribute]
