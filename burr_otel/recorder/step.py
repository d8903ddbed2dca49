"""The span of a step: one execution of an action, with the changes that it made to the state.

A step's span shows two lists of changes. The edits were made outside any step since the previous
one, such as the initial state or a call of `update_state()`. The diff was made by the action.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanContext

from burr_core.lifecycle import AttributesLogged, BlockEnded, BlockStarted, StepEnded, StepStarted
from burr_core.lifecycle.events import REMOTE_RUNS, frozen_values_of
from burr_core.visibility import ActionSpan
from burr_otel import faults, names
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.inputs_and_outputs import Output, render_input
from burr_otel.payload.redact.hidden_texts import hidden_by_path
from burr_otel.payload.redact.state_follower import user_values
from burr_otel.recorder import links
from burr_otel.recorder.block import BlockSpan
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan, is_suppressed
from burr_otel.recorder.run import RunSpan
from burr_otel.recorder.step_calls import StepCalls

# The sequence id, the status and the stream statistics are not measured. This many bytes are
# reserved for them instead.
_RESERVED_BYTES = 240
_LINK_BYTES = 64
_MAX_LOGGED_ATTRIBUTES = 12


def _fallback_action(ended: StepEnded) -> str | None:
    """Return the name of the action that takes over from a failed step. A retry gives None."""
    next_attempt = ended.next_attempt
    if next_attempt is None or next_attempt.action == ended.step.action.name:
        return None
    return next_attempt.action


class StepSpan(OpenSpan):
    """The span of one step, and the spans of the blocks that are open inside it.

    If the step's run is not recording, no span is started and only the metrics are recorded.
    """

    content: Content
    _span_ids: SpanContext | None = None
    """The trace id and the span id, or None if no span was started."""
    _calls: StepCalls | None = None
    has_ended = False

    def __init__(self, run: RunSpan) -> None:
        self._run = run
        self.app = run.app
        self._started_at = perf_counter()
        self._child_runs: list[None] = []
        """An item for each run within this step. Appending is safe from a map's threads."""

    @property
    def shared_attributes(self) -> Attributes:
        return self.app.identity.app_attributes | {names.ACTION: self._action_name}

    @property
    def calls(self) -> StepCalls:
        """The step's calls of external functions, and its HTTP requests."""
        if self._calls is None:
            # `setdefault` is atomic, so threads that begin calls at once get the same object.
            vars(self).setdefault("_calls", StepCalls(self.app, self.span))
        calls: StepCalls = vars(self)["_calls"]
        return calls

    def records_requests(self, is_model_call: bool) -> bool:
        """Return whether an HTTP request that begins now belongs in this step's record."""
        mode = self.app.settings.record_calls
        is_wanted = mode == "http" or (mode == "models" and is_model_call)
        return is_wanted and self.is_recording and not self.has_ended

    def count_child_run(self, run: OpenSpan) -> None:
        """Count a run of another app, if a reader should find its span below this one."""
        if self._span_ids is None or run.app.get_provider() is not self.app.get_provider():
            return
        if run.span.get_span_context().trace_id == self._span_ids.trace_id:
            self._child_runs.append(None)

    def start(self, started: StepStarted) -> None:
        """Start the span, make it current, and collect the step's edits and inputs.

        The span's ids are written into the step's annotations, which its checkpoint stores.
        """
        app = self.app
        started.annotations.update(app.annotations)
        if not self._run.is_recording:
            # The run's ids tell sub-applications in other processes not to trace either.
            started.annotations.update(self._run.annotations)
            return
        self._start_span(started)
        if not self.is_recording:
            return

        # If a fault interrupts the lines below, this flag stays set and marks the span truncated.
        self.content.is_incomplete = True
        follower = app.state_follower
        edits = None
        # Looking for edits is skipped if the previous step's state is known and the caller has not
        # had control since then.
        if started.fresh or not follower.is_following:
            frozen = frozen_values_of(started.state, started.step_storage)
            edits = follower.changes(started.state, frozen)
        inputs = user_values(started.inputs) if started.inputs else {}
        # The run has searched its own inputs for secrets, but on Apache Burr it may not know all.
        if not inputs.keys() <= self._run.input_names:
            app.secrets.search(inputs)
        self.content.settings = self._settings_at_start = app.settings
        if app.settings.hides_by_path:
            find = functools.partial(hidden_by_path, app.settings, [started.state, inputs])
            app.secrets.find_hidden_by_path = functools.cache(find)
        if edits:
            self.content.add_edits(edits, are_overrides=app.previous_step is not None)
        if inputs:
            self.content.add_inputs(inputs)
        if app.has_step_previews:
            values = follower.values_to_render(started.state)
            values_read = {key: values[key] for key in started.action.reads if key in values}
            preview = render_input(app.settings, user_values(started.inputs) | values_read)
            self._bytes_left -= self.set_preview(INPUT, preview, app.preview_bytes)
        self.content.is_incomplete = False

    def _start_span(self, started: StepStarted) -> None:
        app, run = self.app, self._run
        common_attributes, bytes_used = app.step_attributes(started.choice)
        self._action_name = common_attributes[names.ACTION]
        attributes = {**common_attributes, names.SEQUENCE_ID: started.sequence_id}
        attempt = started.attempt
        if attempt is not None:
            attempt_attributes = app.identity.attempt_attributes(attempt)
            attributes |= attempt_attributes
            bytes_used += otlp_size(attempt_attributes)

        # Steps of one run follow each other in order, so only a retry or the first step of a run
        # needs a link to the step before it.
        previous_step, span_links = app.previous_step, None
        is_retry = attempt is not None and attempt.number > 1
        if previous_step is None:
            attributes[names.FIRST_STEP] = True
        elif is_retry or previous_step is not run.last_step:
            origin_attributes = previous_step.attributes()
            attributes |= origin_attributes
            bytes_used += otlp_size(origin_attributes) + _LINK_BYTES
            span_links = previous_step.links()

        self._bytes_left = app.settings.max_bytes - bytes_used - _RESERVED_BYTES
        self.content = Content(app.settings, _MAX_LOGGED_ATTRIBUTES)
        self.secret_sources: list[Mapping[str, Any]] = [started.state, started.inputs]
        """The values to search for secrets that an error's text might repeat."""
        self._open_blocks: dict[int, BlockSpan] = {}
        """The spans of the open blocks, by the `id()` of each block's `ActionSpan`."""
        run.last_inputs = started.inputs
        for name in started.inputs:
            run.unused_inputs.pop(name, None)

        parent = current = context.get_current()
        if current is not run.context:
            parent = run.context_for_child(current)
        span = app.tracer.start_span(
            self._action_name, parent, attributes=attributes, links=span_links
        )
        self.enter(span, parent, current)
        self._span_ids = span.get_span_context()
        links.write_span(started.annotations, self._span_ids)

    def end(self, ended: StepEnded) -> None:
        """Write the step's outcome on the span, end it, and record the step's metrics."""
        app, stream, error = self.app, ended.stream, ended.exception
        self.has_ended = True
        if stream is not None and error is None:
            error = stream.suppressed
        link_kind = "resume"
        if ended.status != "completed" and not _fallback_action(ended):
            link_kind = "retry"
        app.previous_step = self._run.last_step = PreviousStep(
            link_kind, app.identity.app_id, ended.step.sequence_id, self._span_ids
        )
        if not self.is_recording:
            app.state_follower.skip_to(ended.state)
        if self._span_ids is not None:
            self._end_span(ended, error)
        labels = app.metric_labels(ended.step.action.name, error)
        app.instruments.step_duration.record(perf_counter() - self._started_at, labels)
        if stream is not None and stream.time_to_first_item is not None:
            app.instruments.time_to_first_item.record(stream.time_to_first_item, labels)

    def _end_span(self, ended: StepEnded, error: BaseException | None) -> None:
        try:
            if self.is_recording:
                self._write_outcome(ended, error)
        except BaseException:
            # The flag keeps a reader from taking a missing diff for a step that changed nothing.
            self.span.set_attribute(names.TRUNCATED, True)
            raise
        finally:
            try:
                if self._calls is not None:
                    self._calls.call_waiting()
            finally:
                self.app.secrets.find_hidden_by_path = set
                self.close()

    def _write_outcome(self, ended: StepEnded, error: BaseException | None) -> None:
        """Write the step's error, diff, external calls, result and stream statistics."""
        app, content, bytes_left = self.app, self.content, self._bytes_left
        child_runs = len(self._child_runs) + ended.step.step_storage.get(REMOTE_RUNS, 0)
        if child_runs:
            self.span.set_attribute(names.CHILD_RUNS, child_runs)
            bytes_left -= otlp_size({names.CHILD_RUNS: child_runs})
        if error is not None:
            self.span.set_attribute(names.STEP_STATUS, ended.status)
            fallback = _fallback_action(ended)
            if fallback:
                fallback_attributes = {names.FALLBACK: app.identity.clip(fallback)}
                self.span.set_attributes(fallback_attributes)
                bytes_left -= otlp_size(fallback_attributes)
            sources = [*self.secret_sources, ended.state]
            bytes_left -= self.record_error(app.settings, error, sources, bytes_left)
            content.add_error(error)

        follower, calls = app.state_follower, self._calls
        if calls is not None:
            with faults.contained():  # A fault in the calls must not cost the step its diff.
                calls.end(ended.step.action.reads)
        if follower.is_following:
            frozen = frozen_values_of(ended.state, ended.step.step_storage)
            changes = follower.changes(ended.state, frozen)
            content.settings = app.settings
            if self._settings_at_start is not app.settings:
                # The step has revealed a new secret, and its inputs may hold a copy.
                content.hide_copies_in_inputs()
            content.add_diff(changes)
        if ended.step.inputs:
            content.locate_hidden_inputs(ended.step.inputs, ended.state)
        if calls is not None:
            content.add_record(names.CALLS, {})  # After a fault, this says that calls are missing.
            with faults.contained():
                calls.add_to(content, ended)

        result = ended.result
        is_empty_dict = type(result) is dict and not result
        if result is not None and not is_empty_dict:
            content.add_result(result, ended.state)
        content.add_to(self._run.output)
        if app.has_step_previews:
            step_output = Output()
            content.add_to(step_output)
            bytes_left -= self.set_preview(OUTPUT, step_output.tree(), app.preview_bytes)

        stream = ended.stream
        if stream is not None:
            self.span.set_attribute(names.STREAM_ITEMS, stream.items)
            if stream.time_to_first_item is not None:
                self.span.set_attribute(names.TIME_TO_FIRST_ITEM, stream.time_to_first_item)
        self.write_content(content, bytes_left, app.tracer, app.identity.app_attributes)

    def start_block(self, started: BlockStarted) -> None:
        """Start the span of a block inside this step, and make it current."""
        if self.is_recording and not is_suppressed(context.get_current()):
            outer_block = self.find_block(started.span.parent)
            self._open_blocks[id(started.span)] = BlockSpan(self, outer_block, started)

    def find_block(self, block: ActionSpan | None) -> BlockSpan | None:
        """Return the span of `block`, or None if it has no span that is open."""
        if not self.is_recording:
            return None
        return self._open_blocks.get(id(block))

    def end_block(self, ended: BlockEnded) -> None:
        """End the span of a block, if it has one."""
        if not self.is_recording:
            return
        block = self._open_blocks.pop(id(ended.block.span), None)
        if block is not None:
            block.end(ended.exception)

    def log(self, logged: AttributesLogged) -> None:
        """Keep logged attributes for the span of their block, or else for the step's span."""
        if not self.is_recording or is_suppressed(context.get_current()):
            return
        block = self.find_block(logged.span)
        if block is not None:
            block.log(logged)
        else:
            self.app.secrets.search(logged.attributes)
            self.content.settings = self.app.settings
            self.content.log(logged.attributes)
