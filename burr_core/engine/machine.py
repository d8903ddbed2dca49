"""One application's state machine: a call, and its loop of steps. It does no I/O."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Mapping
from typing import Any

from burr_core.action import Action
from burr_core.action.driver import Driver, Handover, carried
from burr_core.engine.context import ApplicationContext
from burr_core.engine.plan import Plan
from burr_core.engine.progress import Call, Position
from burr_core.engine.step import Step, first_of, for_hooks
from burr_core.errors import StepLimitError
from burr_core.graph import Choice, Graph, Halts
from burr_core.lifecycle.events import AppInfo, CallEnded, CallStarted
from burr_core.lifecycle.internal import LifecycleAdapterSet, dispatch
from burr_core.log import logger
from burr_core.state import PRIOR_STEP, State, is_reserved

Outcome = tuple[Any, Any, State[Any]]
"""The action, its result and the state."""


def _listed(halts: Halts) -> tuple[str, ...]:
    return (halts,) if isinstance(halts, str) else tuple(halts or ())


class Machine(Position):
    """Takes one step at a time from where the application stands."""

    def __init__(
        self,
        info: AppInfo,
        graph: Graph,
        state: State[Any],
        entrypoint: str,
        adapters: LifecycleAdapterSet,
        context: ApplicationContext,
    ) -> None:
        super().__init__(info, graph, state, adapters, context)
        self.entrypoint = entrypoint
        self._plans: dict[str, Plan] = {}
        self._warned_of: set[str] = set()
        self._one_step_at_a_time = allocate_lock()
        self._stepping: Driver | None = None

    def choose(self) -> Choice | None:
        if self.next_attempt and (fallback := self.graph.choose_fallback(self.next_attempt)):
            return fallback
        state = self.state
        return self.graph.choose(
            state._values.get(PRIOR_STEP), state, self.retry or self.entrypoint
        )

    async def execute(
        self, call: Call, halt_before: Halts, halt_after: Halts, inputs: Mapping[str, Any] | None
    ) -> Outcome:
        """A whole call, between its hooks."""
        if self._stepping is not None:
            await self._close_open_stream(call)
        hooks = call.hooks = self.adapters.for_async if call.is_async else self.adapters.for_sync
        pre, post = hooks["pre_run_execute_call"], hooks["post_run_execute_call"]
        before, after = _listed(halt_before), _listed(halt_after)
        started = CallStarted(
            self.info, call.method, self.state, call.storage, inputs, before, after
        )
        error = await dispatch(pre, started) if pre else None
        if error is None:
            try:
                outcome = await self._loop(
                    call, self.graph.resolve(before), self.graph.resolve(after), inputs or {}
                )
            except BaseException as raised:
                error = raised
                if call.failure is not None and error.__context__ is None:
                    error.__context__ = call.failure
            if inputs and (error is None or isinstance(error, Exception)):
                self._warn_of_unused(inputs, call)
        if post:
            seen = for_hooks(error)
            if seen is not None and call.stop_reason != "max_steps":
                call.stop_reason = "error" if isinstance(seen, Exception) else "cancelled"
            upcoming = self._look_ahead(call)
            ended = CallEnded(started, self.state, seen, call.steps, call.stop_reason, upcoming)
            error = first_of(error, await dispatch(post, ended))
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
        given_up: list[str] = []
        choice = self.choose()
        if choice is None and kind == "stream_result":
            raise ValueError(f"App {self.context.app_id!r} has no next action to stream.")
        while choice is not None:
            action = choice.action
            if call.steps == call.max_steps:
                raise self._at_limit(
                    call, choice, f"this call has taken its max_steps={call.steps}"
                )
            if action.name in given_up:
                raise self._at_limit(call, choice, "its fallbacks failed too, and lead back to it")
            is_last = kind == "step" or (kind == "stream_result" and action.name in halt_after)
            streams = kind == "stream_iterate" or (is_last and kind == "stream_result")
            step = self._begin(call, action, inputs, streams)
            try:
                result = await step.run(choice, hands_over or not call.steps)
            finally:
                self._stepping = None
                self._one_step_at_a_time.release()
            has_failed = step.recovery is not None
            if has_failed:
                inputs = {**inputs, **step.inputs_to_restore()}
            if step.recovery is not None and step.recovery.number > 1:
                continue
            if has_failed and kind == "step":  # which has no max_steps to end a circle of fallbacks
                given_up.append(action.name)
            elif is_last and not has_failed:
                call.stop_reason = "step" if kind == "step" else "halt_after"
                break
            if hands_over and (call.has_reader or not has_failed):
                call.has_reader = False
                await Handover((action, result, self.state), final=True)
                if self._stepping is not None:
                    await self._close_open_stream(call)
            choice = self.choose()
            if halt_before and choice is not None and (name := choice.action.name) in halt_before:
                if kind != "stream_result" or name not in halt_after:
                    call.stop_reason, call.upcoming = "halt_before", choice
                    return choice.action, None, self.state
            elif halt_after and action.name in halt_after and not has_failed:
                call.stop_reason, call.upcoming = "halt_after", choice
                break
        return action, result, self.state

    def _begin(self, call: Call, action: Action, inputs: Mapping[str, Any], streams: bool) -> Step:
        """Refuse a step that cannot work before it begins, so that it leaves no trace."""
        plan = self._plans.get(action.name) or self._plan(action)
        streams = streams and plan.stream is not None
        if plan.is_async != call.is_async and (plan.must_be_awaited or streams):
            raise ValueError(
                f"Action {plan.name!r} is {'async' if plan.is_async else 'a sync stream'}, so "
                f"{call.method.value}() cannot run it. Use {'a' * plan.is_async}{call.kind}()."
            )
        step = Step(self, call, plan, taken := plan.pick_inputs(inputs), streams)
        if not self._one_step_at_a_time.acquire(False):
            raise self._busy()
        self._stepping = call.driver
        if taken:
            call.inputs_taken.update(taken)
        return step

    def _plan(self, action: Action) -> Plan:
        plan = self._plans[action.name] = Plan(action, self.context.contract, self.graph)
        return plan

    def _at_limit(self, call: Call, choice: Choice, why: str) -> StepLimitError:
        call.stop_reason, call.upcoming = "max_steps", choice
        return StepLimitError(
            f"App {self.context.app_id!r} stopped before {choice.action.name!r}: {why}. "
            "Call again to go on from here."
        )

    def _warn_of_unused(self, inputs: Mapping[str, Any], call: Call) -> None:
        unused = inputs.keys() - call.inputs_taken
        if call.kind == "step":  # a loop of steps passes the same inputs to each
            unused -= self._warned_of
            self._warned_of |= unused
        if unused and self.info.lineage.spawned_by is None:  # a map offers every child every input
            logger().warning(
                "No action of app %r took the inputs %s of this call to %s(). They are not kept.",
                self.context.app_id,
                sorted(unused),
                call.method.value,
            )

    def _look_ahead(self, call: Call) -> Action | None:
        """The next action for the hooks, if finding it runs none of the user's functions."""
        choice = call.upcoming or (
            self.next_attempt and self.graph.choose_fallback(self.next_attempt)
        )
        if choice is None and self.graph.can_look_ahead(self.state.get(PRIOR_STEP), self.state):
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
        if not driver.closing:
            driver.cut_short = ValueError(
                f"This stream was closed by a later call on app {self.context.app_id!r}. "
                "An application takes one step at a time."
            )
        await driver.close()

    def replace_state(self, state: State[Any]) -> None:
        if self._stepping is not None and not self._stepping.running:  # its end would undo this
            raise self._busy()
        if state.get(PRIOR_STEP) != self.state.get(PRIOR_STEP):  # the caller has moved the app
            self.next_attempt = None
        self.state = state

    def _busy(self) -> ValueError:
        return ValueError(
            f"App {self.context.app_id!r} is in the middle of a step. An application takes one "
            "step at a time: wait for it, close its stream, or build a second application."
        )
