"""Translates the hook calls of one Apache Burr application into the events of `burr_core`."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import json
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from burr_core import State, lifecycle
from burr_core.lifecycle import as_keywords
from burr_otel import faults
from burr_otel.hosts.apache import call_stack, cautions, checkpoints, serde
from burr_otel.hosts.apache.open_call import OpenCall, asked
from burr_otel.hosts.apache.routes import Routes
from burr_otel.hosts.core import TracingHook, app_of, run_of, step_of
from burr_otel.payload import stored
from burr_otel.payload.settings import Settings

_PRE_EVENTS = ("pre_run_execute_call", "pre_run_step", "pre_start_span", "pre_start_stream")
_POST_EVENTS = (
    "post_run_execute_call",
    "post_run_step",
    "post_end_span",
    "post_stream_item",
    "do_log_attributes",
)

_mid_step: weakref.WeakValueDictionary[tuple[Any, ...], Adapter] = weakref.WeakValueDictionary()


def adapter_of(app: Any) -> Adapter | None:
    hooks = getattr(getattr(app, "_adapter_set", None), "sync_hooks", {}).get("pre_run_step", ())
    return next((hook.adapter for hook in hooks if isinstance(hook, _Contained)), None)


def spawner_at(pointer: Any) -> Adapter | None:
    """The adapter of the app whose step, running in this process, the pointer names."""
    return pointer and _mid_step.get((pointer.partition_key, pointer.app_id, pointer.sequence_id))


def attach(hook: TracingHook, details: dict[str, Any]) -> None:
    """Give the application under construction an adapter, as its outermost hook."""
    cautions.about_the_version()
    app: Any = (call_stack.caller_locals("adapter_set") or {}).get("self")
    hook_set: Any = getattr(app, "_adapter_set", None)
    if not hasattr(hook_set, "sync_hooks"):
        faults.warn_once("OTelHook does not know this version of Apache Burr, and cannot trace it.")
        return
    if (first := adapter_of(app)) is not None:
        first.tighten(hook.settings)
        return
    if serde.REGISTRY not in stored.registries:
        stored.registries.append(serde.REGISTRY)
    cautions.about_the_tracker(app, hook_set.adapters)
    adapter = Adapter(hook, app, details)
    for event in _PRE_EVENTS:
        hook_set.sync_hooks.setdefault(event, []).insert(0, _Contained(adapter))
    for event in _POST_EVENTS:
        hook_set.sync_hooks.setdefault(event, []).append(_Contained(adapter))
    for other in hook_set.adapters:
        if type(other).__name__ == "TracerFactoryContextHook":  # it serves `@trace`
            other._adapter_set = hook_set
    checkpoints.stamp_saves(hook_set, adapter.stamp_for, adapter.save_failed)


class _Contained:
    """Calls the adapter, keeping its faults from the application."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def __getattr__(self, event: str) -> Any:
        return faults.contained()(getattr(self.adapter, event))


@dataclass
class _OpenStep:
    started: lifecycle.StepStarted
    ends_call: bool
    handled: BaseException | None
    """The error that the caller was already handling, which is not the step's."""
    stream: lifecycle.StreamSummary | None = None
    stream_started_at: float = 0


@dataclass
class _OpenBlock:
    started: lifecycle.BlockStarted
    handled: BaseException | None
    generator: Any = None
    """What a `@trace` function returned, if its work is still to come."""


class Adapter:
    """One application's. It goes through the hook's methods, so that a subclass hears them."""

    call: OpenCall | None = None
    stream_context: contextvars.Context | None = None
    _step: _OpenStep | None = None

    def __init__(self, hook: TracingHook, app: Any, details: dict[str, Any]) -> None:
        self.hook, self._app = hook, weakref.ref(app, self._on_collected)
        graph, parent = details["application_graph"], details["parent_pointer"]
        self._routes = Routes(graph)
        spawner = spawner_at(spawned_by := details["spawning_parent_pointer"])
        family = spawner.info.lineage if spawner else None
        lineage, origin = checkpoints.read_background(app, parent, spawned_by, family)
        self.info: lifecycle.AppInfo = lifecycle.AppInfo(app.uid, app.partition_key, lineage, {})
        self.annotations: dict[str, str] = {}
        self._blocks: dict[int, _OpenBlock] = {}
        self._generator_endings: list[Callable[[], None]] = []
        inherited = spawner.annotations if spawner else None
        created = lifecycle.AppCreated(
            self.info, details["state"], graph, parent, spawned_by, origin, inherited
        )
        # Apache Burr has called the hook's own method already, and that call led here.
        TracingHook.post_application_create(hook, **as_keywords(created))
        if spawner is not None and (spawning := app_of(spawner.info)) is not None:
            self.tighten(spawning.settings)

    def tighten(self, settings: Settings) -> None:
        if (app := app_of(self.info)) is not None:
            app.tighten(settings)

    def stamp_for(self, state: Any, sequence_id: int) -> dict[str, Any]:
        app = self._app()
        is_wrong = app is not None and state is not app.state
        notes = {**self.annotations, **self.hook.annotate_checkpoint(self.info, state)}
        if keys := serde.keys_stored_as_text(state):
            notes[checkpoints.STORED_AS_TEXT] = json.dumps(keys)
        return checkpoints.stamp(self.info, sequence_id, notes, is_wrong)

    def begin_call(
        self, method: Any, arguments: dict[str, Any], is_wrapped: bool = False
    ) -> OpenCall:
        """The run span is not left current, since Apache Burr does not end every call."""
        self.close()
        started = lifecycle.CallStarted(self.info, method, self._state(), {}, *asked(arguments))
        call = self.call = OpenCall(started, is_wrapped, sys.exc_info()[1])
        self.hook.pre_run_execute_call(**as_keywords(started))
        if (run := run_of(self.hook, started)) is not None:
            run.leave()
        return call

    def _state(self) -> Any:
        app = self._app()
        return State() if app is None else app.state

    def is_within_call(self) -> bool:
        """Whether `run` or `stream_result` is at work, as against a stream left unread."""
        return self.call is not None and not self.call.is_wrapped and self._step is None

    def end_call(self, error: BaseException | None) -> None:
        if self._step is not None:  # a hook before ours raised, such as the persister's
            self._end_step(self._step, None, error)
        call, self.call, app = self.call, None, self._app()
        if call is None:
            return
        upcoming, is_known = None, False
        if app is not None and self._routes.can_look_ahead(app.state):
            with contextlib.suppress(Exception):
                upcoming, is_known = app.get_next_action(), True
        reason = call.stop_reason(error, upcoming, is_known)
        ended = lifecycle.CallEnded(
            call.started, self._state(), error, call.steps, reason, upcoming
        )
        self.hook.post_run_execute_call(**as_keywords(ended))

    def close(self) -> None:
        """End what Apache Burr left open, as it does for a stream that nobody reads."""
        if self.call is not None:
            self.end_call(GeneratorExit("The caller left before the end."))

    def _on_collected(self, app: object = None) -> None:
        with faults.contained():
            self.close()

    __del__ = _on_collected  # a weak reference that dies with its owner calls nothing

    def save_failed(self, error: BaseException) -> None:
        """At the end of a stream, no hook will hear of this."""
        if self._step is not None and self._step.stream is not None:
            self.end_call(error)

    def pre_run_execute_call(self, method: Any, **details: Any) -> None:
        if method.value in call_stack.LAZY_METHODS:
            return
        if not (self.call and self.call.is_wrapped and call_stack.is_called_by_iterator()):
            local = "halt_after" if method.value == "stream_result" else "app_self"
            caller = call_stack.caller_locals(local) or {}
            positional = dict(zip(["inputs"], caller.get("args", ()), strict=False))
            self.begin_call(method, positional | caller.get("kwargs", caller))

    def post_run_execute_call(self, exception: Any, **details: Any) -> None:
        if self.call is not None and not self.call.is_wrapped:
            self.end_call(exception or call_stack.in_flight(self.call.handled))

    def pre_run_step(
        self, action: Any, state: Any, inputs: Any, sequence_id: int, **_: Any
    ) -> None:
        if self._step is not None:
            self.close()
        is_alone = self.call is None  # after an unread stream, no more calls are announced
        call = self.call or self.begin_call(lifecycle.ExecuteMethod.step, {})
        call.steps, call.last, self.annotations = call.steps + 1, action, {}
        declared = set().union(*action.optional_and_required_inputs)
        started = lifecycle.StepStarted(
            app=self.info,
            call_storage=call.started.call_storage,
            step_storage={},
            sequence_id=sequence_id,
            first_attempt=sequence_id,
            annotations=self.annotations,
            action=action,
            choice=self._routes.choice_of(action, state),
            fresh=True,
            inputs={name: value for name, value in inputs.items() if name in declared},
            state=state,
        )
        self._step = _OpenStep(started, is_alone, sys.exc_info()[1])
        _mid_step[self.info.partition_key, self.info.app_id, sequence_id] = self
        self.hook.pre_run_step(**as_keywords(started))

    def post_run_step(self, result: Any, exception: Any, sequence_id: int, **_: Any) -> None:
        call, step, app = self.call, self._step, self._app()
        if call is None or step is None or step.started.sequence_id != sequence_id:
            return
        if app is not None and app.state is not step.started.state:
            exception = None  # it completed, whatever the caller happens to be handling
        else:
            exception = exception or call_stack.in_flight(step.handled)
        self._end_step(step, result, exception)
        is_over = exception is not None or step.stream is not None
        if step.ends_call or (is_over and call.started.method.value == "stream_result"):
            self.end_call(exception)

    def _end_step(self, step: _OpenStep, result: Any, error: BaseException | None) -> None:
        self._step, self.stream_context, app = None, None, self._app()
        _mid_step.pop((self.info.partition_key, self.info.app_id, step.started.sequence_id), None)
        while self._generator_endings:
            self._generator_endings.pop()()
        before = step.started.state
        state = before if app is None else app.state  # what the hooks are told can be stale
        ended = lifecycle.StepEnded(
            step.started,
            state,
            "failed" if state is before else "completed",
            result,
            error,
            step.stream,
        )
        self.hook.post_run_step(**as_keywords(ended))

    def pre_start_stream(self, **_: Any) -> None:
        """The generator runs in its consumer's context, so the step must stop being current."""
        if (step := self._step) is not None:
            step.stream, step.stream_started_at = lifecycle.StreamSummary(), time.perf_counter()
            self.stream_context = contextvars.copy_context()
            if (handle := step_of(self.hook, step.started)) is not None:
                handle.leave()

    def post_stream_item(self, **_: Any) -> None:
        if self._step is not None and (stream := self._step.stream) is not None:
            stream.items += 1
            if stream.items == 1:
                stream.time_to_first_item = time.perf_counter() - self._step.stream_started_at

    def _tracing(self, action: str, sequence_id: int) -> lifecycle.Tracing:
        storage = {} if self._step is None else self._step.started.step_storage
        return lifecycle.Tracing(self.info, action, sequence_id, storage)

    def _leave(self, started: lifecycle.BlockStarted) -> None:
        """For a block that stays open while other code runs."""
        step = step_of(self.hook, started.tracing)
        if step is not None and (block := step.block(started.span)) is not None:
            block.leave()

    def pre_start_span(
        self, action: str, action_sequence_id: int, span: Any, span_dependencies: Any, **_: Any
    ) -> None:
        tracing = self._tracing(action, action_sequence_id)
        started = lifecycle.BlockStarted(tracing, span, span_dependencies)
        self._blocks[id(span)] = _OpenBlock(started, sys.exc_info()[1])
        self.hook.pre_start_span(**as_keywords(started))
        if self.stream_context is not None:
            self._leave(started)

    def post_end_span(self, span: Any, **_: Any) -> None:
        if (block := self._blocks.pop(id(span), None)) is None:
            return
        ended = as_keywords(
            lifecycle.BlockEnded(block.started, call_stack.in_flight(block.handled))
        )
        if block.generator is None or self._step is None:
            self.hook.post_end_span(**ended)
        else:  # nothing tells of its last item, so the block ends with the generator or the step
            self._leave(block.started)
            ending = weakref.finalize(block.generator, self.hook.post_end_span, **ended)
            self._generator_endings.append(ending)

    def do_log_attributes(
        self, action: str, action_sequence_id: int, span: Any, attributes: Any, tags: Any, **_: Any
    ) -> None:
        returned, block = attributes.get("return"), self._blocks.get(id(span))
        if block is not None and (inspect.isgenerator(returned) or inspect.isasyncgen(returned)):
            block.generator = returned
            attributes = {name: value for name, value in attributes.items() if name != "return"}
        tracing = self._tracing(action, action_sequence_id)
        logged = lifecycle.AttributesLogged(tracing, span, attributes, tags)
        self.hook.do_log_attributes(**as_keywords(logged))
