"""Translates the hook calls of one Apache Burr application into those of `burr_core`."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import time
import weakref
from types import SimpleNamespace
from typing import Any

from burr_core.graph import Choice
from burr_core.lifecycle import ExecuteMethod
from burr_core.state import PRIOR_STEP
from burr_core.types import Lineage
from burr_otel import faults
from burr_otel.hosts.apache import checkpoints, inference, serde
from burr_otel.hosts.core import TracingHook
from burr_otel.payload import stored
from burr_otel.recorder.spans import STEP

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
    app: Any = (inference.caller_locals("adapter_set") or {}).get("self")
    hook_set: Any = getattr(app, "_adapter_set", None)
    if not hasattr(hook_set, "sync_hooks"):
        faults.warn_once("OTelHook does not know this version of Apache Burr, and cannot trace it.")
        return
    if adapter_of(app) is not None:
        return
    if serde.REGISTRY not in stored.registries:
        stored.registries.append(serde.REGISTRY)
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


class Adapter:
    call: Any = None

    def __init__(self, hook: TracingHook, app: Any, details: dict[str, Any]) -> None:
        self.hook, self._app = hook, weakref.ref(app, self._on_collected)
        self._edges: dict[str, list[Any]] = {}
        for edge in details["application_graph"].transitions:
            self._edges.setdefault(edge.from_.name, []).append(edge)
        self._common = {"app_id": app.uid, "partition_key": app.partition_key, "app_storage": {}}
        spawner = spawner_at(details["spawning_parent_pointer"])
        lineage, origin = checkpoints.read_background(
            app, details, spawner.lineage if spawner else None
        )
        self.lineage: Lineage = lineage
        self.annotations: dict[str, str] = {}
        self.stream_context: contextvars.Context | None = None
        self._step: Any = None
        self._blocks: dict[int, Any] = {}
        background = {
            "lineage": self.lineage,
            "origin": origin,
            "spawn_annotations": spawner and spawner.annotations,
        }
        hook.post_application_create(**details | self._common | background)

    def stamp_for(self, state: Any, sequence_id: int) -> dict[str, Any]:
        app = self._app()
        is_wrong = app is not None and state is not app.state
        return checkpoints.stamp(
            self._common["app_id"], sequence_id, self.lineage, self.annotations, is_wrong
        )

    def begin_call(self, method: Any, halts: dict[str, Any], is_wrapped: bool = False) -> None:
        """The run span is not left current, since Apache Burr does not end every call."""
        self.close()
        storage: dict[Any, Any] = {}
        self.call = SimpleNamespace(
            method=method,
            storage=storage,
            steps=0,
            last=None,
            halts={name: halts.get(name) for name in ("halt_before", "halt_after")},
            is_wrapped=is_wrapped,
            handled=sys.exc_info()[1],
        )
        self.hook.pre_run_execute_call(**self._common, method=method, call_storage=storage)
        if self.hook in storage:
            storage[self.hook].leave()

    def is_within_call(self) -> bool:
        """Whether `run` or `stream_result` is at work, as against a stream left unread."""
        return self.call is not None and not self.call.is_wrapped and self._step is None

    def end_call(self, error: BaseException | None) -> None:
        if self._step is not None:  # a hook before ours raised, such as the persister's
            self._end_step(None, error)
        call, self.call, app = self.call, None, self._app()
        if call is None:
            return
        upcoming, is_known = None, False
        if app is not None and all(
            inference.is_repeatable(edge.condition) for edge in self._edges_from(app.state)
        ):
            with contextlib.suppress(Exception):
                upcoming, is_known = app.get_next_action(), True
        self.hook.post_run_execute_call(
            call_storage=call.storage,
            state=app.state if app else {},
            exception=error,
            steps=call.steps,
            next_action=upcoming,
            stop_reason=inference.stop_reason(call, error, upcoming, is_known),
        )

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
        if method.value in inference.LAZY_METHODS:
            return
        if not (self.call and self.call.is_wrapped and inference.is_called_by_iterator()):
            caller = (
                inference.caller_locals(
                    "halt_after" if method.value == "stream_result" else "app_self"
                )
                or {}
            )
            self.begin_call(method, caller.get("kwargs", caller))

    def post_run_execute_call(self, exception: Any, **details: Any) -> None:
        if self.call is not None and not self.call.is_wrapped:
            self.end_call(exception or inference.in_flight(self.call.handled))

    def pre_run_step(
        self, action: Any, state: Any, inputs: Any, sequence_id: int, **_: Any
    ) -> None:
        if self._step is not None:
            self.close()
        is_alone = self.call is None  # after an unread stream, no more calls are announced
        if is_alone:
            self.begin_call(ExecuteMethod.step, {})
        self.call.steps, self.call.last, self.annotations = self.call.steps + 1, action, {}
        declared = set().union(*action.optional_and_required_inputs)
        details = {
            "call_storage": self.call.storage,
            "step_storage": {},
            "sequence_id": sequence_id,
            "action": action,
            "state": state,
            "annotations": self.annotations,
        }
        self._step = SimpleNamespace(
            details=details, stream=None, handled=sys.exc_info()[1], ends_call=is_alone
        )
        _mid_step[self._common["partition_key"], self._common["app_id"], sequence_id] = self
        inputs = {name: value for name, value in inputs.items() if name in declared}
        self.hook.pre_run_step(
            **details, inputs=inputs, choice=self._choice(action, state), fresh=True
        )

    def _edges_from(self, state: Any) -> list[Any]:
        return self._edges.get(state.get(PRIOR_STEP), [])

    def _choice(self, action: Any, state: Any) -> Choice:
        edges = self._edges_from(state)
        leading_here = [n for n, edge in enumerate(edges) if edge.to.name == action.name]
        for n in leading_here:
            if n != leading_here[-1] and not inference.is_repeatable(edges[n].condition):
                break
            if n == leading_here[-1] or edges[n].condition.run(state)["PROCEED"]:
                return Choice(action, edges[n], tuple(edges[:n]))
        return Choice(action)

    def post_run_step(self, result: Any, exception: Any, sequence_id: int, **_: Any) -> None:
        step, app = self._step, self._app()
        if step is None or step.details["sequence_id"] != sequence_id:
            return
        if app is not None and app.state is not step.details["state"]:
            exception = None  # it completed, whatever the caller happens to be handling
        else:
            exception = exception or inference.in_flight(step.handled)
        self._end_step(result, exception)
        is_stream_call = self.call.method.value == "stream_result"
        if step.ends_call or (
            is_stream_call and (exception is not None or step.stream is not None)
        ):
            self.end_call(exception)

    def _end_step(self, result: Any, error: BaseException | None) -> None:
        step, self._step, self.stream_context, app = self._step, None, None, self._app()
        before = step.details["state"]
        state = before if app is None else app.state  # what the hooks are told can be stale
        ending = {"state": state, "status": "failed" if state is before else "completed"}
        _mid_step.pop(
            (self._common["partition_key"], self._common["app_id"], step.details["sequence_id"]),
            None,
        )
        self.hook.post_run_step(
            **step.details | ending, result=result, exception=error, stream=step.stream
        )

    def pre_start_stream(self, **_: Any) -> None:
        """The generator runs in its consumer's context, so the step must stop being current."""
        self._step.stream = SimpleNamespace(
            items=0, time_to_first_item=None, suppressed=None, started=time.perf_counter()
        )
        self.stream_context = contextvars.copy_context()
        if (span := self._step.details["step_storage"].get(STEP)) is not None:
            span.leave()

    def post_stream_item(self, **_: Any) -> None:
        if self._step is not None and (stream := self._step.stream) is not None:
            stream.items += 1
            if stream.items == 1:
                stream.time_to_first_item = time.perf_counter() - stream.started

    def _of_block(self, details: dict[str, Any]) -> dict[str, Any]:
        storage = {} if self._step is None else self._step.details["step_storage"]
        return details | self._common | {"step_storage": storage}

    def pre_start_span(self, **details: Any) -> None:
        details = self._of_block(details)
        self._blocks[id(details["span"])] = details, sys.exc_info()[1]
        self.hook.pre_start_span(**details)
        step = details["step_storage"].get(STEP)
        if (
            self.stream_context is not None
            and step
            and (block := step.blocks.get(id(details["span"])))
        ):
            block.leave()  # it may stay open over a yield, in the consumer's context

    def post_end_span(self, span: Any, **_: Any) -> None:
        if id(span) in self._blocks:
            details, handled = self._blocks.pop(id(span))
            self.hook.post_end_span(**details, exception=inference.in_flight(handled))

    def do_log_attributes(self, **details: Any) -> None:
        self.hook.do_log_attributes(**self._of_block(details))
