"""How a step's span is found again: by the W3C trace context in its annotations."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from opentelemetry.trace import Link, SpanContext, TraceFlags

from burr_otel import names
from burr_otel.payload.budget import Attributes

TRACEPARENT = "traceparent"
WRONG_STATE = "burr_otel.wrong_state"
"""Set when the host stored a state other than the one that the step's span shows."""

_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")


def traceparent(span: SpanContext) -> str:
    ids = span.trace_id.to_bytes(16, "big").hex(), span.span_id.to_bytes(8, "big").hex()
    return f"00-{ids[0]}-{ids[1]}-{'01' if span.trace_flags & 1 else '00'}"


def span_in(annotations: Mapping[str, str] | None) -> SpanContext | None:
    found = _TRACEPARENT.fullmatch(str((annotations or {}).get(TRACEPARENT)))
    if found is None:
        return None
    span = SpanContext(int(found[1], 16), int(found[2], 16), True, TraceFlags(int(found[3], 16)))
    return span if span.is_valid else None


@dataclass(slots=True)
class Previous:
    """The step whose state the next one starts from."""

    kind: str
    app_id: str
    sequence_id: int | None
    span: SpanContext | None

    def links(self) -> list[Link]:
        if self.span is None or not self.span.trace_flags.sampled:
            return []
        return [Link(self.span, {names.ORIGIN_KIND: self.kind})]

    def attributes(self) -> Attributes:
        """Jaeger shows no attributes of a link, so the span repeats them."""
        found: Attributes = {names.ORIGIN_KIND: self.kind, names.ORIGIN_APP_ID: self.app_id}
        if self.sequence_id is not None:
            found[names.ORIGIN_SEQUENCE_ID] = self.sequence_id
        if self.span is not None and self.span.trace_flags.sampled:
            found[names.ORIGIN_TRACE_ID] = f"{self.span.trace_id:032x}"
            found[names.ORIGIN_SPAN_ID] = f"{self.span.span_id:016x}"
        return found
