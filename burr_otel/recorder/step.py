"""The span of one step."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanContext

from burr_core.lifecycle import AttributesLogged, BlockEnded, BlockStarted, StepEnded, StepStarted
from burr_core.visibility import ActionSpan
from burr_otel import names
from burr_otel.payload.budget import Attributes, weigh
from burr_otel.payload.calls import Calls
from burr_otel.payload.content import Content
from burr_otel.payload.glimpses import Output, rendered
from burr_otel.payload.state import user_values
from burr_otel.recorder import links
from burr_otel.recorder.block import BlockSpan
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.open_span import INPUT, OUTPUT, OpenSpan, is_suppressed
from burr_otel.recorder.run import RunSpan

_STEP_NUMBERS_ROOM = 240  # its sequence id, status and stream figures
_LINK_ROOM = 64
_MAX_LOGGED_ON_STEP = 12


def _fallback(ended: StepEnded) -> str | None:
    """The other action that this step's failure leads to."""
    due = ended.next_attempt
    return None if due is None or due.action == ended.step.action.name else due.action


class StepSpan(OpenSpan):
    """The handle of one step. In a run that is not sampled it has metrics, and no span."""

    content: Content
    _ids: SpanContext | None = None
    _calls: Calls | None = None

    def __init__(self, run: RunSpan) -> None:
        self._run, self.app, self._started_at = run, run.app, perf_counter()

    @property
    def shared(self) -> Attributes:
        return self.app.identity.of_app | {names.ACTION: self._name}

    def start(self, started: StepStarted) -> None:
        """Open the span and make it current. Its ids go into the step's annotations."""
        started.annotations.update(self.app.annotations)
        if not self._run.is_recording:  # children in other processes must hear of that
            started.annotations.update(self._run.annotations)
            return
        self._open(started)
        follower = self.app.state
        if self.is_recording:
            self.content.is_incomplete = True  # stays so if a fault interrupts the next lines
            may_be_edited = started.fresh or not follower.is_following
            edits = follower.changes(started.state) if may_be_edited else []
            inputs = user_values(started.inputs) if started.inputs else {}
            if not inputs.keys() <= self._run.input_names:  # Apache Burr may not have told them.
                self.app.secrets.search(inputs)
            self.content.settings = self._settings_at_start = self.app.settings
            if edits:
                self.content.add_edits(edits, are_overrides=self.app.previous is not None)
            if inputs:
                self.content.add_inputs(inputs)
            if self.app.has_glimpses:
                values = follower.shown(started.state)
                read = {key: values[key] for key in started.action.reads if key in values}
                given = rendered(self.app.settings, user_values(started.inputs) | read)
                self._room -= self.show(INPUT, given, self.app.glimpse_room)
            self.content.is_incomplete = False

    def _open(self, started: StepStarted) -> None:
        app, run = self.app, self._run
        fixed, spent = app.step_attributes(started.choice)
        self._name = fixed[names.ACTION]
        attributes = {**fixed, names.SEQUENCE_ID: started.sequence_id}
        if (attempt := started.attempt) is not None:
            attributes |= (described := app.identity.of_attempt(attempt))
            spent += weigh(described)
        is_retry = attempt is not None and attempt.number > 1
        origin = app.previous if is_retry or app.previous is not run.last_step else None
        if origin is not None:
            attributes |= (described := origin.attributes())
            spent += weigh(described) + _LINK_ROOM
        elif app.previous is None:
            attributes[names.FIRST_STEP] = True
        self._room = app.settings.max_bytes - spent - _STEP_NUMBERS_ROOM
        self.content = Content(app.settings, _MAX_LOGGED_ON_STEP)
        self.nearby: list[Mapping[str, Any]] = [started.state, started.inputs]
        """Where to look for the secrets that an error might repeat."""
        self._blocks: dict[int, BlockSpan] = {}
        run.last_inputs = started.inputs
        for name in started.inputs:
            run.unused_inputs.pop(name, None)

        current = context.get_current()
        parent = current if current is run.context else run.context_for_child(current)
        span = app.tracer.start_span(
            self._name, parent, attributes=attributes, links=origin.links() if origin else None
        )
        self.enter(span, parent, current)
        self._ids = span.get_span_context()
        links.write_span(started.annotations, self.context, self._ids.trace_flags.sampled)

    def end(self, ended: StepEnded) -> None:
        """End the span, and count the step in the metrics."""
        app, stream, error = self.app, ended.stream, ended.exception
        if stream is not None and error is None:
            error = stream.suppressed
        kind = "resume" if ended.status == "completed" or _fallback(ended) else "retry"
        this = PreviousStep(kind, app.identity.app_id, ended.step.sequence_id, self._ids)
        app.previous = self._run.last_step = this
        if not self.is_recording:
            app.state.skip_to(ended.state)
        if self._ids is not None:
            self._end_span(ended, error)
        labels = app.labels(ended.step.action.name, error)
        app.instruments.step.record(perf_counter() - self._started_at, labels)
        if stream is not None and stream.time_to_first_item is not None:
            app.instruments.first_item.record(stream.time_to_first_item, labels)

    def _end_span(self, ended: StepEnded, error: BaseException | None) -> None:
        try:
            if self.is_recording:
                self._write_ending(ended, error)
        except BaseException:
            self.span.set_attribute(names.TRUNCATED, True)
            raise
        finally:
            self.close()

    def _write_ending(self, ended: StepEnded, error: BaseException | None) -> None:
        app, room, result, stream = self.app, self._room, ended.result, ended.stream
        if error is not None:
            self.span.set_attribute(names.STEP_STATUS, ended.status)
            if fallback := _fallback(ended):
                self.span.set_attributes(route := {names.FALLBACK: app.identity.label(fallback)})
                room -= weigh(route)
            room -= self.fail(app.settings, error, [*self.nearby, ended.state], room)
            self.content.add_error(error)
        if self._calls is not None:
            action = ended.step.action
            self._calls.sources.add(app.state.last_seen(action.reads), "before")
        if app.state.is_following:
            changes = app.state.changes(ended.state)
            self.content.settings = app.settings
            if self._settings_at_start is not app.settings:
                self.content.hide_copies_in_inputs()
            self.content.add_diff(changes)
            if self._calls is not None:
                keys = dict.fromkeys(change.path[0] for change in changes if change.path)
                self._calls.sources.add(app.state.last_seen(keys), "after")
        if ended.step.inputs:
            self.content.locate_hidden_inputs(ended.step.inputs, ended.state)
        if self._calls is not None:
            self.content.add_calls(self._calls, ended.state)
        if result is not None and (type(result) is not dict or result):
            self.content.add_result(result, ended.state)
        self.content.add_to(self._run.output)
        if app.has_glimpses:
            self.content.add_to(own := Output())
            room -= self.show(OUTPUT, own.tree(), app.glimpse_room)
        if stream is not None:
            self.span.set_attribute(names.STREAM_ITEMS, stream.items)
            if stream.time_to_first_item is not None:
                self.span.set_attribute(names.TIME_TO_FIRST_ITEM, stream.time_to_first_item)
        self.write(self.content, room, app.tracer, app.identity.of_app)

    @property
    def calls(self) -> Calls:
        """The record of its external calls, which several threads may begin at once."""
        calls: Calls = vars(self).setdefault("_calls", Calls(self.app.settings))
        return calls

    def start_block(self, started: BlockStarted) -> None:
        """Open a block's span, and make it current."""
        if self.is_recording and not is_suppressed(context.get_current()):
            outer = self.block(started.span.parent)
            self._blocks[id(started.span)] = BlockSpan(self, outer, started)

    def block(self, span: ActionSpan | None) -> BlockSpan | None:
        """The handle of that block, while it is open."""
        return self._blocks.get(id(span)) if self.is_recording else None

    def end_block(self, ended: BlockEnded) -> None:
        """End a block's span."""
        if self.is_recording and (block := self._blocks.pop(id(ended.block.span), None)):
            block.end(ended.exception)

    def log(self, logged: AttributesLogged) -> None:
        """Keep attributes for their block's span, or else for the step's."""
        if self.is_recording and not is_suppressed(context.get_current()):
            if (block := self.block(logged.span)) is not None:
                block.log(logged)
            else:
                self.app.secrets.search(logged.attributes)
                self.content.settings = self.app.settings
                self.content.log(logged.attributes)
