"""The span of one call, such as `run` or `step`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import NonRecordingSpan, SpanContext

from burr_core.lifecycle import CallEnded, CallStarted
from burr_otel import names
from burr_otel.payload.budget import Attributes, weigh
from burr_otel.payload.content import Content
from burr_otel.payload.glimpses import Output, rendered
from burr_otel.payload.render import Renderer
from burr_otel.payload.secrets.containers import conceal
from burr_otel.payload.state import user_values
from burr_otel.recorder import links
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan, is_suppressed


def _unsampled() -> NonRecordingSpan:
    """With ids, so that children in other processes hear that they are not to be traced."""
    trace_id, span_id = (int.from_bytes(os.urandom(size), "big") for size in (16, 8))
    return NonRecordingSpan(SpanContext(trace_id, span_id, is_remote=False))


class RunSpan(OpenSpan):
    """The handle of one call, such as `run` or `step`. Its span is open and current at once."""

    def __init__(self, app: TracedApp, started: CallStarted) -> None:
        self.app, self._started_at = app, perf_counter()
        self.last_step: PreviousStep | None = None
        self.last_inputs: Mapping[str, Any] = {}
        parent = current = context.get_current()
        spawner = app.spawning_span
        if (
            spawner
            and spawner.trace_id != trace.get_current_span(parent).get_span_context().trace_id
        ):
            parent = trace.set_span_in_context(NonRecordingSpan(spawner), parent)
        attributes = app.run_attributes | {names.METHOD: started.method.value}
        name = f"invoke_workflow {app.identity.workflow}"
        span = (
            _unsampled()
            if is_suppressed(current)
            else app.tracer.start_span(name, parent, attributes=attributes)
        )
        self.enter(span, parent, current)
        self.annotations: dict[str, str] = {}
        """For steps that have no span of their own."""
        if not self.is_recording:
            is_sampled = span.get_span_context().trace_flags.sampled
            links.write_span(self.annotations, self.context, is_sampled)

    def start(self, started: CallStarted) -> None:
        """Say what the caller asked for."""
        if not self.is_recording:
            return
        app, self.output, self._rules = self.app, Output(), self.app.rules
        if self.outer is not None:
            app.secrets.inherit(self.outer.app.secrets)
        self._room = app.run_room
        self.unused_inputs: dict[str, Any] = {}
        self.input_names = frozenset(started.call_inputs or ())
        self._input: Any = None
        halts = (names.HALT_BEFORE, started.halt_before), (names.HALT_AFTER, started.halt_after)
        if found := {name: app.identity.listed(listed) for name, listed in halts if listed}:
            self.span.set_attributes(found)
            self._room -= weigh(found)
        if started.call_inputs:
            # Concealed now, since an action may take a name and leave its value.
            given = user_values(dict(started.call_inputs))
            self.unused_inputs = conceal(app.settings.redactor.grade, given)
            app.secrets.search(self.unused_inputs)
            if not app.settings.keys_only:
                self._input = rendered(app.settings, self.unused_inputs)

    def end(self, ended: CallEnded) -> None:
        """End the span, and count the call in the metrics."""
        try:
            if self.is_recording:
                self._write_ending(ended)
        finally:
            self.close()
        labels = self.app.labels("", ended.exception)
        self.app.instruments.run.record(perf_counter() - self._started_at, labels)

    def _write_ending(self, ended: CallEnded) -> None:
        app, label = self.app, self.app.identity.label
        found: Attributes = {names.STEPS: ended.steps}
        if ended.stop_reason is not None:
            found[names.STOP_REASON] = ended.stop_reason
        if self.last_step is not None:
            found[names.LAST_SEQUENCE_ID] = self.last_step.sequence_id
        # A search in Jaeger needs the service, and its link patterns can read only tags.
        if resource := getattr(self.span, "resource", None):
            found[names.SERVICE] = label(resource.attributes.get("service.name"))
        if ended.next_action is not None:
            found[names.NEXT_ACTION] = label(ended.next_action.name)
        self.span.set_attributes(found)
        room = self._room - weigh(found)
        if app.rules is self._rules and not app.settings.keys_only:  # not tightened since
            if app.settings.redactor.secrets:  # A step may have stored an input as a password.
                self._input = Renderer(app.settings.redactor).hide_copies(self._input)
            room -= self.show(INPUT, self._input, app.run_input_room)
            room -= self.show(OUTPUT, self.output.tree(), app.run_output_room)
        if isinstance(ended.exception, Exception):
            nearby = [ended.state, self.last_inputs, ended.call.call_inputs or {}]
            room -= self.fail(app.settings, ended.exception, nearby, room)
        if app.graph is not None or self.unused_inputs:
            content = Content(app.settings, 0)
            if app.graph is not None:
                content.add_graph(app.graph)
            if self.unused_inputs:
                content.add_unused_inputs(self.unused_inputs)
            self.write(content, room, app.tracer, app.identity.of_app)
