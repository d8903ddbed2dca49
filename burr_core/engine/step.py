"""`StepRunner`, which runs one step: one attempt at one action, with the hooks around it.

The same code serves sync, async, streaming and async streaming actions. It is written as a
coroutine, which a sync call runs without an event loop (see `burr_core.action.driver`).
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from burr_core.action.driver import (
    CallClosed,
    WrappedStopIteration,
    run_despite_cancellation,
    wrap_stop_iteration,
)
from burr_core.engine.context import ApplicationContext
from burr_core.engine.deadline import Deadline
from burr_core.engine.plan import ActionPlan, is_unchanged
from burr_core.engine.progress import AppProgress, CallProgress
from burr_core.engine.recovery import RecoveryPlanner
from burr_core.engine.stream import StreamReader
from burr_core.engine.undo import UndoPoint
from burr_core.errors import CheckpointConflictError, ContractError, ErrorStandIn
from burr_core.graph import Choice
from burr_core.lifecycle.events import (
    FREEZER,
    StepEnded,
    StepStarted,
    StepStatus,
    Storage,
    Streaming,
    StreamSummary,
    as_keywords,
)
from burr_core.lifecycle.internal import (
    COMMIT,
    choose_error,
    dispatch,
    mark_as_from_a_hook,
    update_keywords,
)
from burr_core.state import SEQUENCE_ID, State
from burr_core.state.copies import own_copy
from burr_core.types import Attempt
from burr_core.visibility.blocks import TracerFactory, running_step

_MAX_EARLIER_NOTES = 32


def error_for_hooks(error: BaseException | None) -> BaseException | None:
    """Return `error` as hooks should see it, without the engine's internal exception types."""
    if isinstance(error, WrappedStopIteration):
        return error.error
    if isinstance(error, CallClosed):
        return GeneratorExit("The caller left before the end.")
    return error


def error_for_caller(
    first: BaseException | None, later: BaseException | None
) -> BaseException | None:
    """Return the one of two errors that the caller should get.

    If `first` only says that the caller closed a stream, the caller needs to learn what went wrong
    while closing it, so `later` wins. Otherwise `choose_error` decides.
    """
    if later is not None and isinstance(first, CallClosed):
        return later
    return choose_error(first, later)


def _may_edit_state(choice: Choice) -> bool:
    """Return whether one of the conditions that led to `choice` ran the user's own code."""
    transitions = (*choice.rejected, choice.transition)
    return any(one is not None and not one.condition.repeatable for one in transitions)


class StepRunner:
    """The runner of one step. Every attempt at an action, including a retry, gets a new one.

    While the step runs, this object is the value of the `running_step` context variable. Its
    `context` and `tracer` are built only if something asks for them.

    Args:
        app: The application's progress, which the step updates.
        call: The progress of the call that the step belongs to.
        plan: The plan of the action to run.
        inputs: The inputs that the action accepts.
        streams_to_caller: Whether the caller reads the action's items as they are yielded.
    """

    recovery: Attempt | None = None
    """The retry or the fallback to run next. It is set if the action failed and `run` returned."""
    _recovery_planner: RecoveryPlanner | None = None
    _undo_point: UndoPoint | None = None

    def __init__(
        self,
        app: AppProgress,
        call: CallProgress,
        plan: ActionPlan,
        inputs: dict[str, Any],
        streams_to_caller: bool,
    ) -> None:
        self._app = app
        self._call = call
        self._plan = plan
        self._inputs = inputs
        self._streams_to_caller = streams_to_caller
        self._annotations: dict[str, str] = {}
        self._step_storage: Storage = {}
        self._hook_keywords: dict[str, Any] = {}
        """The dict of keywords that this step's hooks share."""
        self._tracer: TracerFactory | None = None
        self._streaming_event: Streaming | None = None
        """The event for the stream hooks. It is None unless the caller reads this step's items."""
        self._stream_summary: StreamSummary | None = None
        self._status: StepStatus = "completed"
        self._result: Any = None
        self._attempt_error: BaseException | None = None
        """The error that failed the step. It comes from the action or from a hook before it."""
        self._save_error: BaseException | None = None
        """The first error that a hook raised while it was saving the step."""
        self._hook_error: BaseException | None = None
        """The error that takes priority among all that hooks raised after the action."""

    async def run(self, choice: Choice, fresh: bool) -> Any:
        """Run the pre-step hooks, the action, the hooks that save the step, and the other hooks.

        Args:
            choice: The action, with the transition that led to it.
            fresh: Whether the caller has had control since the last step.

        Returns:
            The action's result. If the action failed and a retry or a fallback applies, this
            returns None and sets `recovery`. Any other error of the action or a hook is raised.
        """
        app, planner = self._app, None
        if self._plan.can_recover or app.next_attempt is not None:
            planner = RecoveryPlanner(app.graph, self._plan.name, app.next_attempt)
            self._recovery_planner = planner
            # A call's first step never waits, because the caller has chosen when to try again.
            if self._call.steps:
                await planner.back_off(self._call.is_async, self._call.recovering_from)
                if self._call.driver is not None and self._call.driver.closing:
                    raise CallClosed  # Another thread closed the stream during the wait.
        self._begin(choice, fresh)
        arguments = self._inputs
        if self._plan.injected_parameters:
            arguments = self._inject_context_and_tracer()
        token = running_step.set(self)
        try:
            if app.adapters.adapters:
                await self._call_pre_hooks(choice, fresh)
            await self._attempt_action(arguments)
            if self._tracer is not None:
                self._hook_error = await self._tracer.flush_logs(self._call.hooks)
            if self._call.hooks[COMMIT]:
                await self._call_commit_hooks()
            if app.adapters.adapters:
                await self._call_post_hooks()
        finally:
            running_step.reset(token)

        if self._status == "completed":
            app.resume_action = app.next_attempt = None
            app.first_attempts.clear()
        else:
            app.first_attempts = {self._plan.name: self._first_attempt}
            app.next_attempt = planner.next_attempt(self._status) if planner else None
            if planner and planner.recovery and self._hook_error is None:
                # The retry or the fallback deals with the error, so the caller does not get it.
                self.recovery = planner.recovery
                self._call.recovering_from = self._attempt_error
                self._attempt_error = None
        if self._attempt_error is None and self._hook_error is None:
            return self._result

        save_error, attempt_error = self._save_error, self._attempt_error
        if isinstance(save_error, CheckpointConflictError) and isinstance(attempt_error, Exception):
            # The caller must build the app again, which the action's error would not tell it.
            save_error.__cause__ = attempt_error
            attempt_error = self._attempt_error = None
        raise wrap_stop_iteration(
            cast(BaseException, error_for_caller(attempt_error, self._hook_error))
        )

    def _begin(self, choice: Choice, fresh: bool) -> None:
        """Give the step its sequence id, and keep what is needed to undo it."""
        app = self._app
        state = self._state_before = app.state
        self._sequence_id = state._values.get(SEQUENCE_ID, -1) + 1
        self._first_attempt = app.first_attempts.get(self._plan.name, self._sequence_id)
        self._start_state = state._with_values({**state._values, SEQUENCE_ID: self._sequence_id})
        # If the action edits a value in place and then fails, the edit must reach neither the
        # store nor the next attempt. That takes a copy.
        if self._call.hooks[COMMIT]:
            freezer = self._step_storage[FREEZER] = app.freezer
            has_users_code_run = fresh or freezer.hooks_may_edit or _may_edit_state(choice)
            if has_users_code_run or state is not freezer.state:
                freezer.update(state)
            freezer.state = self._start_state  # It differs only in its sequence id.
            frozen = freezer.values if freezer.has_all_values else None
            self._undo_point = UndoPoint(state, frozen)
        elif self._plan.can_recover:
            self._undo_point = UndoPoint(state, None)
        if self._plan.can_recover:
            self._inputs_for_undo = own_copy(self._inputs, records=True)
        app.state = self._start_state
        self._call.steps += 1
        self._call.recovering_from = None
        if self._streams_to_caller:
            self._streaming_event = Streaming(app.info, self._plan.name, self._sequence_id)

    def inputs_to_restore(self) -> dict[str, Any]:
        """Return the original values of the inputs that this failed attempt edited in place."""
        return {
            name: original
            for name, original in self._inputs_for_undo.items()
            if not is_unchanged(original, self._inputs[name])
        }

    async def _call_pre_hooks(self, choice: Choice, fresh: bool) -> None:
        """Tell the hooks that the step is starting. If one of them raises, the step fails."""
        hooks, planner = self._call.hooks, self._recovery_planner
        self._started_event = StepStarted(
            self._app.info,
            self._call.storage,
            self._step_storage,
            self._sequence_id,
            self._first_attempt,
            self._annotations,
            self._plan.action,
            choice,
            fresh,
            self._inputs,
            self._start_state,
            planner.attempt if planner else None,
        )
        self._attempt_error = await dispatch(
            hooks["pre_run_step"], self._started_event, self._hook_keywords
        )
        if self._attempt_error is not None:
            self._streaming_event = None  # The stream never starts, so its hooks do not run.
        elif self._streaming_event is not None:
            self._attempt_error = await dispatch(hooks["pre_start_stream"], self._streaming_event)

    async def _attempt_action(self, arguments: dict[str, Any]) -> None:
        """Run the action, and give the application the state that it returns.

        If the action raises, or a pre-step hook already has, this marks the step as failed and
        undoes it. The error is kept in `_attempt_error` and not raised.
        """
        plan, state = self._plan, self._start_state
        is_streaming = self._streaming_event is not None
        if self._attempt_error is None:
            try:
                action_state = state
                if not plan.takes_state_as_is:
                    action_state = plan.state_for_action(state, plan.single_step or is_streaming)
                if plan.stream is not None and (is_streaming or plan.always_streams):
                    output = await self._read_stream(plan.stream(action_state, **arguments))
                elif plan.timeout is not None:
                    deadline = Deadline(plan.name, plan.timeout)
                    output = await deadline.run(plan.run, action_state, **arguments)
                else:
                    output = plan.run(action_state, **arguments)
                    if hasattr(type(output), "__await__"):
                        output = await self._await_output(output)
                result, returned_state = plan.unpack_output(output, state)
                self._app.state, self._result = plan.apply_writes(state, returned_state), result
                return
            except BaseException as error:
                self._attempt_error = error
                if isinstance(error, Exception):
                    self._add_location_note(error)
                    # The recovery is chosen before the save, so that the checkpoint records it.
                    if self._recovery_planner is not None:
                        # A retry would repeat the items that the caller has already received.
                        summary = self._stream_summary
                        has_sent_items = is_streaming and summary is not None and summary.items > 0
                        self._recovery_planner.record_failure(error, may_retry=not has_sent_items)
        self._status = "failed"
        self._undo_keeping_sequence_id()

    async def _await_output(self, output: Any) -> Any:
        """Await the awaitable that the action returned, or raise if the call is sync.

        A sync call gets this far if a decorator has hidden that the action is async.
        """
        if self._call.is_async:
            return await output
        if hasattr(output, "close"):
            output.close()  # This avoids Python's warning that a coroutine was never awaited.
        raise ContractError(
            f"Action {self._plan.name!r} returned an awaitable, so {self._call.method.value}() "
            f"cannot run it. Use a{self._call.mode}()."
        )

    async def _read_stream(self, generator: Any) -> Any:
        call = self._call
        item_hooks = call.hooks["post_stream_item"]
        reader = StreamReader(self._plan, item_hooks, self._streaming_event, self._recovery_planner)
        self._stream_summary = reader.summary
        opens_container = self._streaming_event is not None and not call.has_open_container
        if opens_container:
            call.has_open_container = True
        return await reader.read(generator, opens_container)

    def _add_location_note(self, error: Exception) -> None:
        """Add a note to the traceback of `error` that names the action, the app and the step."""
        prefix = f"In action {self._plan.name!r} of app {self._app.info.app_id!r}, at step "
        # One error object may be raised again and again. So that its notes do not pile up, this
        # action's earlier note is replaced and the number of others is limited.
        # The notes are set through `vars`, because a frozen dataclass refuses `add_note`.
        earlier_notes = vars(error).get("__notes__", ())
        notes = [note for note in earlier_notes if not str(note).startswith(prefix)]
        vars(error)["__notes__"] = [*notes[-_MAX_EARLIER_NOTES:], f"{prefix}{self._sequence_id}."]

    def _restored_state(self) -> State[Any]:
        """Return the state from before the step. Without a copy it keeps the edits in place."""
        return self._state_before if self._undo_point is None else self._undo_point.state

    def _undo_keeping_sequence_id(self) -> None:
        """Restore the state from before the step, but leave this step's sequence id used up."""
        self._app.state = self._restored_state().update(**{SEQUENCE_ID: self._sequence_id})

    async def _call_commit_hooks(self) -> None:
        """Have the hooks with `commits` save the step. If one of them fails, undo the step."""
        is_saved = has_conflict = False
        for hook in self._call.hooks[COMMIT]:
            try:
                self._app.freezer.offer(self._app.state)
                event = self._make_ended_event()  # The previous hook's failure changes the status.
                if hook.wants_event:
                    save = partial(hook.call, event)
                else:
                    save = partial(hook.call, update_keywords(self._hook_keywords, event))
                if not is_saved:
                    app_info = self._app.info
                    for adapter in self._app.adapters.adapters:
                        self._annotations |= adapter.annotate_checkpoint(app_info, event.state)
                if hook.is_async:
                    # A cancellation waits for the save, or nobody would know whether it happened.
                    cancellation = await run_despite_cancellation(save)
                    if cancellation is not None:
                        self._hook_error = choose_error(self._hook_error, cancellation)
                else:
                    save()
                is_saved = True
            except BaseException as error:
                self._status, self._result = "unsaved", None
                self._app.state = self._restored_state()
                if self._save_error is None:
                    self._save_error = error
                self._hook_error = choose_error(self._hook_error, mark_as_from_a_hook(error))
                if isinstance(error, CheckpointConflictError):
                    has_conflict = True
        # If one store saved the step and another failed, the first would refuse this sequence id
        # a second time, so the app moves past it. After a conflict with another writer it must
        # not, or its next step would be saved on top of that writer's step.
        if self._status == "unsaved" and is_saved and not has_conflict:
            self._undo_keeping_sequence_id()

    async def _call_post_hooks(self) -> None:
        """Tell the hooks without `commits` how the step ended."""
        hooks = self._call.hooks
        error = await dispatch(
            hooks["post_run_step"], self._make_ended_event(), self._hook_keywords, self._hook_error
        )
        if self._streaming_event is not None:
            stream_hook_error = await dispatch(hooks["post_end_stream"], self._streaming_event)
            error = choose_error(error, stream_hook_error)
        self._hook_error = error

    def _make_ended_event(self) -> StepEnded:
        error = self._save_error
        if self._attempt_error is not None:
            error = error_for_hooks(self._attempt_error)
        next_attempt = None
        if self._recovery_planner is not None:
            next_attempt = self._recovery_planner.next_attempt(self._status)
        return StepEnded(
            self._started_event,
            self._app.state,
            self._status,
            self._result,
            error,
            self._stream_summary,
            next_attempt,
        )

    def _inject_context_and_tracer(self) -> dict[str, Any]:
        """Return the action's arguments: its inputs, plus `__context` and `__tracer` if declared.

        The two are also added to the inputs that hooks see, always under those plain names.
        """
        arguments = self._inputs.copy()
        for name, parameter in self._plan.injected_parameters.items():
            value = getattr(self, name.removeprefix("__"))  # This is `context` or `tracer`, below.
            arguments[parameter] = self._inputs[name] = value
        return arguments

    @cached_property
    def context(self) -> ApplicationContext:
        """The context that the action receives as `__context`."""
        error = None
        attempt = self._recovery_planner.attempt if self._recovery_planner else None
        if attempt is not None and attempt.cause is not None:
            error = ErrorStandIn(attempt.cause.type_name, attempt.cause.message)
        return replace(
            self._app.context,
            action_name=self._plan.name,
            sequence_id=self._sequence_id,
            first_attempt=self._first_attempt,
            annotations=self._annotations,
            error=error,
        )

    @property
    def tracer(self) -> TracerFactory:
        """The tracer that the action receives as `__tracer`."""
        if self._tracer is None:
            self._tracer = TracerFactory(
                self._plan.name,
                self._sequence_id,
                lifecycle_adapters=self._app.adapters,
                step_storage=self._step_storage,
                **as_keywords(self._app.info),
            )
        return self._tracer
