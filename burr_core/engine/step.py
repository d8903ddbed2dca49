"""The step. This one body serves sync, async, streaming and async streaming actions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from burr_core.action.driver import Carried, Closed, Driver, carried
from burr_core.engine.context import ApplicationContext
from burr_core.engine.plan import Plan
from burr_core.engine.stream import Stream
from burr_core.graph import Choice
from burr_core.lifecycle import ExecuteMethod
from burr_core.lifecycle.internal import Hooks, LifecycleAdapterSet, dispatch, prevailing
from burr_core.state import SEQUENCE_ID, State
from burr_core.state.copying import own_copy
from burr_core.visibility.blocks import TracerFactory, running_step


class Position:
    """Where an application stands. A step reads it and moves it."""

    def __init__(
        self, state: State[Any], adapters: LifecycleAdapterSet, context: ApplicationContext
    ) -> None:
        self.state, self.adapters, self.context = state, adapters, context
        self.retry: str | None = None
        """The action to start at, in place of the entrypoint, after a stored failure."""
        self.first_attempt: int | None = None
        self.details: dict[str, Any] = {
            "app_id": context.app_id,
            "partition_key": context.partition_key,
            "lineage": context.lineage,
            "app_storage": {},
        }


class Call:
    """One outermost call of `run`, `step`, `iterate` and the like."""

    hooks: Hooks
    driver: Driver | None = None
    steps = 0
    stop_reason = "no_next_action"
    upcoming: Choice | None = None

    def __init__(self, method: ExecuteMethod) -> None:
        self.method = method
        self.is_async = method.value[0] == "a"
        self.kind = method.value.removeprefix("a")
        self.storage: dict[Any, Any] = {}


def for_hooks(error: BaseException | None) -> BaseException | None:
    if isinstance(error, Carried):
        return error.error
    return GeneratorExit("The caller left before the end.") if isinstance(error, Closed) else error


def first_of(error: BaseException | None, later: BaseException | None) -> BaseException | None:
    """As `prevailing`, but whoever closes a stream hears what went wrong in closing it."""
    return later if later is not None and isinstance(error, Closed) else prevailing(error, later)


class Step:
    """Its context and its tracer are built only if something asks for them."""

    _tracer: TracerFactory | None = None
    _status = "completed"

    def __init__(
        self, app: Position, call: Call, plan: Plan, inputs: dict[str, Any], streams: bool
    ) -> None:
        self._app, self._call, self._plan, self._inputs, self._streams = (
            app,
            call,
            plan,
            inputs,
            streams,
        )
        self._annotations: dict[str, str] = {}
        self._storage: dict[Any, Any] = {}

    async def run(self, choice: Choice, fresh: bool) -> Any:
        """Run the action between its hooks. `fresh`: the caller may have touched the state."""
        app, plan, hooks, streams = self._app, self._plan, self._call.hooks, self._streams
        pre, post = hooks["pre_run_step"], hooks["post_run_step"]
        state = self._untouched = app.state
        if app.adapters.commits:  # a failed step must not store its in-place edits
            self._untouched = state._holding(own_copy(state._values, records=True))
        self._sequence_id = state._values.get(SEQUENCE_ID, -1) + 1
        state = app.state = state._holding({**state._values, SEQUENCE_ID: self._sequence_id})
        self._first_attempt = self._sequence_id if app.first_attempt is None else app.first_attempt
        self._call.steps += 1
        arguments = self._inject() if plan.injected else self._inputs
        error = result = stream = None
        token = running_step.set(self)
        try:
            if pre or post:
                details = self._details = {
                    **app.details,
                    "call_storage": self._call.storage,
                    "step_storage": self._storage,
                    "sequence_id": self._sequence_id,
                    "first_attempt": self._first_attempt,
                    "annotations": self._annotations,
                    "action": plan.action,
                    "choice": choice,
                    "fresh": fresh,
                    "inputs": self._inputs,
                    "state": state,
                }
            if pre:
                error = await dispatch(pre, details)
            if streams := streams and error is None:
                error = await dispatch(hooks["pre_start_stream"], self._stream_details())
            if error is None:
                try:
                    seen = state if plan.sees_all else plan.view(state, plan.single_step or streams)
                    if plan.stream is not None and (streams or plan.always_streams):
                        stream = Stream(
                            plan,
                            hooks["post_stream_item"],
                            self._stream_details() if streams else None,
                        )
                        output = await stream.read(plan.stream(seen, **arguments))
                    elif plan.is_async:
                        output = await plan.run(seen, **arguments)
                    else:
                        output = plan.run(seen, **arguments)
                    result, returned = plan.unpack(output, state)
                    app.state = plan.commit(state, returned)
                except BaseException as raised:
                    error, result = raised, None
            if error is not None:
                self._status = "failed"
                app.state = self._untouched.update(**{SEQUENCE_ID: self._sequence_id})
            if post:
                details["state"], details["status"] = app.state, self._status
                details["result"], details["stream"] = result, stream
                details["exception"] = None if error is None else for_hooks(error)
            if self._tracer is not None:
                error = first_of(error, await self._tracer.flush_logs(hooks))
            if post and (failure := await dispatch(post, details, self._undo)) is not None:
                error = first_of(error, failure)
            if self._status == "completed":
                app.retry = app.first_attempt = None
            else:
                app.first_attempt = self._first_attempt
            if streams:
                error = first_of(
                    error, await dispatch(hooks["post_end_stream"], self._stream_details())
                )
        finally:
            running_step.reset(token)
        if error is not None:
            raise carried(error)
        return result

    def _undo(self, cause: BaseException) -> None:
        """The checkpoint was not saved, so the step never happened."""
        self._app.state, self._status = self._untouched, "unsaved"
        self._details.update(state=self._untouched, result=None, status=self._status)
        if self._details["exception"] is None:
            self._details["exception"] = cause

    def _inject(self) -> dict[str, Any]:
        """The action's arguments, under the names that its parameters have."""
        arguments = self._inputs.copy()
        for name, parameter in self._plan.injected.items():
            arguments[parameter] = self._inputs[name] = getattr(self, name.removeprefix("__"))
        return arguments

    def _stream_details(self) -> dict[str, Any]:
        return self._app.details | {"action": self._plan.name, "sequence_id": self._sequence_id}

    @cached_property
    def context(self) -> ApplicationContext:
        return replace(
            self._app.context,
            action_name=self._plan.name,
            sequence_id=self._sequence_id,
            first_attempt=self._first_attempt,
            annotations=self._annotations,
        )

    @property
    def tracer(self) -> TracerFactory:
        if self._tracer is None:
            self._tracer = TracerFactory(
                self._plan.name,
                self._sequence_id,
                lifecycle_adapters=self._app.adapters,
                step_storage=self._storage,
                **self._app.details,
            )
        return self._tracer
