"""Makes other libraries' spans findable by conversation."""

from __future__ import annotations

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from burr_otel import faults, names
from burr_otel.recorder.open_span import innermost_open_span
from burr_otel.recorder.span_kinds import is_model_call


class StepAttributesProcessor(SpanProcessor):
    """Puts the session id, the app id and the action on other libraries' spans inside a step.

    A call to a model gets `gen_ai.conversation.id` too.
    """

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        source = span.instrumentation_scope
        if source is not None and source.name == names.SCOPE:
            return
        with faults.contained():
            if (scope := innermost_open_span(parent_context)) is not None:
                own, shared = span.attributes or {}, scope.shared
                # Langfuse and Jaeger would take any span that has it for a model's.
                if shared and is_model_call(span.name, source.name if source else "", own):
                    shared = shared | {names.CONVERSATION: shared[names.APP_ID]}
                span.set_attributes({k: v for k, v in shared.items() if k not in own})

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Older SDKs stop flushing at the first processor that does not answer True."""
        return True
