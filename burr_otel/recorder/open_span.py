"""The base class of the run, step and block spans, and the helpers that they share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer

from burr_core.errors import CheckpointConflictError
from burr_core.visibility.external import current_stub, is_dry_run
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import clip, size
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.errors import Failure
from burr_otel.payload.fit.inputs_and_outputs import preview_attributes
from burr_otel.payload.redact.known_secrets import known_secrets
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.span_kinds import infer_span_kind

# A preview takes two attributes: one for its text and one for its MIME type.
INPUT = (names.INPUT, names.INPUT_TYPE)
OUTPUT = (names.OUTPUT, names.OUTPUT_TYPE)

_OPEN_SPAN_KEY = context.create_key("burr_otel.scope")
_EVENT_OVERHEAD_BYTES = 96
_NO_LIMIT = 1 << 30


def innermost_open_span(within: Context | None = None) -> OpenSpan | None:
    """Return the innermost run, step or block of a context, by default of the current one."""
    open_span = context.get_value(_OPEN_SPAN_KEY, within)
    if isinstance(open_span, OpenSpan):
        return open_span
    return None


def is_suppressed(current: Context) -> bool:
    """Return whether tracing is turned off, by `suppress_instrumentation()` or by a replay."""
    if current.get("suppress_instrumentation"):
        return True
    return is_dry_run() and tracer_of_experiment() is None


def tracer_of_experiment() -> Tracer | None:
    """Return the tracer that keeps a running experiment's spans away from the app's exporters."""
    return getattr(current_stub(), "tracer", None)


class OpenSpan:
    """An OpenTelemetry span that has started, with the data that is needed to end it.

    The object is stored in the OpenTelemetry context next to its span. That is how code that runs
    under another library's span can still find the run, step or block that it belongs to.
    """

    is_recording = False
    """True once `enter` has been given a span that keeps its attributes."""
    app: TracedApp
    span: Span
    context: Context | None = None
    """The context in which this span is current. `leave` resets it to None."""
    outer: OpenSpan | None = None
    """The run, step or block that contains this one."""
    content: Content | None = None
    """The user's values that will be written on the span when it ends."""
    failure: Failure | None = None
    """The redacted form of the error that `record_error` was given."""
    _inner_errors: tuple[BaseException, ...] = ()
    """The last 64 errors of the spans directly inside this one. Their stacks are exported there."""
    _inner_secrets: frozenset[str] = frozenset()
    """The secrets known to inner spans that failed. Their errors may reach this span too."""

    @property
    def shared_attributes(self) -> Attributes:
        """The attributes that `StepAttributesProcessor` copies to other libraries' spans inside."""
        return {}

    def count_child_run(self, run: OpenSpan) -> None:
        """Note that another app's run has started within this span. Only a step keeps count."""

    def enter(self, span: Span, parent: Context, current: Context) -> None:
        """Make `span` the current span.

        Args:
            span: A span that has just been started.
            parent: The context that the span was started in.
            current: The context that is current now, which `leave` restores.
        """
        self.span, self._context_before, self.is_recording = span, current, span.is_recording()
        self.outer = parent.get(_OPEN_SPAN_KEY)  # type: ignore[assignment]
        self.context = trace.set_span_in_context(span, Context({**parent, _OPEN_SPAN_KEY: self}))
        context.attach(self.context)

    def leave(self) -> None:
        """Restore the context from before `enter`, without ending the span."""
        # The usual `context.detach(token)` would fail for a generator that ends in a different
        # context from the one that it started in, so the old context is attached again instead.
        if context.get_current() is self.context or self.is_current():
            context.attach(self._context_before)
        # The context refers to this object, and only the garbage collector could free that cycle.
        self.context = None

    def close(self) -> None:
        """Restore the context from before `enter`, and end the span."""
        self.leave()
        self.span.end()

    def is_current(self) -> bool:
        """Return whether the current span is this span or one inside it."""
        open_span = innermost_open_span()
        while open_span is not None and open_span is not self:
            open_span = open_span.outer
        return open_span is self

    def context_for_child(self, current: Context) -> Context:
        """Return the context in which to start a span that must lie inside this span.

        That is `current` itself if it is already inside this span. Otherwise it is a copy of
        `current` in which this span is the current one.
        """
        if self.is_current():
            return current
        with_self = context.set_value(_OPEN_SPAN_KEY, self, current)
        return trace.set_span_in_context(self.span, with_self)

    def _sdk_length_limit(self, limit_name: str) -> int:
        """Return one of the SDK's limits on the length of an attribute.

        The SDK truncates a longer value blindly, which would break JSON. It has no public way to
        read its limits, so this reads a private attribute.
        """
        limit = getattr(getattr(self.span, "_limits", None), limit_name, None)
        if type(limit) is int:
            return limit
        return _NO_LIMIT

    def set_preview(self, attribute_names: tuple[str, str], rendered: Any, max_bytes: int) -> int:
        """Set a short preview of the span's input or output, and return the bytes used.

        If the user has logged an attribute of the same name, that one is kept instead.

        Args:
            attribute_names: `INPUT` or `OUTPUT`.
            rendered: The value to preview, already rendered and redacted.
            max_bytes: The size to truncate the preview to.
        """
        value_name = attribute_names[0]
        if self.content is not None and value_name in self.content.logged():
            return 0
        max_bytes = min(max_bytes, self._sdk_length_limit("max_span_attribute_length"))
        attributes = preview_attributes(rendered, *attribute_names, max_bytes)
        if HIDDEN in attributes.get(value_name, ""):
            attributes[names.REDACTED] = True
        self.span.set_attributes(attributes)
        return otlp_size(attributes)

    def write_content(
        self, content: Content, bytes_left: int, tracer: Tracer, app_attributes: Attributes
    ) -> None:
        """Write `content` on the span, using at most `bytes_left`.

        A value that does not fit is truncated here. Its full text is sent in pieces, on child
        spans called continuations, which `tracer` starts and which carry `app_attributes`.
        """
        limit = self._sdk_length_limit("max_span_attribute_length")
        attributes = content.attributes(bytes_left, limit)
        if content.logged():
            span_kind = infer_span_kind(attributes)
            if span_kind:
                attributes[names.SPAN_KIND] = span_kind
        pieces: Iterable[Attributes] = ()
        if names.TRUNCATED in attributes:
            # This call also adds to `attributes`, so it must come before they are set.
            pieces = content.continuations(attributes, app_attributes, bytes_left, limit)
        self.span.set_attributes(attributes)
        for piece in pieces:
            within = self.context_for_child(context.get_current())
            parent = trace.set_span_in_context(self.span, within)
            tracer.start_span(names.CONTINUATION, parent, attributes=piece).end()

    def record_error(
        self,
        settings: Settings,
        error: BaseException,
        secret_sources: Iterable[Mapping[Any, Any]],
        bytes_left: int,
    ) -> int:
        """Mark the span as failed, and return the bytes used.

        Every span that an error passes through gets the error status. Only the innermost one gets
        the `exception` event, which holds the stack trace.

        Args:
            settings: The rules for redacting the error's text.
            error: The error that was raised.
            secret_sources: States and inputs whose secrets the error's text might repeat.
            bytes_left: The bytes that the span has left, of which the error takes a share.
        """
        attributes: Attributes = {names.ERROR_TYPE: clip(type(error).__qualname__, 64)}
        if isinstance(error, CheckpointConflictError):
            # A child's conflict passes through its parent's spans too, but is not about the parent.
            is_own = self.app.identity.clip(error.app_id) == self.app.identity.app_id
            if is_own and error.newest_sequence_id is not None:
                attributes[names.CONFLICT_SEQUENCE_ID] = error.newest_sequence_id
        self.span.set_attributes(attributes)
        redacted_values = self.content.secrets() if self.content else []
        secrets = self._inner_secrets | known_secrets(settings, secret_sources, redacted_values)
        secrets = secrets.union(self.app.secrets.credentials)
        failure = self.failure = Failure(settings, error, secrets)
        description = failure.description(min(256, bytes_left // 8))
        bytes_used = otlp_size(attributes) + size(description)
        event = None
        if not any(error is inner_error for inner_error in self._inner_errors):
            limit = self._sdk_length_limit("max_attribute_length")
            event_bytes = max(bytes_left * 2 // 5 - _EVENT_OVERHEAD_BYTES, 0)
            event = failure.event(event_bytes, limit)
            bytes_used += otlp_size(event) + len("exception")
        self.write_error(description, event)
        if self.outer is not None:
            self.outer._inner_errors = (*self.outer._inner_errors[-63:], error)
            self.outer._inner_secrets |= secrets
        if failure.redacted:
            self.span.set_attribute(names.REDACTED, True)
        return bytes_used

    def write_error(
        self, description: str, event: Attributes | None, timestamp: int | None = None
    ) -> None:
        """Set the error status, and add the `exception` event if there is one."""
        self.span.set_status(StatusCode.ERROR, description)
        if event is not None:
            self.span.add_event("exception", event, timestamp)
