"""The span of a block: a `with __tracer(...)` statement, or a call of a `@trace` function."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.context import Context

from burr_core.lifecycle import AttributesLogged, BlockStarted
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import clip, size
from burr_otel.payload.fit.budget import MAX_ATTRIBUTES, Attributes, otlp_size
from burr_otel.payload.fit.calls import CallRecord
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.yielded_items import pack_yielded
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings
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

    The step may yet store that answer under a secret name. So the spans of such a call, and of the
    blocks inside it, keep their own times but are written and exported only when the step ends.
    """

    content: Content
    _external_call: CallRecord | None = None
    _argument_watch: ArgumentWatch | None = None
    _first_secrets: object = None
    """The secrets that were known when the first attribute was logged."""
    _error_texts: tuple[str, Attributes | None] | None = None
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

    def count_child_run(self, run: OpenSpan) -> None:
        if self.outer is not None:
            self.outer.count_child_run(run)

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
            self._external_call.add_answer(tags)
        if attributes and self.external_function is not None:
            self.content.settings = self._step.calls.settings  # These values may be a prompt.
        if tags and "is_generator" in tags:
            attributes = self._without_split_secrets(attributes["return"])
        if attributes:
            if not self.content.logged():
                self._first_secrets = self.content.settings.redactor.secrets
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
        """Record how the block ended, and have its span written now or when the step ends."""
        try:
            if error is not None:
                settings, sources = self.app.settings, self._step.secret_sources
                self._bytes_left -= self.record_error(settings, error, sources, self._bytes_left)
            if self._external_call is not None:
                self._step.calls.records.end(self._external_call)
                if self._argument_watch is not None:
                    self._external_call.add_edits(self._argument_watch)
                    self._argument_watch = None
                if error is not None and self.failure is not None:
                    self._external_call.add_error(error, self.failure)
        finally:
            self.leave()
            write = functools.partial(self._write_and_end, time.time_ns())
            if self.external_function is None:
                write(None)
            else:
                self._step.calls.call_when_step_ends(write)

    def write_error(
        self, description: str, event: Attributes | None, timestamp: int | None = None
    ) -> None:
        """Keep the error's texts until the span is written."""
        self._error_texts = description, event

    def _write_and_end(self, end_time: int, final_settings: Settings | None) -> None:
        """Write the span and end it. `final_settings` knows the secrets of the whole step."""
        try:
            app, bytes_left = self.app, self._bytes_left
            if final_settings is not None:
                self._hide_later_secrets(final_settings)
            if self._error_texts is not None:
                super().write_error(*self._error_texts, end_time)
            if app.has_step_previews:
                # A dotted name such as `gen_ai.request.model` is metadata, not an argument.
                logged = self.content.logged()
                arguments = {name: value for name, value in logged.items() if "." not in name}
                returned = arguments.pop("return", None)
                bytes_left -= self.set_preview(OUTPUT, returned, app.preview_bytes)
                bytes_left -= self.set_preview(INPUT, arguments, app.preview_bytes)
            self.write_content(self.content, bytes_left, app.tracer, app.identity.app_attributes)
        finally:
            self.span.end(end_time)

    def _hide_later_secrets(self, settings: Settings) -> None:
        """Hide the secrets that became known after the attributes and the error were rendered."""
        if settings.redactor.secrets != self._first_secrets:
            self.content.settings = settings
            self.content.hide_copies_in_logged()
        if self._error_texts is None:
            return

        def hide(text: str) -> str:
            hidden = settings.redactor.scrub_copies(text)
            if hidden == text:
                return text
            self.span.set_attribute(names.REDACTED, True)
            return clip(hidden, size(text))  # The span's bytes are divided already.

        description, event = self._error_texts
        if event is not None:
            event = {name: hide(text) for name, text in event.items()}
        self._error_texts = hide(description), event
