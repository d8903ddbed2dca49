"""The spans of one application: its runs, their steps and the steps' blocks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from time import perf_counter
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import NonRecordingSpan, Tracer

from burr_otel import names
from burr_otel.payload.budget import MAX_ATTRIBUTES, Attributes, weigh
from burr_otel.payload.content import Content
from burr_otel.payload.document import Document
from burr_otel.payload.settings import Settings
from burr_otel.payload.state import StateFollower, user_values
from burr_otel.recorder import links
from burr_otel.recorder.identity import Identity
from burr_otel.recorder.links import Previous
from burr_otel.recorder.metrics import Instruments
from burr_otel.recorder.scope import Scope

Details = dict[str, Any]
"""The keyword arguments of a hook, as `burr_core` passes them."""

STEP = "burr_otel.step"

_STEP_NUMBERS_ROOM = 240  # its sequence id, status and stream figures
_RUN_ENDING_ROOM = 200
_MAX_LOGGED_ON_STEP = 12
_MAX_LOGGED_ON_BLOCK = MAX_ATTRIBUTES - 8


class App:
    """What is remembered of an application between steps. It lives and dies with it."""

    def __init__(
        self,
        tracer: Tracer,
        instruments: Instruments,
        settings: Settings,
        workflow: str,
        details: Details,
    ) -> None:
        self.tracer, self.instruments, self.settings = tracer, instruments, settings
        self.identity = Identity(
            settings, workflow, details["app_id"], details["partition_key"], details["lineage"]
        )
        self.run_attributes = self.identity.of_run()
        self.spawning_span = links.span_in(details["spawn_annotations"])
        self._graph = details["application_graph"]
        self._step_attributes: dict[tuple[str, int], tuple[Attributes, int]] = {}
        self._labels: dict[str, Attributes] = {}

        self.previous: Previous | None = None
        self.last_run: object = None
        self.last_step: tuple[Any, ...] | None = None
        """Its sequence id, status and span context. Cheaper to keep than a `Previous`."""
        baseline: Mapping[str, Any] | None = {}
        if (origin := details["origin"]) is not None:
            app_id, sequence_id = (
                self.identity.label(origin.pointer.app_id),
                origin.pointer.sequence_id,
            )
            self.previous = Previous(
                origin.kind, app_id, sequence_id, links.span_in(origin.annotations)
            )
            baseline = None if links.WRONG_STATE in origin.annotations else origin.state
        self.state = StateFollower(settings, baseline)

    def origin(self) -> Previous | None:
        """What a step starts from, if that is not the step before it in the same run."""
        if self.last_step is None:
            return self.previous
        sequence_id, status, span = self.last_step
        return Previous(
            "resume" if status == "completed" else "retry", self.identity.app_id, sequence_id, span
        )

    def step_attributes(self, choice: Any) -> tuple[Attributes, int]:
        key = choice[0].name, id(choice[1])
        if (known := self._step_attributes.get(key)) is None:
            found = self.identity.of_step(choice)
            known = self._step_attributes[key] = (
                found,
                weigh(found) + len(found[names.ACTION].encode()),
            )
        return known

    @cached_property
    def graph(self) -> Document | None:
        return self.identity.of_graph(self._graph)

    def labels(self, action: str, error: BaseException | None) -> Attributes:
        found = self._labels.get(action)
        if found is None:
            found = self._labels[action] = {names.WORKFLOW: self.identity.workflow}
            if action:
                found[names.ACTION] = self.identity.label(action)
        if error is None:
            return found
        return found | {names.ERROR_TYPE: self.identity.label(type(error).__qualname__)}


class Run(Scope):
    def __init__(self, app: App, method: str) -> None:
        self.app, self.token = app, object()
        self.step: Step | None = None
        self.last_sequence_id: int | None = None
        self.started = self.step_started = perf_counter()
        self._inputs: Mapping[str, Any] = {}
        parent = current = context.get_current()
        spawner = app.spawning_span
        if (
            spawner
            and spawner.trace_id != trace.get_current_span(parent).get_span_context().trace_id
        ):
            parent = trace.set_span_in_context(NonRecordingSpan(spawner), parent)
        name = f"invoke_workflow {app.identity.workflow}"
        span = app.tracer.start_span(
            name, parent, attributes=app.run_attributes | {names.METHOD: method}
        )
        self.is_recording = span.is_recording()
        own = span.get_span_context()
        self._unsampled = {links.TRACEPARENT: links.traceparent(own)} if own.is_valid else {}
        self.enter(span, parent, current)

    def start_step(self, details: Details) -> None:
        self.step_started = perf_counter()
        if self.is_recording:
            self._inputs = details["inputs"]
            self.step = details["step_storage"][STEP] = Step(self, details)
            if details["fresh"] or details["inputs"] or not self.app.state.is_following:
                self.step.record_start(details)
        else:  # children in other processes must hear that the trace is not sampled
            details["annotations"].update(self._unsampled)

    def end_step(self, details: Details) -> None:
        app, step, error, stream = self.app, self.step, details["exception"], details["stream"]
        self.step, self.last_sequence_id = None, details["sequence_id"]
        if stream is not None and error is None:
            error = stream.suppressed
        span = None if step is None else step.ids
        app.last_run = self.token
        app.last_step = details["sequence_id"], details["status"], span
        if step is None or not step.is_recording:
            app.state.skip_to(details["state"])
        if step is not None:
            step.end(details, error)
        labels = app.labels(details["action"].name, error)
        app.instruments.step.record(perf_counter() - self.step_started, labels)
        if stream is not None and stream.time_to_first_item is not None:
            app.instruments.first_item.record(stream.time_to_first_item, labels)

    def end(self, details: Details) -> None:
        app, error = self.app, details["exception"]
        try:
            if self.is_recording:
                found: Attributes = {names.STEPS: details["steps"]}
                if details["stop_reason"] is not None:
                    found[names.STOP_REASON] = details["stop_reason"]
                if self.last_sequence_id is not None:
                    found[names.LAST_SEQUENCE_ID] = self.last_sequence_id
                # A search in Jaeger needs the service, and its link patterns can read only tags.
                if resource := getattr(self.span, "resource", None):
                    found[names.SERVICE] = app.identity.label(
                        resource.attributes.get("service.name")
                    )
                if details["next_action"] is not None:
                    found[names.NEXT_ACTION] = app.identity.label(details["next_action"].name)
                self.span.set_attributes(found)
                room = app.settings.max_bytes - weigh(app.run_attributes | found) - _RUN_ENDING_ROOM
                if isinstance(error, Exception):
                    nearby = [user_values(details["state"]), self._inputs]
                    room -= self.fail(app.settings, error, nearby, room)
                if app.graph is not None:
                    content = Content(app.settings, 0)
                    content.add_graph(app.graph)
                    self.write(content, room, app.tracer, app.identity.of_app)
        finally:
            self.leave()
            self.span.end()
        app.instruments.run.record(perf_counter() - self.started, app.labels("", error))


class Step(Scope):
    content: Content

    def __init__(self, run: Run, details: Details) -> None:
        app = self.app = run.app
        fixed, spent = app.step_attributes(details["choice"])
        self._name = fixed[names.ACTION]
        attributes = {**fixed, names.SEQUENCE_ID: details["sequence_id"]}
        origin = app.origin() if app.last_run is not run.token else None
        if origin is not None:
            attributes |= (described := origin.attributes())
            spent += weigh(described) + 64
        elif app.last_step is None:
            attributes[names.FIRST_STEP] = True
        self._room = app.settings.max_bytes - spent - _STEP_NUMBERS_ROOM
        self.content = Content(app.settings, _MAX_LOGGED_ON_STEP)
        self.nearby: list[Mapping[str, Any]] = [details["state"], details["inputs"]]
        self.blocks: dict[int, Block] = {}

        current = context.get_current()
        parent = current if current is run.context else run.context_for_child(current)
        span = app.tracer.start_span(
            self._name, parent, attributes=attributes, links=origin and origin.links()
        )
        self.is_recording = span.is_recording()
        self.ids = span.get_span_context()
        details["annotations"][links.TRACEPARENT] = links.traceparent(self.ids)
        self.enter(span, parent, current)

    @property
    def shared(self) -> Attributes:
        return self.app.identity.of_app | {names.ACTION: self._name}

    def record_start(self, details: Details) -> None:
        if not self.is_recording:
            return
        self.content.is_incomplete = True  # until shown otherwise
        if details["fresh"] or not self.app.state.is_following:
            edits = self.app.state.changes(details["state"])
            if edits:
                self.content.add_edits(edits)
        if details["inputs"] and (inputs := user_values(details["inputs"])):
            self.content.add_document(names.INPUTS, inputs)
        self.content.is_incomplete = False

    def end(self, details: Details, error: BaseException | None) -> None:
        try:
            if self.is_recording:
                self._write_ending(details, error)
        except BaseException:
            self.span.set_attribute(names.TRUNCATED, True)
            raise
        finally:
            self.leave()
            self.span.end()

    def _write_ending(self, details: Details, error: BaseException | None) -> None:
        app, room, result, stream = self.app, self._room, details["result"], details["stream"]
        if error is not None:
            self.span.set_attribute(names.STEP_STATUS, details["status"])
            room -= self.fail(app.settings, error, [*self.nearby, details["state"]], room)
        if app.state.is_following:
            self.content.add_diff(app.state.changes(details["state"]))
        if result is not None and (type(result) is not dict or result):
            self.content.add_document(names.RESULT, result)
        if stream is not None:
            self.span.set_attribute(names.STREAM_ITEMS, stream.items)
            if stream.time_to_first_item is not None:
                self.span.set_attribute(names.TIME_TO_FIRST_ITEM, stream.time_to_first_item)
        self.write(self.content, room, app.tracer, app.identity.of_app)


class Block(Scope):
    content: Content

    def __init__(self, step: Step, details: Details) -> None:
        self._step, app, block = step, step.app, details["span"]
        self.content = Content(app.settings, _MAX_LOGGED_ON_BLOCK)
        name, attributes = app.identity.scrubbed(block.name), app.identity.of_app
        if details["span_dependencies"]:
            attributes = attributes | {
                names.DEPENDENCIES: app.identity.listed(details["span_dependencies"])
            }
        self._room = app.settings.max_bytes - weigh(attributes) - len(name.encode())
        current = context.get_current()
        parent = step.blocks.get(id(block.parent), step).context_for_child(current)
        self.enter(app.tracer.start_span(name, parent, attributes=attributes), parent, current)

    @property
    def shared(self) -> Attributes:
        return self._step.shared

    def end(self, error: BaseException | None) -> None:
        try:
            app, room = self._step.app, self._room
            if error is not None:
                room -= self.fail(app.settings, error, self._step.nearby, room)
            self.write(self.content, room, app.tracer, app.identity.of_app)
        finally:
            self.leave()
            self.span.end()
