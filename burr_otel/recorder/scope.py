"""One of our spans, from its start, through being current, to its end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode

from burr_otel import names
from burr_otel.payload.budget import Attributes, clip, size, weigh
from burr_otel.payload.content import Content
from burr_otel.payload.errors import Failure, find_secrets
from burr_otel.payload.settings import Settings

_SCOPE = context.create_key("burr_otel.scope")
_EVENT_OVERHEAD = 96


def current_scope(within: Context | None = None) -> Scope | None:
    scope = context.get_value(_SCOPE, within)
    return scope if isinstance(scope, Scope) else None


class Scope:
    span: Span
    context: Context | None
    outer: Scope | None = None
    content: Content | None = None
    _shown: tuple[BaseException, ...] = ()
    _secrets: frozenset[str] = frozenset()
    """Those that inner spans knew of when they failed, since the error travels outward."""

    @property
    def shared(self) -> Attributes:
        """What other libraries' spans within this one may be given."""
        return {}

    def enter(self, span: Span, parent: Context, current: Context) -> None:
        self.span, self._before = span, current
        self.outer = parent.get(_SCOPE)  # type: ignore[assignment]
        self.context = trace.set_span_in_context(span, Context({**parent, _SCOPE: self}))
        context.attach(self.context)

    def leave(self) -> None:
        """Not by a token: a generator may end in a context other than the one that it began in."""
        if context.get_current() is self.context or self.is_current():
            context.attach(self._before)
        self.context = None  # it refers back to this, and a cycle would wait for the collector

    def is_current(self) -> bool:
        scope = current_scope()
        while scope is not None and scope is not self:
            scope = scope.outer
        return scope is self

    def context_for_child(self, current: Context) -> Context:
        """The current context if it lies within this span, else with this span put in."""
        if self.is_current():
            return current
        return trace.set_span_in_context(self.span, context.set_value(_SCOPE, self, current))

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
        secrets = self._secrets | find_secrets(
            settings, nearby, self.content.secrets() if self.content else []
        )
        failure = Failure(settings, error, secrets)
        description = failure.description(min(256, room // 8))
        self.span.set_status(StatusCode.ERROR, description)
        spent = weigh(found) + size(description)
        if not any(error is shown for shown in self._shown):
            event = failure.event(max(room * 2 // 5 - _EVENT_OVERHEAD, 0))
            self.span.add_event("exception", event)
            spent += weigh(event) + len("exception")
        if self.outer is not None:
            self.outer._shown = (*self.outer._shown[-63:], error)
            self.outer._secrets |= secrets
        if failure.redacted:
            self.span.set_attribute(names.REDACTED, True)
        return spent
