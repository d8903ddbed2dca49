"""The span of a run: one call of an application's method, such as `run()` or `step()`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from time import localtime, perf_counter
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext

from burr_core.lifecycle import CallEnded, CallStarted
from burr_otel import names
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.inputs_and_outputs import Output, render_input
from burr_otel.payload.redact.renderer import Renderer
from burr_otel.payload.redact.state_follower import user_values
from burr_otel.payload.secrets.containers import conceal
from burr_otel.recorder import links
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan, is_suppressed


def _new_unsampled_span() -> NonRecordingSpan:
    """Return a span that records nothing but has valid ids.

    Only valid ids are passed on to sub-applications in other processes, and the flag that comes
    with them tells those not to trace either.
    """
    trace_id = int.from_bytes(os.urandom(16), "big")
    span_id = int.from_bytes(os.urandom(8), "big")
    return NonRecordingSpan(SpanContext(trace_id, span_id, is_remote=False))


class RunSpan(OpenSpan):
    """The span of one run. Creating the object starts the span and makes it current.

    The hook stores the object and only then calls `start`, so the span is ended even if `start`
    fails on one of the user's values.
    """

    def __init__(self, app: TracedApp, started: CallStarted) -> None:
        self.app = app
        self._started_at = perf_counter()
        self.last_step: PreviousStep | None = None
        """The last step of this run that has ended."""
        self.last_inputs: Mapping[str, Any] = {}
        """The inputs of the last step of this run that has started."""

        parent = current = context.get_current()
        spawning_span = app.spawning_span
        if spawning_span:
            # A sub-application in another thread or process has not inherited the context of the
            # step that spawned it. It is put under that step's span all the same.
            current_trace_id = trace.get_current_span(current).get_span_context().trace_id
            if spawning_span.trace_id != current_trace_id:
                parent = trace.set_span_in_context(NonRecordingSpan(spawning_span), current)
        attributes = app.run_attributes | {names.METHOD: started.method.value}
        name = f"invoke_workflow {app.identity.workflow}"
        span: Span
        if is_suppressed(current):
            span = _new_unsampled_span()
        else:
            span = app.tracer.start_span(name, parent, attributes=attributes)
        self.enter(span, parent, current)
        enclosing = self.outer or app.spawning_step
        if enclosing is not None and not is_suppressed(current):
            # Another library's span between the two may be exported elsewhere, or not at all.
            parent_ids = trace.get_current_span(parent).get_span_context()
            if parent_ids.span_id == enclosing.span.get_span_context().span_id:
                enclosing.count_child_run(self)

        self.annotations: dict[str, str] = {}
        """The run's ids, if it is not recording. Its steps have no spans, and store these ids."""
        if not self.is_recording:
            links.write_span(self.annotations, span.get_span_context())

    def start(self, started: CallStarted) -> None:
        """Record the caller's arguments: `halt_before`, `halt_after` and `inputs`."""
        if not self.is_recording:
            return
        app = self.app
        self.output = Output()
        """The results and changes of the run's steps, for the preview of its output."""
        self._base_settings_at_start = app.base_settings
        app.earlier_requests.start_turn()
        if self.outer is not None:
            app.secrets.inherit(self.outer.app.secrets)
        self._bytes_left = app.run_bytes_left
        self.unused_inputs: dict[str, Any] = {}
        """The caller's inputs that no step has taken so far."""
        self.input_names = frozenset(started.call_inputs or ())
        self._rendered_inputs: Any = None

        halts: Attributes = {}
        if started.halt_before:
            halts[names.HALT_BEFORE] = app.identity.clip_list(started.halt_before)
        if started.halt_after:
            halts[names.HALT_AFTER] = app.identity.clip_list(started.halt_after)
        if halts:
            self.span.set_attributes(halts)
            self._bytes_left -= otlp_size(halts)
        if started.call_inputs:
            # In {"name": "password", "value": ...} one input shows that the other is a secret.
            # The secret is marked now, because a step may take the first and leave the second.
            inputs = user_values(dict(started.call_inputs))
            self.unused_inputs = conceal(app.settings.redactor.grade, inputs)
            app.secrets.search(self.unused_inputs)
            if not app.settings.keys_only:
                self._rendered_inputs = render_input(app.settings, self.unused_inputs)

    def end(self, ended: CallEnded) -> None:
        """Write the run's outcome on the span, end it, and record its duration as a metric."""
        try:
            if self.is_recording:
                self._write_outcome(ended)
        finally:
            self.close()
        labels = self.app.metric_labels("", ended.exception)
        self.app.instruments.run_duration.record(perf_counter() - self._started_at, labels)

    def _write_outcome(self, ended: CallEnded) -> None:
        app = self.app
        attributes: Attributes = {names.STEPS: ended.steps, names.UTC_OFFSET: localtime().tm_gmtoff}
        if ended.stop_reason is not None:
            attributes[names.STOP_REASON] = ended.stop_reason
        if self.last_step is not None:
            attributes[names.LAST_SEQUENCE_ID] = self.last_step.sequence_id
        # A search link in Jaeger must name the service, and can read only the span's attributes.
        resource = getattr(self.span, "resource", None)
        if resource:
            attributes[names.SERVICE] = app.identity.clip(resource.attributes.get("service.name"))
        if ended.next_action is not None:
            attributes[names.NEXT_ACTION] = app.identity.clip(ended.next_action.name)
        self.span.set_attributes(attributes)
        bytes_left = self._bytes_left - otlp_size(attributes)

        # If the settings were tightened during the run, the previews are left out. They were
        # rendered under the old settings, and may show something that is now to be hidden.
        if app.base_settings is self._base_settings_at_start and not app.settings.keys_only:
            if app.settings.redactor.secrets:
                # A step may have shown an input to be a secret, by storing it as a password.
                renderer = Renderer(app.settings.redactor)
                self._rendered_inputs = renderer.hide_copies(self._rendered_inputs)
            bytes_left -= self.set_preview(INPUT, self._rendered_inputs, app.run_input_bytes)
            bytes_left -= self.set_preview(OUTPUT, self.output.tree(), app.run_output_bytes)

        # A cancellation or an interrupt is not an `Exception`, and does not mark the run as failed.
        if isinstance(ended.exception, Exception):
            sources = [ended.state, self.last_inputs, ended.call.call_inputs or {}]
            bytes_left -= self.record_error(app.settings, ended.exception, sources, bytes_left)

        if app.graph_document is not None or self.unused_inputs:
            content = Content(app.settings, 0)
            if app.graph_document is not None:
                content.add_graph(app.graph_document)
            if self.unused_inputs:
                content.add_unused_inputs(self.unused_inputs)
            self.write_content(content, bytes_left, app.tracer, app.identity.app_attributes)
