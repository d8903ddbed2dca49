"""Links a step's span to the span of the step before it, even across processes.

Each step writes the ids of its span into its annotations, as a W3C `traceparent` text. The
runtime stores the annotations with the checkpoint and gives them to sub-applications. An app that
is resumed, forked or spawned reads the ids back from there.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanContext
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from burr_otel import names
from burr_otel.payload.fit.budget import Attributes

TRACEPARENT = "traceparent"
WRONG_STATE = "burr_otel.wrong_state"
"""An annotation that says that the checkpoint's state is not the one that the step's span shows."""

# The global propagator is not used, because a checkpoint's format must not depend on a setting.
_PROPAGATOR = TraceContextTextMapPropagator()


def write_span(annotations: dict[str, str], span: SpanContext) -> None:
    """Write the ids of a span into `annotations`, if they are valid."""
    if span.is_valid:
        # The last two digits are flags. Newer SDKs set one more than "sampled". It is left out,
        # so that the stored text is the same with every SDK.
        flags = "01" if span.trace_flags.sampled else "00"
        annotations[TRACEPARENT] = f"00-{span.trace_id:032x}-{span.span_id:016x}-{flags}"


def read_span(annotations: Mapping[str, str] | None) -> SpanContext | None:
    """Return the ids of the span that `annotations` name, or None if they name no valid span."""
    if not annotations or TRACEPARENT not in annotations:
        return None
    context = _PROPAGATOR.extract({TRACEPARENT: str(annotations[TRACEPARENT])}, Context())
    span = trace.get_current_span(context).get_span_context()
    if not span.is_valid:
        return None
    return span


@dataclass(slots=True)
class PreviousStep:
    """The step whose state the next step starts from."""

    kind: str
    """How the next step follows this one: "resume", "retry" or "fork"."""
    app_id: str
    sequence_id: int | None
    span: SpanContext | None
    """The ids of this step's span, or None if it had no span."""

    def links(self) -> list[Link]:
        """Return the next step's link to this step, or no link if this step was not exported."""
        if self.span is None or not self.span.trace_flags.sampled:
            return []
        return [Link(self.span, {names.ORIGIN_KIND: self.kind})]

    def attributes(self) -> Attributes:
        """Return the `burr.origin.*` attributes for the next step's span.

        They repeat what the link says, because Jaeger does not show a link's attributes.
        """
        attributes: Attributes = {names.ORIGIN_KIND: self.kind, names.ORIGIN_APP_ID: self.app_id}
        if self.sequence_id is not None:
            attributes[names.ORIGIN_SEQUENCE_ID] = self.sequence_id
        if self.span is not None and self.span.trace_flags.sampled:
            attributes[names.ORIGIN_TRACE_ID] = f"{self.span.trace_id:032x}"
            attributes[names.ORIGIN_SPAN_ID] = f"{self.span.span_id:016x}"
        return attributes
