"""One of our spans, from its start, through being current, to its end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer

from burr_core.visibility.external import current_stand_in
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import clip, size
from burr_otel.payload.budget import Attributes, weigh
from burr_otel.payload.content import Content
from burr_otel.payload.errors import Failure
from burr_otel.payload.glimpses import glimpse
from burr_otel.payload.known_secrets import known_secrets
from burr_otel.payload.settings import Settings
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.span_kinds import logged_kind

INPUT, OUTPUT = (names.INPUT, names.INPUT_TYPE), (names.OUTPUT, names.OUTPUT_TYPE)

_SCOPE = context.create_key("burr_otel.scope")
_EVENT_OVERHEAD = 96
_NO_LIMIT = 1 << 30


def innermost_open_span(within: Context | None = None) -> OpenSpan | None:
    scope = context.get_value(_SCOPE, within)
    return scope if isinstance(scope, OpenSpan) else None


def is_suppressed(current: Context) -> bool:
    """Whether this is within OpenTelemetry's `suppress_instrumentation()`, or a replay."""
    return bool(current.get("suppress_instrumentation") or current_stand_in())


class OpenSpan:
    """What the handles of a run, a step and a block have in common."""

    is_recording = False
    app: TracedApp
    span: Span
    context: Context | None = None
    outer: OpenSpan | None = None
    content: Content | None = None
    failure: Failure | None = None
    _shown: tuple[BaseException, ...] = ()
    _secrets: frozenset[str] = frozenset()
    """Those that inner spans knew of when they failed, since the error travels outward."""

    @property
    def shared(self) -> Attributes:
        """What other libraries' spans within this one may be given."""
        return {}

    def enter(self, span: Span, parent: Context, current: Context) -> None:
        """Make the span current. `leave` goes back to `current`."""
        self.span, self._before, self.is_recording = span, current, span.is_recording()
        self.outer = parent.get(_SCOPE)  # type: ignore[assignment]
        self.context = trace.set_span_in_context(span, Context({**parent, _SCOPE: self}))
        context.attach(self.context)

    def leave(self) -> None:
        """Stop being current. A token would fail for a generator that ends in another context."""
        if context.get_current() is self.context or self.is_current():
            context.attach(self._before)
        self.context = None  # it refers back to this, and a cycle would wait for the collector

    def close(self) -> None:
        """Stop being current, and end the span."""
        self.leave()
        self.span.end()

    def is_current(self) -> bool:
        """Whether the current span is this one or lies within it."""
        scope = innermost_open_span()
        while scope is not None and scope is not self:
            scope = scope.outer
        return scope is self

    def context_for_child(self, current: Context) -> Context:
        """The current context if it lies within this span, else with this span put in."""
        if self.is_current():
            return current
        return trace.set_span_in_context(self.span, context.set_value(_SCOPE, self, current))

    def _length_limit(self, of: str) -> int:
        """The SDK cuts a longer attribute, even through JSON. No public name gives its limits."""
        limit = getattr(getattr(self.span, "_limits", None), of, None)
        return limit if type(limit) is int else _NO_LIMIT

    def show(self, side: tuple[str, str], tree: Any, room: int) -> int:
        """Set the glimpse of `INPUT` or of `OUTPUT`. Returns the bytes spent."""
        if self.content is not None and side[0] in self.content.logged():
            return 0
        found = glimpse(tree, *side, min(room, self._length_limit("max_span_attribute_length")))
        if HIDDEN in found.get(side[0], ""):
            found[names.REDACTED] = True
        self.span.set_attributes(found)
        return weigh(found)

    def write(self, content: Content, room: int, tracer: Tracer, identity: Attributes) -> None:
        """Put the content on the span, and what does not fit on continuations under it."""
        limit = self._length_limit("max_span_attribute_length")
        found = content.attributes(room, limit)
        if content.logged() and (kind := logged_kind(found)):
            found[names.SPAN_KIND] = kind
        is_cut = names.TRUNCATED in found
        pieces = content.continuations(found, identity, room, limit) if is_cut else ()
        self.span.set_attributes(found)
        for piece in pieces:
            within = self.context_for_child(context.get_current())
            parent = trace.set_span_in_context(self.span, within)
            tracer.start_span(names.CONTINUATION, parent, attributes=piece).end()

    def fail(
        self,
        settings: Settings,
        error: BaseException,
        nearby: Iterable[Mapping[Any, Any]],
        room: int,
    ) -> int:
        """Mark the span, giving the stack to the innermost one only. Returns the bytes spent."""
        found: Attributes = {names.ERROR_TYPE: clip(type(error).__qualname__, 64)}
        self.span.set_attributes(found)
        secrets = self._secrets | known_secrets(
            settings, nearby, self.content.secrets() if self.content else []
        )
        failure = self.failure = Failure(settings, error, secrets)
        description = failure.description(min(256, room // 8))
        self.span.set_status(StatusCode.ERROR, description)
        spent = weigh(found) + size(description)
        if not any(error is shown for shown in self._shown):
            limit = self._length_limit("max_attribute_length")
            event = failure.event(max(room * 2 // 5 - _EVENT_OVERHEAD, 0), limit)
            self.span.add_event("exception", event)
            spent += weigh(event) + len("exception")
        if self.outer is not None:
            self.outer._shown = (*self.outer._shown[-63:], error)
            self.outer._secrets |= secrets
        if failure.redacted:
            self.span.set_attribute(names.REDACTED, True)
        return spent
