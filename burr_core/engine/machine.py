"""One application's state machine: the call, the loop and the step. It does no I/O."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from burr_core.action import Action
from burr_core.copying import own_copy
from burr_core.driver import Carried, Closed, Driver, Handover, carried
from burr_core.engine.context import ApplicationContext, context_holder
from burr_core.engine.plan import Plan
from burr_core.engine.stream import Stream
from burr_core.graph import Choice, Graph, Halts
from burr_core.lifecycle import ExecuteMethod
from burr_core.lifecycle.internal import LifecycleAdapterSet, dispatch, prevailing
from burr_core.state import PRIOR_STEP, SEQUENCE_ID, State, is_reserved
from burr_core.visibility.tracing import TracerFactory, running_step

Outcome = tuple[Any, Any, State[Any]]
"""The action, its result and the state."""


class Call:
    """One outermost call of `run`, `step`, `iterate` and the like."""

    def __init__(self, method: ExecuteMethod) -> None:
        self.method = method
        self.is_async = method.value[0] == "a"
        self.kind = method.value.removeprefix("a")
        self.driver: Driver | None = None
        self.storage: dict[Any, Any] = {}
        self.steps = 0
        self.stop_reason = "no_next_action"
        self.upcoming: Choice | None = None


class _Running:
    """The step under way. Its context and its tracer are built only if something asks."""

    made_tracer: TracerFactory | None = None

    def __init__(self, machine: Machine, name: str, sequence_id: int) -> None:
        self._machine, self._name, self._sequence_id = machine, name, sequence_id
        self.storage: dict[Any, Any] = {}
        self.annotations: dict[str, str] = {}
        self.first_attempt = sequence_id if machine.first_attempt is None else machine.first_attempt

    @cached_property
    def context(self) -> ApplicationContext:
        return replace(
            self._machine.context,
            action_name=self._name,
            sequence_id=self._sequence_id,
            first_attempt=self.first_attempt,
            annotations=self.annotations,
        )

    @property
    def tracer(self) -> TracerFactory:
        if self.made_tracer is None:
            self.made_tracer = TracerFactory(
                self._name,
                self._sequence_id,
                lifecycle_adapters=self._machine.adapters,
                step_storage=self.storage,
                **self._machine.details,
            )
        return self.made_tracer


def _for_hooks(error: BaseException | None) -> BaseException | None:
    if isinstance(error, Carried):
        return error.error
    return GeneratorExit("The caller left before the end.") if isinstance(error, Closed) else error


class Machine:
    def __init__(
        self,
        graph: Graph,
        state: State[Any],
        entrypoint: str,
        adapters: LifecycleAdapterSet,
        context: ApplicationContext,
    ) -> None:
        self.graph, self.state, self.entrypoint = graph, state, entrypoint
        self.adapters, self.context = adapters, context
        self.retry: str | None = None
        """The action to start at, in place of the entrypoint, after a stored failure."""
        self.first_attempt: int | None = None
        self.details: dict[str, Any] = {
            "app_id": context.app_id,
            "partition_key": context.partition_key,
            "app_storage": {},
        }
        self._plans: dict[str, Plan] = {}
        self._one_step_at_a_time = threading.Lock()
        self._stepping: Driver | None = None

    def choose(self) -> Choice | None:
        state = self.state
        return self.graph.choose(state.get(PRIOR_STEP), state, self.retry or self.entrypoint)

    async def execute(
        self, call: Call, halt_before: Halts, halt_after: Halts, inputs: Mapping[str, Any] | None
    ) -> Outcome:
        """A whole call, between its hooks."""
        if self._stepping is not None:
            await self._close_open_stream(call)
        hooks = self.adapters.for_async if call.is_async else self.adapters.for_sync
        pre, post = hooks["pre_run_execute_call"], hooks["post_run_execute_call"]
        details = self.details | {"method": call.method, "call_storage": call.storage}
        error = await dispatch(pre, details | {"state": self.state}) if pre else None
        if error is None:
            try:
                outcome = await self._loop(
                    call,
                    self.graph.resolve(halt_before),
                    self.graph.resolve(halt_after),
                    inputs or {},
                )
            except BaseException as raised:
                error = raised
        if post:
            seen = _for_hooks(error)
            if seen is not None:
                call.stop_reason = "error" if isinstance(seen, Exception) else "cancelled"
            details.update(state=self.state, exception=seen, steps=call.steps)
            details.update(stop_reason=call.stop_reason, next_action=self._look_ahead(call))
            error = self._first_of(error, await dispatch(post, details))
        if error is not None:
            raise carried(error)
        return outcome

    async def _loop(
        self, call: Call, halt_before: set[str], halt_after: set[str], inputs: Mapping[str, Any]
    ) -> Outcome:
        for name in inputs:
            if is_reserved(name):
                raise ValueError(f"Input {name!r} starts with '__', which is reserved. Rename it.")
        kind, action, result = call.kind, None, None
        hands_over = kind in ("iterate", "stream_iterate")
        choice = self.choose()
        if choice is None and kind == "stream_result":
            raise ValueError(f"App {self.context.app_id!r} has no next action to stream.")
        while choice is not None:
            action = choice.action
            is_last = kind == "step" or (kind == "stream_result" and action.name in halt_after)
            streams = kind == "stream_iterate" or (is_last and kind == "stream_result")
            result = await self._step(call, choice, inputs, streams, hands_over or not call.steps)
            if is_last:
                call.stop_reason = "step" if kind == "step" else "halt_after"
                break
            if hands_over:
                await Handover((action, result, self.state), final=True)
                if self._stepping is not None:
                    await self._close_open_stream(call)
            choice = self.choose()
            if halt_before and choice is not None and (name := choice.action.name) in halt_before:
                if kind != "stream_result" or name not in halt_after:
                    call.stop_reason, call.upcoming = "halt_before", choice
                    return choice.action, None, self.state
            elif halt_after and action.name in halt_after:
                call.stop_reason, call.upcoming = "halt_after", choice
                break
        return action, result, self.state

    async def _step(
        self, call: Call, choice: Choice, offered: Mapping[str, Any], streams: bool, fresh: bool
    ) -> Any:
        """Run one action between its hooks. `fresh`: the caller may have touched the state."""
        action = choice.action
        plan = self._plans.get(action.name) or self._plan(action)
        streams = streams and plan.stream is not None
        if plan.is_async != call.is_async and (plan.is_async or streams):
            raise ValueError(
                f"Action {plan.name!r} is {'async' if plan.is_async else 'a sync stream'}, so "
                f"{call.method.value}() cannot run it. Use {'a' * plan.is_async}{call.kind}()."
            )
        inputs = plan.pick_inputs(offered)
        if not self._one_step_at_a_time.acquire(False):
            raise self._busy()
        self._stepping = call.driver
        untouched = self.state
        sequence_id = untouched.get(SEQUENCE_ID, -1) + 1
        running = _Running(self, plan.name, sequence_id)
        tracer_token, context_token = running_step.set(running), context_holder.set(running)
        try:
            hooks = self.adapters.for_async if call.is_async else self.adapters.for_sync
            pre, post = hooks["pre_run_step"], hooks["post_run_step"]
            before = untouched._holding(untouched._values | {SEQUENCE_ID: sequence_id})
            if self.adapters.commits:  # a failed step must not store its in-place edits
                untouched = untouched._holding(own_copy(untouched._values, records=True))
            self.state = before
            call.steps += 1
            arguments = inputs
            if plan.injected:
                injected = {kind: getattr(running, kind[2:]) for kind in plan.injected}
                arguments = inputs | {plan.injected[kind]: injected[kind] for kind in injected}
                inputs = inputs | injected
            error = result = stream = stream_details = None
            if pre or post:
                details = {
                    **self.details,
                    "call_storage": call.storage,
                    "step_storage": running.storage,
                    "sequence_id": sequence_id,
                    "action": action,
                    "state": before,
                    "annotations": running.annotations,
                }
            if pre:
                starting = {**details, "inputs": inputs, "choice": choice, "fresh": fresh}
                error = await dispatch(pre, starting)
            if streams and error is None:
                stream_details = self.details | {"action": plan.name, "sequence_id": sequence_id}
                error = await dispatch(hooks["pre_start_stream"], stream_details)

            if error is None:
                try:
                    seen = plan.view(
                        before if plan.single_step or streams else before.subset(*plan.reads)
                    )
                    if plan.stream is not None and (streams or plan.always_streams):
                        stream = Stream(
                            plan,
                            hooks["post_stream_item"],
                            stream_details and stream_details.copy(),
                        )
                        output = await stream.read(plan.stream(seen, **arguments))
                    elif plan.is_async:
                        output = await plan.run(seen, **arguments)
                    else:
                        output = plan.run(seen, **arguments)
                    result, returned = plan.unpack(output, before)
                    self.state = plan.commit(before, returned)
                except BaseException as raised:
                    error, result = raised, None

            status = "completed"
            if error is not None:
                status = "failed"
                self.state = untouched._holding(untouched._values | {SEQUENCE_ID: sequence_id})
            if running.made_tracer is not None:
                error = self._first_of(error, await running.made_tracer.flush_logs(hooks))
            if post:
                details["state"], details["result"] = self.state, result
                details["exception"] = _for_hooks(error) if status == "failed" else None
                details["status"], details["stream"] = status, stream
                details["lineage"], details["first_attempt"] = (
                    self.context.lineage,
                    running.first_attempt,
                )

                def undo(cause: BaseException) -> None:
                    self.state = untouched
                    details.update(state=untouched, result=None, status="unsaved")
                    details["exception"] = details["exception"] or cause

                if (failure := await dispatch(post, details, undo)) is not None:
                    error = self._first_of(error, failure)
                status = details["status"]
            if status == "completed":
                self.retry = self.first_attempt = None
            else:
                self.first_attempt = running.first_attempt
            if stream_details is not None:
                error = self._first_of(
                    error, await dispatch(hooks["post_end_stream"], stream_details)
                )
            if error is not None:
                raise carried(error)
            return result
        finally:
            self._stepping = None
            self._one_step_at_a_time.release()
            running_step.reset(tracer_token)
            context_holder.reset(context_token)

    @staticmethod
    def _first_of(error: BaseException | None, later: BaseException | None) -> BaseException | None:
        """As `prevailing`, but whoever closes a stream hears what went wrong in closing it."""
        return (
            later if later is not None and isinstance(error, Closed) else prevailing(error, later)
        )

    def _plan(self, action: Action) -> Plan:
        plan = self._plans[action.name] = Plan(action, self.context.contract)
        return plan

    def _look_ahead(self, call: Call) -> Action | None:
        """The next action for the hooks, if finding it runs none of the user's functions."""
        choice = call.upcoming
        if choice is None and self.graph.can_look_ahead(self.state.get(PRIOR_STEP)):
            try:
                choice = self.choose()
            except Exception:  # the next call will raise it to the caller
                return None
        return None if choice is None else choice.action

    async def _close_open_stream(self, call: Call) -> None:
        """A new call ends a stream that was left unread, so that it cannot commit later."""
        driver = self._stepping
        if driver is None:
            return
        can_wait = driver.is_async and call.is_async
        if (driver.is_async and not can_wait) or (
            driver.running and not (can_wait and driver.closing)
        ):
            raise self._busy()
        await driver.close()

    def _busy(self) -> ValueError:
        return ValueError(
            f"App {self.context.app_id!r} is in the middle of a step. An application takes one "
            "step at a time: wait for it, close its stream, or build a second application."
        )
