"""`StateMachine`, the loop behind `Application.run`, `step`, `iterate` and the streaming methods.

The loop picks each action, has a `StepRunner` run it, and decides when the call stops. It does no
I/O of its own: hooks do the saving and the tracing.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Mapping
from typing import Any

from burr_core.action import Action
from burr_core.action.driver import Driver, Handover, wrap_stop_iteration
from burr_core.engine.context import ApplicationContext
from burr_core.engine.plan import ActionPlan
from burr_core.engine.progress import AppProgress, CallProgress
from burr_core.engine.step import StepRunner, error_for_caller, error_for_hooks
from burr_core.errors import StepLimitError
from burr_core.graph import Choice, Graph, Halts
from burr_core.lifecycle.events import AppInfo, CallEnded, CallStarted
from burr_core.lifecycle.internal import LifecycleAdapterSet, dispatch
from burr_core.log import logger
from burr_core.state import PRIOR_STEP, State, is_reserved

CallResult = tuple[Any, Any, State[Any]]
"""The action that a call stopped at, that action's result, and the state."""


def _as_tuple(halts: Halts) -> tuple[str, ...]:
    if isinstance(halts, str):
        return (halts,)
    return tuple(halts or ())


class StateMachine(AppProgress):
    """The engine of one application. It runs one step at a time."""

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
        self._plans: dict[str, ActionPlan] = {}
        self._inputs_warned_about: set[str] = set()
        self._step_lock = allocate_lock()
        self._active_driver: Driver | None = None
        """The driver of the call that is in the middle of a step, if that call has a driver."""

    def choose_next(self) -> Choice | None:
        """Return the next action and the transition to it, or None if no transition applies."""
        if self.next_attempt:
            fallback = self.graph.choose_fallback(self.next_attempt)
            if fallback is not None:
                return fallback
        state = self.state
        first_action = self.resume_action or self.entrypoint
        return self.graph.choose(state._values.get(PRIOR_STEP), state, first_action)

    async def execute(
        self,
        call: CallProgress,
        halt_before: Halts,
        halt_after: Halts,
        inputs: Mapping[str, Any] | None,
    ) -> CallResult:
        """Run a whole call: the pre-call hooks, the steps, and then the post-call hooks.

        The post-call hooks run even if a step or a pre-call hook raises.
        """
        if self._active_driver is not None:
            await self._close_open_stream(call)
        call.hooks = self.adapters.for_async if call.is_async else self.adapters.for_sync
        pre_hooks = call.hooks["pre_run_execute_call"]
        post_hooks = call.hooks["post_run_execute_call"]
        halt_before, halt_after = _as_tuple(halt_before), _as_tuple(halt_after)
        started = CallStarted(
            self.info, call.method, self.state, call.storage, inputs, halt_before, halt_after
        )
        error = None
        if pre_hooks:
            error = await dispatch(pre_hooks, started)
        if error is None:
            try:
                names_before = self.graph.select_action_names(halt_before)
                names_after = self.graph.select_action_names(halt_after)
                result = await self._run_steps(call, names_before, names_after, inputs or {})
            except BaseException as raised:
                error = raised
                # If a retry or a fallback could not begin, the traceback shows why it was needed.
                if call.recovering_from is not None and error.__context__ is None:
                    error.__context__ = call.recovering_from
            if inputs and (error is None or isinstance(error, Exception)):
                self._warn_of_unused_inputs(inputs, call)
        if post_hooks:
            exception = error_for_hooks(error)
            if exception is not None and call.stop_reason != "max_steps":
                call.stop_reason = "error" if isinstance(exception, Exception) else "cancelled"
            next_action = self._peek_next_action(call)
            ended = CallEnded(
                started, self.state, exception, call.steps, call.stop_reason, next_action
            )
            error = error_for_caller(error, await dispatch(post_hooks, ended))
        if error is not None:
            raise wrap_stop_iteration(error)
        return result

    async def _run_steps(
        self,
        call: CallProgress,
        halt_before: set[str],
        halt_after: set[str],
        inputs: Mapping[str, Any],
    ) -> CallResult:
        """Run steps until the call should stop, and record the reason in `call.stop_reason`."""
        for name in inputs:
            if is_reserved(name):
                raise ValueError(f"Input {name!r} starts with '__', which is reserved. Rename it.")
        mode, action, result = call.mode, None, None
        yields_each_step = mode in ("iterate", "stream_iterate")
        # `step()` has no `max_steps`, so it detects a cycle of failing fallbacks with this list.
        failed_actions: list[str] = []
        choice = self.choose_next()
        if choice is None and mode == "stream_result":
            raise ValueError(f"App {self.context.app_id!r} has no next action to stream.")

        while choice is not None:
            action = choice.action
            if call.steps == call.max_steps:
                reason = f"this call has reached its limit of max_steps={call.steps}"
                raise self._stop_at_limit(call, choice, reason)
            if action.name in failed_actions:
                reason = "that action failed, and its fallbacks failed too and lead back to it"
                raise self._stop_at_limit(call, choice, reason)

            is_stream_target = mode == "stream_result" and action.name in halt_after
            streams_to_caller = is_stream_target or mode == "stream_iterate"
            caller_had_control = yields_each_step or not call.steps
            step = self._prepare_step(call, action, inputs, streams_to_caller)
            try:
                result = await step.run(choice, caller_had_control)
            finally:
                self._active_driver = None
                self._step_lock.release()

            # A failed step gets here only if a retry or a fallback follows. Otherwise it raised.
            has_failed = step.recovery is not None
            if step.recovery is not None:
                inputs = {**inputs, **step.inputs_to_restore()}
                is_retry = step.recovery.number > 1
                if is_retry:
                    continue
                if mode == "step":
                    failed_actions.append(action.name)
            elif mode == "step":
                call.stop_reason = "step"
                break
            elif is_stream_target:
                call.stop_reason = "halt_after"
                break

            # A failed step is passed to the caller only to end the container that it holds.
            if yields_each_step and (call.has_open_container or not has_failed):
                call.has_open_container = False
                await Handover((action, result, self.state), final=True)
                # The caller may have opened another stream on this app in the meantime.
                if self._active_driver is not None:
                    await self._close_open_stream(call)

            choice = self.choose_next()
            if halt_before and choice is not None and choice.action.name in halt_before:
                # `stream_result` does not halt before an action that it was asked to stream.
                if mode != "stream_result" or choice.action.name not in halt_after:
                    call.stop_reason, call.next_choice = "halt_before", choice
                    return choice.action, None, self.state
            elif halt_after and action.name in halt_after and not has_failed:
                call.stop_reason, call.next_choice = "halt_after", choice
                break
        return action, result, self.state

    def _prepare_step(
        self, call: CallProgress, action: Action, inputs: Mapping[str, Any], streams_to_caller: bool
    ) -> StepRunner:
        """Create the runner of the next step, and take `_step_lock`, which the caller releases.

        A step that cannot work is refused here, before it uses a sequence id or reaches a hook.

        Raises:
            ValueError: This call cannot run the action, an input is missing, or another step is
                running.
        """
        plan = self._plans.get(action.name) or self._create_plan(action)
        streams_to_caller = streams_to_caller and plan.stream is not None
        if plan.is_async != call.is_async and (plan.must_be_awaited or streams_to_caller):
            if plan.is_async:
                description, right_method = "async", f"a{call.mode}"
            else:
                description, right_method = "a sync stream", call.mode
            raise ValueError(
                f"Action {plan.name!r} is {description}, so {call.method.value}() cannot run it. "
                f"Use {right_method}()."
            )
        step_inputs = plan.select_inputs(inputs)
        step = StepRunner(self, call, plan, step_inputs, streams_to_caller)
        if not self._step_lock.acquire(False):
            raise self._busy_error()
        self._active_driver = call.driver
        if step_inputs:
            call.used_inputs.update(step_inputs)
        return step

    def _create_plan(self, action: Action) -> ActionPlan:
        plan = self._plans[action.name] = ActionPlan(action, self.context.contract, self.graph)
        return plan

    def _stop_at_limit(self, call: CallProgress, choice: Choice, reason: str) -> StepLimitError:
        """Record that the call stops before `choice`, and return the error to raise."""
        call.stop_reason, call.next_choice = "max_steps", choice
        return StepLimitError(
            f"App {self.context.app_id!r} stopped before {choice.action.name!r}: {reason}. "
            "Call the app again to continue from there."
        )

    def _warn_of_unused_inputs(self, inputs: Mapping[str, Any], call: CallProgress) -> None:
        unused = inputs.keys() - call.used_inputs
        if call.mode == "step":
            # A loop around `step()` passes the same inputs each time, so each is reported once.
            unused -= self._inputs_warned_about
            self._inputs_warned_about |= unused
        # A parallel action offers all of its inputs to every sub-application, needed or not.
        is_sub_application = self.info.lineage.spawned_by is not None
        if unused and not is_sub_application:
            logger().warning(
                "No action of app %r took the inputs %s of this call to %s(). They are not kept "
                "for the next call.",
                self.context.app_id,
                sorted(unused),
                call.method.value,
                extra={"is_about_unused_inputs": True},
            )

    def _peek_next_action(self, call: CallProgress) -> Action | None:
        """Return the `next_action` for the post-call hooks.

        Return None if there is no next action, or if finding it would run the user's code, which
        could have side effects.
        """
        choice = call.next_choice
        if choice is None and self.next_attempt:
            choice = self.graph.choose_fallback(self.next_attempt)
        if choice is None and self.graph.can_look_ahead(self.state.get(PRIOR_STEP), self.state):
            try:
                choice = self.choose_next()
            except Exception:  # The next call evaluates the condition again, and raises then.
                return None
        return None if choice is None else choice.action

    async def _close_open_stream(self, call: CallProgress) -> None:
        """Close a stream that an earlier call left unread, so that its step cannot finish later.

        Raises:
            ValueError: The stream is being read right now, or it is async and `call` is sync.
        """
        driver = self._active_driver
        if driver is None:
            return
        if driver.is_async and not call.is_async:
            raise self._busy_error()
        # An async stream that is already closing will end soon, so an async call waits for it.
        can_wait_for_it = driver.is_async and driver.closing
        if driver.running and not can_wait_for_it:
            raise self._busy_error()
        if not driver.closing:
            driver.reader_error = ValueError(
                f"This stream was closed by a later call on app {self.context.app_id!r}. An "
                "application takes one step at a time, so finish the stream before the next call."
            )
        await driver.close()

    def replace_state(self, state: State[Any]) -> None:
        """Replace the application's state.

        Raises:
            ValueError: A stream is paused in the middle of its step, and its end would overwrite
                the new state.
        """
        if self._active_driver is not None and not self._active_driver.running:
            raise self._busy_error()
        if state.get(PRIOR_STEP) != self.state.get(PRIOR_STEP):
            # The caller has moved the app to another place in the graph, so a pending retry or
            # fallback no longer applies.
            self.next_attempt = None
        self.state = state

    def _busy_error(self) -> ValueError:
        return ValueError(
            f"App {self.context.app_id!r} is in the middle of a step. An application takes one "
            "step at a time: wait for it, close its stream, or build a second application."
        )
