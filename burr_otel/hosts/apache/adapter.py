"""Translates the hook calls of an Apache Burr application into the events of `burr_core`.

Apache Burr calls `OTelHook` only once, when an app is built. The hook then calls `attach`, which
adds an `Adapter` to that app's private lists of hooks. The adapter receives all later hook calls,
fills in what Apache Burr leaves out, and calls the methods of `OTelHook` as `burr_core` would.
"""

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
from burr_otel import faults, http_calls
from burr_otel.hosts.apache import call_stack, checkpoints, serde, setup_warnings
from burr_otel.hosts.apache.open_call import OpenCall, read_call_arguments
from burr_otel.hosts.apache.routes import Routes
from burr_otel.hosts.core import TracingHook, find_run_span, find_step_span, find_traced_app
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.view import serializers
from burr_otel.recorder.step import StepSpan

# The adapter is called before the app's other hooks for the first group of methods, and after them
# for the second, so that its spans cover their work.
_CALLED_FIRST = ("pre_run_execute_call", "pre_run_step", "pre_start_span", "pre_start_stream")
_CALLED_LAST = (
    "post_run_execute_call",
    "post_run_step",
    "post_end_span",
    "post_stream_item",
    "do_log_attributes",
)

_running_steps: weakref.WeakValueDictionary[tuple[Any, ...], Adapter] = (
    weakref.WeakValueDictionary()
)
"""The adapter of each step that is running, by partition key, app id and sequence id."""


def find_adapter(app: Any) -> Adapter | None:
    """Return the adapter that is attached to an Apache Burr app, or None."""
    hook_set = getattr(app, "_adapter_set", None)
    for hook in getattr(hook_set, "sync_hooks", {}).get("pre_run_step", ()):
        if isinstance(hook, _AdapterProxy):
            return hook.adapter
    return None


def find_spawner(pointer: Any) -> Adapter | None:
    """Return the adapter of the app that a `spawning_parent_pointer` names.

    The result is None unless the step that the pointer names is running in this process.
    """
    if not pointer:
        return None
    return _running_steps.get((pointer.partition_key, pointer.app_id, pointer.sequence_id))


def _find_streaming_step() -> StepSpan | None:
    """Return the step of the streaming action that is running, whose span is not current."""
    if not _running_steps:
        return None
    variables = call_stack.streaming_action_locals()
    if variables is None:
        return None
    key = variables.get("partition_key"), variables.get("app_id"), variables.get("sequence_id")
    adapter = _running_steps.get(key)
    if adapter is None or adapter._step is None:
        return None
    return find_step_span(adapter.hook, adapter._step.started)


http_calls.step_finders.append(_find_streaming_step)


def attach(hook: TracingHook, details: dict[str, Any]) -> None:
    """Add an adapter to the Apache Burr app that is being built, as its outermost hook.

    If the app has an adapter already, only tighten its settings with those of `hook`.

    Args:
        hook: The hook that the adapter passes the events to.
        details: The keyword arguments that Apache Burr gave to `post_application_create`.
    """
    setup_warnings.warn_if_version_is_old()
    # Apache Burr does not pass the app to its hooks, so it is taken from `Application.__init__`.
    constructor_locals = call_stack.caller_locals("adapter_set") or {}
    app: Any = constructor_locals.get("self")
    hook_set: Any = getattr(app, "_adapter_set", None)
    if not hasattr(hook_set, "sync_hooks"):
        faults.warn_once(
            "OTelHook does not know this version of Apache Burr, and cannot trace it. "
            "Upgrade burr-otel, or install Apache Burr 0.43."
        )
        return
    existing_adapter = find_adapter(app)
    if existing_adapter is not None:
        existing_adapter.tighten(hook.settings)
        return
    if serde.REGISTRY not in serializers.registries:
        serializers.registries.append(serde.REGISTRY)
    setup_warnings.warn_if_tracker_is_not_written(app, hook_set.adapters)
    adapter = Adapter(hook, app, details)
    for method in _CALLED_FIRST:
        hook_set.sync_hooks.setdefault(method, []).insert(0, _AdapterProxy(adapter))
    for method in _CALLED_LAST:
        hook_set.sync_hooks.setdefault(method, []).append(_AdapterProxy(adapter))
    for other_hook in hook_set.adapters:
        # This hook of Apache Burr's serves `@trace`. It has its own set of hooks, which lacks the
        # adapter.
        if type(other_hook).__name__ == "TracerFactoryContextHook":
            other_hook._adapter_set = hook_set
    checkpoints.add_metadata_to_saves(hook_set, adapter.make_metadata, adapter.on_save_error)


class _AdapterProxy:
    """A proxy for an adapter that logs the adapter's exceptions, so they never reach the app."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def __getattr__(self, method: str) -> Any:
        return faults.contained()(getattr(self.adapter, method))


@dataclass
class _OpenStep:
    """A step that has started and not yet ended."""

    started: lifecycle.StepStarted
    ends_call: bool
    """True if the adapter began a call just for this step, and so must end it with the step."""
    earlier_error: BaseException | None
    """The exception that the caller was already handling when the step began."""
    stream: lifecycle.StreamSummary | None = None
    stream_started_at: float = 0


@dataclass
class _OpenBlock:
    """A `__tracer` block, or a call of a `@trace` function, that has started and not yet ended."""

    started: lifecycle.BlockStarted
    earlier_error: BaseException | None
    """The exception that the caller was already handling when the block began."""
    generator: Any = None
    """The generator that the `@trace` function returned, if any. Its work is still to come."""


class Adapter:
    """The translator of hook calls for one Apache Burr application.

    The `pre_*`, `post_*` and `do_*` methods are called by Apache Burr. They call the hook's methods
    and not the recorder, so that a subclass of `OTelHook` can override those on this runtime too.
    """

    call: OpenCall | None = None
    """The call that is in progress, such as `run()` or `step()`."""
    stream_context: contextvars.Context | None = None
    """A context in which the streaming step's span is current, until a wrapper takes it."""
    _step: _OpenStep | None = None

    def __init__(self, hook: TracingHook, app: Any, details: dict[str, Any]) -> None:
        self.hook = hook
        self._app_ref = weakref.ref(app, self._on_collected)
        graph = details["application_graph"]
        parent = details["parent_pointer"]
        spawned_by = details["spawning_parent_pointer"]
        self._routes = Routes(graph)
        spawner = find_spawner(spawned_by)
        spawner_lineage = spawn_annotations = None
        if spawner is not None:
            spawner_lineage, spawn_annotations = spawner.info.lineage, spawner.annotations
        lineage, origin = checkpoints.read_lineage_and_origin(
            app, parent, spawned_by, spawner_lineage
        )
        self.info: lifecycle.AppInfo = lifecycle.AppInfo(app.uid, app.partition_key, lineage, {})
        self.annotations: dict[str, str] = {}
        """The annotations of the latest step."""
        self._blocks: dict[int, _OpenBlock] = {}
        self._generator_finalizers: list[Callable[[], None]] = []
        """A function for each block that waits for its generator. Calling it ends the block."""
        created = lifecycle.AppCreated(
            self.info, details["state"], graph, parent, spawned_by, origin, spawn_annotations
        )
        # `OTelHook.post_application_create` is what led here, so only its base method is called.
        TracingHook.post_application_create(hook, **as_keywords(created))
        if spawner is not None:
            traced_app, spawning_app = find_traced_app(self.info), find_traced_app(spawner.info)
            if traced_app is not None and spawning_app is not None:
                traced_app.tighten(spawning_app.settings)
                # A map's threads lack the context in which a run would find its outer app.
                traced_app.secrets.inherit(spawning_app.secrets)
                if spawner._step is not None:
                    traced_app.spawning_step = find_step_span(spawner.hook, spawner._step.started)

    def tighten(self, settings: Settings) -> None:
        """Hide in this app's spans, from now on, everything that `settings` hide as well."""
        traced_app = find_traced_app(self.info)
        if traced_app is not None:
            traced_app.tighten(settings)

    def make_metadata(self, state: Any, sequence_id: int) -> dict[str, Any]:
        """Return the `__CHECKPOINT` entry to add to a state that Apache Burr is about to save."""
        app = self._app_ref()
        # After a sync action under `astep()`, Apache Burr saves the state from before the step.
        is_wrong_state = app is not None and state is not app.state
        annotations = {**self.annotations, **self.hook.annotate_checkpoint(self.info, state)}
        text_keys = serde.keys_stored_as_text(state)
        if text_keys:
            annotations[checkpoints.STORED_AS_TEXT] = json.dumps(text_keys)
        return checkpoints.build_metadata(self.info, sequence_id, annotations, is_wrong_state)

    def on_save_error(self, error: BaseException) -> None:
        """End the call if a save fails at the end of a stream, because no hook is called then."""
        if self._step is not None and self._step.stream is not None:
            self.end_call(error)

    def begin_call(
        self, method: Any, arguments: dict[str, Any], is_wrapped: bool = False
    ) -> OpenCall:
        """Start the span of a run, after ending any call that is still open.

        Args:
            method: The `ExecuteMethod` that the user called.
            arguments: The arguments of that call, by name.
            is_wrapped: True if a wrapper from `wrappers.py` will end the call.
        """
        self._end_abandoned_call()
        started = lifecycle.CallStarted(
            self.info, method, self._current_state(), {}, *read_call_arguments(arguments)
        )
        call = self.call = OpenCall(started, is_wrapped, sys.exc_info()[1])
        self.hook.pre_run_execute_call(**as_keywords(started))
        # Apache Burr does not report the end of every call. If the run's span were left current,
        # it could stay current in the user's code.
        run_span = find_run_span(self.hook, started)
        if run_span is not None:
            run_span.leave()
        return call

    def _current_state(self) -> Any:
        app = self._app_ref()
        if app is None:
            return State()
        return app.state

    def is_within_call(self) -> bool:
        """Return whether a call such as `run()` or `stream_result()` is executing right now.

        A call that is open only because its stream was left unread does not count.
        """
        return self.call is not None and not self.call.is_wrapped and self._step is None

    def end_call(self, error: BaseException | None) -> None:
        """End the open call, if there is one, and any step that is still open in it."""
        if self._step is not None:
            # The step is still open if a hook before ours raised, such as the persister's.
            self._end_step(self._step, None, error)
        call, self.call, app = self.call, None, self._app_ref()
        if call is None:
            return
        next_action, is_next_action_known = None, False
        if app is not None and self._routes.can_look_ahead(app.state):
            with contextlib.suppress(Exception):
                next_action, is_next_action_known = app.get_next_action(), True
        stop_reason = call.stop_reason(error, next_action, is_next_action_known)
        ended = lifecycle.CallEnded(
            call.started, self._current_state(), error, call.steps, stop_reason, next_action
        )
        self.hook.post_run_execute_call(**as_keywords(ended))

    def _end_abandoned_call(self) -> None:
        """End a call that Apache Burr left open, as it does for a stream that nobody reads."""
        if self.call is not None:
            self.end_call(GeneratorExit("The caller left before the end."))

    def _on_collected(self, app_ref: object = None) -> None:
        with faults.contained():
            self._end_abandoned_call()

    # If the adapter is collected together with the app, Python skips the weak reference's callback.
    __del__ = _on_collected

    def pre_run_execute_call(self, method: Any, **details: Any) -> None:
        # For these methods, Apache Burr reports only the creation of the generator, not its work.
        if method.value in call_stack.ITERATOR_METHODS:
            return
        # An `iterate()` calls `step()`, and that call belongs to the run that the wrapper began.
        if self.call and self.call.is_wrapped and call_stack.is_called_by_iterator():
            return
        # The call's arguments are read from the stack. `stream_result()` calls the hooks itself,
        # and has them as local variables. The other methods go through a decorator, whose frame
        # has the variables `app_self`, `args` and `kwargs`.
        if method.value == "stream_result":
            caller = call_stack.caller_locals("halt_after") or {}
        else:
            caller = call_stack.caller_locals("app_self") or {}
        positional = dict(zip(["inputs"], caller.get("args", ()), strict=False))
        self.begin_call(method, positional | caller.get("kwargs", caller))

    def post_run_execute_call(self, exception: Any, **details: Any) -> None:
        if self.call is not None and not self.call.is_wrapped:
            self.end_call(exception or call_stack.propagating_error(self.call.earlier_error))

    def pre_run_step(
        self, action: Any, state: Any, inputs: Any, sequence_id: int, **_: Any
    ) -> None:
        if self._step is not None:
            self._end_abandoned_call()
        # After a stream that nobody read, Apache Burr reports no more calls. Each step then gets
        # a call of its own.
        needs_own_call = self.call is None
        call = self.call or self.begin_call(lifecycle.ExecuteMethod.step, {})
        call.steps += 1
        call.last_action = action
        self.annotations = {}
        declared_inputs = set().union(*action.optional_and_required_inputs)
        started = lifecycle.StepStarted(
            app=self.info,
            call_storage=call.started.call_storage,
            step_storage={},
            sequence_id=sequence_id,
            first_attempt=sequence_id,
            annotations=self.annotations,
            action=action,
            choice=self._routes.infer_choice(action, state),
            fresh=True,
            inputs={name: value for name, value in inputs.items() if name in declared_inputs},
            state=state,
        )
        self._step = _OpenStep(started, needs_own_call, sys.exc_info()[1])
        _running_steps[self.info.partition_key, self.info.app_id, sequence_id] = self
        self.hook.pre_run_step(**as_keywords(started))

    def post_run_step(self, result: Any, exception: Any, sequence_id: int, **_: Any) -> None:
        call, step, app = self.call, self._step, self._app_ref()
        if call is None or step is None or step.started.sequence_id != sequence_id:
            return
        if app is not None and app.state is not step.started.state:
            # The app has a new state, so the step completed, whatever exception is being handled.
            exception = None
        else:
            exception = exception or call_stack.propagating_error(step.earlier_error)
        self._end_step(step, result, exception)
        # A `stream_result()` call is over once a step has failed or has finished streaming.
        is_last_step = exception is not None or step.stream is not None
        if step.ends_call or (is_last_step and call.started.method.value == "stream_result"):
            self.end_call(exception)

    def _end_step(self, step: _OpenStep, result: Any, error: BaseException | None) -> None:
        self._step, self.stream_context, app = None, None, self._app_ref()
        key = (self.info.partition_key, self.info.app_id, step.started.sequence_id)
        _running_steps.pop(key, None)
        while self._generator_finalizers:
            end_block = self._generator_finalizers.pop()
            end_block()
        # The state is read from the app, because the one that Apache Burr passes can be stale.
        state = step.started.state if app is None else app.state
        status: Any = "failed" if state is step.started.state else "completed"
        ended = lifecycle.StepEnded(step.started, state, status, result, error, step.stream)
        self.hook.post_run_step(**as_keywords(ended))

    def pre_start_stream(self, **_: Any) -> None:
        step = self._step
        if step is None:
            return
        step.stream = lifecycle.StreamSummary()
        step.stream_started_at = time.perf_counter()
        # The action's generator runs in the context of the code that reads it. The step's span
        # must stop being current, or that code's own spans would become its children.
        self.stream_context = contextvars.copy_context()
        step_span = find_step_span(self.hook, step.started)
        if step_span is not None:
            step_span.leave()

    def post_stream_item(self, **_: Any) -> None:
        step = self._step
        if step is not None and step.stream is not None:
            step.stream.items += 1
            if step.stream.items == 1:
                step.stream.time_to_first_item = time.perf_counter() - step.stream_started_at

    def _describe_step(self, action: str, sequence_id: int) -> lifecycle.Tracing:
        """Return the record by which a block's events name the step that they belong to."""
        storage = {} if self._step is None else self._step.started.step_storage
        return lifecycle.Tracing(self.info, action, sequence_id, storage)

    def _leave_block(self, started: lifecycle.BlockStarted) -> None:
        """Stop a block's span from being current, because it stays open while other code runs."""
        step_span = find_step_span(self.hook, started.tracing)
        if step_span is None:
            return
        block_span = step_span.find_block(started.span)
        if block_span is not None:
            block_span.leave()

    def pre_start_span(
        self, action: str, action_sequence_id: int, span: Any, span_dependencies: Any, **_: Any
    ) -> None:
        tracing = self._describe_step(action, action_sequence_id)
        started = lifecycle.BlockStarted(tracing, span, span_dependencies)
        self._blocks[id(span)] = _OpenBlock(started, sys.exc_info()[1])
        self.hook.pre_start_span(**as_keywords(started))
        if self.stream_context is not None:
            # No wrapper has given the stream a context of its own, so it runs in its reader's.
            self._leave_block(started)

    def post_end_span(self, span: Any, **_: Any) -> None:
        block = self._blocks.pop(id(span), None)
        if block is None:
            return
        error = call_stack.propagating_error(block.earlier_error)
        keywords = as_keywords(lifecycle.BlockEnded(block.started, error))
        if block.generator is None or self._step is None:
            self.hook.post_end_span(**keywords)
            return
        # Apache Burr does not report when a `@trace` generator is exhausted. The block ends when
        # the generator is garbage collected or when the step ends, whichever comes first.
        self._leave_block(block.started)
        finalizer = weakref.finalize(block.generator, self.hook.post_end_span, **keywords)
        self._generator_finalizers.append(finalizer)

    def do_log_attributes(
        self, action: str, action_sequence_id: int, span: Any, attributes: Any, tags: Any, **_: Any
    ) -> None:
        # `@trace` logs a function's return value under the name "return".
        returned, block = attributes.get("return"), self._blocks.get(id(span))
        if block is not None and (inspect.isgenerator(returned) or inspect.isasyncgen(returned)):
            block.generator = returned
            attributes = {name: value for name, value in attributes.items() if name != "return"}
        tracing = self._describe_step(action, action_sequence_id)
        logged = lifecycle.AttributesLogged(tracing, span, attributes, tags)
        self.hook.do_log_attributes(**as_keywords(logged))
