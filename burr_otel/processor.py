"""A span processor that lets users search other libraries' spans by app, session and action."""

from __future__ import annotations

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from burr_otel import faults, names
from burr_otel.recorder.open_span import innermost_open_span
from burr_otel.recorder.span_kinds import is_gen_ai_span


class StepAttributesProcessor(SpanProcessor):
    """A span processor that copies a step's identity to other libraries' spans inside the step.

    Those spans get the session id, the app id, any partition key and the action's name. A call of
    a model, a tool or a retriever also gets `gen_ai.conversation.id`. An attribute that the span
    has already is never replaced.

    `configure()` installs this processor. Add it yourself if you set up your own provider.
    """

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Add the attributes to `span`, if another library is starting it inside a step."""
        scope = span.instrumentation_scope
        scope_name = scope.name if scope else ""
        if scope_name == names.SCOPE:
            return
        with faults.contained():
            enclosing = innermost_open_span(parent_context)
            if enclosing is None:
                return
            existing, shared = span.attributes or {}, enclosing.shared_attributes
            # Other spans do not get the conversation id, because Langfuse and Jaeger would then
            # display them as model calls.
            if shared and is_gen_ai_span(span.name, scope_name, existing):
                shared = shared | {names.CONVERSATION: shared[names.APP_ID]}
            missing = {name: value for name, value in shared.items() if name not in existing}
            span.set_attributes(missing)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Return True, because older SDKs stop flushing at the first processor that does not."""
        return True
