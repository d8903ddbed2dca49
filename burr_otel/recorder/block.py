"""The span of a block: a `with __tracer(...)` statement, or a call of a `@trace` function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.context import Context

from burr_core.lifecycle import AttributesLogged, BlockStarted
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.payload.fit.budget import MAX_ATTRIBUTES, Attributes, otlp_size
from burr_otel.payload.fit.calls import CallRecord
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.yielded_items import pack_yielded
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.view.argument_edits import ArgumentWatch
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan
from burr_otel.recorder.step_calls import StepCalls

# Eight of a span's attributes are reserved for the recorder's own.
_MAX_LOGGED_ATTRIBUTES = MAX_ATTRIBUTES - 8


class EnclosingStep(Protocol):
    """The parts of a `StepSpan` that its blocks use."""

    app: TracedApp
    secret_sources: list[Mapping[str, Any]]

    @property
    def shared_attributes(self) -> Attributes: ...

    @property
    def calls(self) -> StepCalls: ...

    def context_for_child(self, current: Context) -> Context: ...


class BlockSpan(OpenSpan):
    """The span of one block. Creating the object starts the span and makes it current.

    If the block is a call of a `@trace(external=True)` function, its arguments and its answer are
    also added to the step's record of external calls, which a replay answers calls from.
    """

    content: Content
    _external_call: CallRecord | None = None
    _argument_watch: ArgumentWatch | None = None
    external_function: str | None = None
    """The name of the outermost external function that this block is, or lies in, a call of."""

    def __init__(
        self, step: EnclosingStep, outer_block: BlockSpan | None, started: BlockStarted
    ) -> None:
        app = self.app = step.app
        self._step = step
        self.content = Content(app.settings, _MAX_LOGGED_ATTRIBUTES)
        redacted_name = app.settings.redactor.scrub_name(str(started.span.name)[:1024])
        name = app.identity.clip(redacted_name)
        attributes = app.identity.work_attributes
        if started.span_dependencies:
            dependencies = app.identity.clip_list(started.span_dependencies)
            attributes = attributes | {names.DEPENDENCIES: dependencies}
        self._bytes_left = app.settings.max_bytes - otlp_size(attributes) - len(name.encode())
        if outer_block is not None:
            self.external_function = outer_block.external_function
        current = context.get_current()
        parent = (outer_block or step).context_for_child(current)
        self.enter(app.tracer.start_span(name, parent, attributes=attributes), parent, current)

    @property
    def shared_attributes(self) -> Attributes:
        return self._step.shared_attributes

    def log(self, logged: AttributesLogged) -> None:
        """Keep the logged attributes until the span ends, and record any external call.

        An external function reports through `logged.tags`: first its name and arguments, then
        each value that it yields, and then the value that it returns.
        """
        tags, attributes = logged.tags, logged.attributes
        self.app.secrets.search((tags or {}).get("arguments") or attributes)
        settings = self.content.settings = self.app.settings
        # A call inside another is not recorded: a replay answers the outer one, and never makes it.
        if tags and "external" in tags and self.external_function is None:
            self.external_function = tags["external"]
            arguments = tags["arguments"]
            calls = self._step.calls.records
            self._external_call = calls.begin(settings, tags["external"], arguments)
            self._names_in_call_record = {"return", *(arguments or ())}
            if arguments and not settings.keys_only:
                self._argument_watch = ArgumentWatch(arguments)
        elif tags and self._external_call is not None:
            if self.external_function in self._step.calls.functions_with_model_calls:
                self._external_call.hide_in_answer(self._step.calls.settings)
            self._external_call.add_answer(tags)
        if attributes and self.external_function is not None:
            self.content.settings = self._step.calls.settings  # These values may be a prompt.
        if tags and "is_generator" in tags:
            attributes = self._without_split_secrets(attributes["return"])
        if attributes:
            # The step's record of the call has these values in full, so the block truncates them.
            are_in_call_record = False
            if self._external_call is not None:
                are_in_call_record = not self._names_in_call_record.isdisjoint(attributes)
            self.content.log(attributes, are_in_call_record)

    def _without_split_secrets(self, items: list[Any]) -> dict[str, Any]:
        """Return the attribute for a generator's first items, in which a secret may be split."""
        if self._external_call is not None:  # The step's record has all the items, joined.
            return {}
        redactor = self.content.settings.redactor
        rendered = as_plain_json(
            Renderer(redactor, self.content.settings.max_bytes).render(items, "/return")
        )
        _, has_secret = pack_yielded(rendered, {}, redactor)
        return {"return": HIDDEN if has_secret else items}

    def end(self, error: BaseException | None) -> None:
        """Write the logged attributes and any error on the span, and end it."""
        try:
            app, bytes_left = self.app, self._bytes_left
            if error is not None:
                sources = self._step.secret_sources
                bytes_left -= self.record_error(app.settings, error, sources, bytes_left)
            if self._external_call is not None:
                self._step.calls.records.end(self._external_call)
                if self._argument_watch is not None:
                    self._external_call.add_edits(self._argument_watch)
                if error is not None and self.failure is not None:
                    self._external_call.add_error(error, self.failure)
            if app.has_step_previews:
                # A dotted name such as `gen_ai.request.model` is metadata, not an argument.
                logged = self.content.logged()
                arguments = {name: value for name, value in logged.items() if "." not in name}
                returned = arguments.pop("return", None)
                bytes_left -= self.set_preview(OUTPUT, returned, app.preview_bytes)
                bytes_left -= self.set_preview(INPUT, arguments, app.preview_bytes)
            self.write_content(self.content, bytes_left, app.tracer, app.identity.app_attributes)
        finally:
            self.close()
