"""The span of a `__tracer` block, or of a `@trace` function's call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.context import Context

from burr_core.lifecycle import AttributesLogged, BlockStarted
from burr_otel import names
from burr_otel.payload.budget import MAX_ATTRIBUTES, Attributes, weigh
from burr_otel.payload.calls import Call, Calls
from burr_otel.payload.content import Content
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan

_MAX_LOGGED_ON_BLOCK = MAX_ATTRIBUTES - 8


class EnclosingStep(Protocol):
    """The parts of a step that its blocks use."""

    app: TracedApp
    nearby: list[Mapping[str, Any]]

    @property
    def shared(self) -> Attributes: ...

    @property
    def calls(self) -> Calls: ...

    def context_for_child(self, current: Context) -> Context: ...


class BlockSpan(OpenSpan):
    """The handle of one `__tracer` block."""

    content: Content
    _call: Call | None = None
    _is_within_a_call = False
    """A replay answers the outer call, so an external function that it calls needs no record."""

    def __init__(self, step: EnclosingStep, outer: BlockSpan | None, started: BlockStarted) -> None:
        app = self.app = step.app
        self._step = step
        self.content = Content(app.settings, _MAX_LOGGED_ON_BLOCK)
        name = app.identity.label(app.settings.redactor.scrub_name(str(started.span.name)[:1024]))
        attributes = app.identity.of_work
        if needs := started.span_dependencies:
            attributes = attributes | {names.DEPENDENCIES: app.identity.listed(needs)}
        self._room = app.settings.max_bytes - weigh(attributes) - len(name.encode())
        current = context.get_current()
        if outer is not None:
            self._is_within_a_call = outer._is_within_a_call or outer._call is not None
        parent = (outer or step).context_for_child(current)
        self.enter(app.tracer.start_span(name, parent, attributes=attributes), parent, current)

    @property
    def shared(self) -> Attributes:
        return self._step.shared

    def log(self, logged: AttributesLogged) -> None:
        tags, attributes = logged.tags, logged.attributes
        self.app.secrets.search((tags or {}).get("arguments") or attributes)
        settings = self.content.settings = self.app.settings
        if tags and "external" in tags and not self._is_within_a_call:
            self._call = self._step.calls.begin(settings, tags["external"], tags["arguments"])
            self._recorded = {"return", *(tags["arguments"] or ())}
        elif tags and self._call is not None:
            self._call.note(tags)
        if attributes:
            is_recorded = self._call is not None and not self._recorded.isdisjoint(attributes)
            self.content.log(attributes, is_recorded)

    def end(self, error: BaseException | None) -> None:
        try:
            app, room = self.app, self._room
            if error is not None:
                room -= self.fail(app.settings, error, self._step.nearby, room)
            if self._call is not None:
                self._step.calls.end(self._call)
                if error is not None and self.failure is not None:
                    self._call.fail(error, self.failure)
            if app.has_glimpses:
                given = {k: v for k, v in self.content.logged().items() if "." not in k}
                room -= self.show(OUTPUT, given.pop("return", None), app.glimpse_room)
                room -= self.show(INPUT, given, app.glimpse_room)
            self.write(self.content, room, app.tracer, app.identity.of_app)
        finally:
            self.close()
