"""How a step's span is found again: by the W3C trace context in its annotations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanContext
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from burr_otel import names
from burr_otel.payload.budget import Attributes

TRACEPARENT = "traceparent"
WRONG_STATE = "burr_otel.wrong_state"
"""Set when the host stored a state other than the one that the step's span shows."""

# The global propagator is not used, because a checkpoint's format must not depend on a setting.
_PROPAGATOR = TraceContextTextMapPropagator()


def write_span(annotations: dict[str, str], within: Context | None, is_sampled: bool) -> None:
    """Write the ids of the current span of `within` into `annotations`, unless they are invalid."""
    # The propagator gets a dict of its own, because it may also write a `tracestate`.
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers, within)
    if headers:
        # The last two digits are flags. Newer SDKs set a second flag, which a link does not need.
        annotations[TRACEPARENT] = headers[TRACEPARENT][:-2] + ("01" if is_sampled else "00")


def read_span(annotations: Mapping[str, str] | None) -> SpanContext | None:
    """Return the ids of the span that `annotations` name, or None if they name no valid span."""
    if not annotations or TRACEPARENT not in annotations:
        return None
    extracted = _PROPAGATOR.extract({TRACEPARENT: str(annotations[TRACEPARENT])}, Context())
    span = trace.get_current_span(extracted).get_span_context()
    return span if span.is_valid else None


@dataclass(slots=True)
class PreviousStep:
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
