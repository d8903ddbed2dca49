"""The step. This one body serves sync, async, streaming and async streaming actions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from burr_core.action.driver import Carried, Closed, carried, uninterrupted
from burr_core.engine.context import ApplicationContext
from burr_core.engine.deadline import Deadline
from burr_core.engine.plan import Plan, is_unchanged
from burr_core.engine.progress import Call, Position
from burr_core.engine.recovery import Trial
from burr_core.engine.stream import Stream
from burr_core.errors import CheckpointConflictError, ContractError, ErrorStandIn
from burr_core.graph import Choice
from burr_core.lifecycle.events import (
    StepEnded,
    StepStarted,
    StepStatus,
    Storage,
    Streaming,
    StreamSummary,
    as_keywords,
)
from burr_core.lifecycle.internal import COMMIT, dispatch, from_a_hook, keywords_in, prevailing
from burr_core.state import SEQUENCE_ID
from burr_core.state.copying import copy_for_undo, own_copy
from burr_core.types import Attempt
from burr_core.visibility.blocks import TracerFactory, running_step

_NOTES_KEPT = 32


def for_hooks(error: BaseException | None) -> BaseException | None:
    """The error as a hook should see it, without the driver's wrappers."""
    if isinstance(error, Carried):
        return error.error
    return GeneratorExit("The caller left before the end.") if isinstance(error, Closed) else error


def first_of(error: BaseException | None, later: BaseException | None) -> BaseException | None:
    """As `prevailing`, but whoever closes a stream hears what went wrong in closing it."""
    return later if later is not None and isinstance(error, Closed) else prevailing(error, later)


class Step:
    """One try at one action. Its context and its tracer are built only if something asks."""

    recovery: Attempt | None = None
    """Set if the action failed, and the graph has a retry or a fallback for that."""
    _trial: Trial | None = None

    def __init__(
        self, app: Position, call: Call, plan: Plan, inputs: dict[str, Any], streams: bool
    ) -> None:
        self._app, self._call, self._plan, self._inputs = app, call, plan, inputs
        self._streams = streams
        self._annotations: dict[str, str] = {}
        self._storage: Storage = {}
        self._keywords: dict[str, Any] = {}
        self._tracer: TracerFactory | None = None
        self._streaming: Streaming | None = None
        """Set if the caller reads this step's items."""
        self._stream: StreamSummary | None = None
        self._status: StepStatus = "completed"
        self._result: Any = None
        self._error: BaseException | None = None
        """Why the attempt failed."""
        self._refusal: BaseException | None = None
        """Why the step could not be stored."""
        self._hook_error: BaseException | None = None
        """What the caller gets of all that hooks raised after the attempt."""

    async def run(self, choice: Choice, fresh: bool) -> Any:
        """Announce the step, then attempt, commit and notify. Returns the action's result."""
        app, trial = self._app, None
        if self._plan.can_recover or app.next_attempt is not None:
            trial = self._trial = Trial(app.graph, self._plan.name, app.next_attempt)
            if self._call.steps:  # a caller who comes back has chosen the moment
                await trial.back_off(self._call.is_async, self._call.failure)
                if self._call.driver is not None and self._call.driver.closing:
                    raise Closed  # by another thread, during the wait
        self._begin()
        arguments = self._inject() if self._plan.injected else self._inputs
        token = running_step.set(self)
        try:
            if app.adapters.adapters:
                await self._announce(choice, fresh)
            await self._attempt(arguments)
            if self._tracer is not None:
                self._hook_error = await self._tracer.flush_logs(self._call.hooks)
            if self._call.hooks[COMMIT]:
                await self._commit()
            if app.adapters.adapters:
                await self._notify()
        finally:
            running_step.reset(token)
        if self._status == "completed":
            app.retry = app.next_attempt = None
            app.unfinished.clear()
        else:
            app.unfinished = {self._plan.name: self._first_attempt}
            app.next_attempt = trial.next_attempt(self._status) if trial else None
            if trial and trial.recovery and self._hook_error is None:
                self.recovery, self._call.failure, self._error = trial.recovery, self._error, None
        if self._error is None and self._hook_error is None:
            return self._result
        refusal = self._refusal
        if isinstance(refusal, CheckpointConflictError) and isinstance(self._error, Exception):
            # The caller must build the app again, which the action's error would not tell it.
            refusal.__cause__, self._error = self._error, None
        raise carried(cast(BaseException, first_of(self._error, self._hook_error)))

    def _begin(self) -> None:
        """Number the step, and keep the state to go back to."""
        app = self._app
        state = self._untouched = app.state
        # A failed step's edits in place must reach neither the store nor the next attempt.
        if self._call.hooks[COMMIT] or self._plan.can_recover:
            self._untouched = state._holding(copy_for_undo(state._values))
        if self._plan.can_recover:
            self._untouched_inputs = own_copy(self._inputs, records=True)
        self._sequence_id = state._values.get(SEQUENCE_ID, -1) + 1
        self._first_attempt = app.unfinished.get(self._plan.name, self._sequence_id)
        self._state = state._holding({**state._values, SEQUENCE_ID: self._sequence_id})
        app.state = self._state
        self._call.steps += 1
        self._call.failure = None
        if self._streams:
            self._streaming = Streaming(app.info, self._plan.name, self._sequence_id)

    def inputs_to_restore(self) -> dict[str, Any]:
        """Return the inputs that this failed attempt edited in place, as they were before it."""
        before = self._untouched_inputs.items()
        return {name: copy for name, copy in before if not is_unchanged(copy, self._inputs[name])}

    async def _announce(self, choice: Choice, fresh: bool) -> None:
        """Tell the hooks that the step starts. One that raises fails it."""
        hooks = self._call.hooks
        self._started = StepStarted(
            self._app.info,
            self._call.storage,
            self._storage,
            self._sequence_id,
            self._first_attempt,
            self._annotations,
            self._plan.action,
            choice,
            fresh,
            self._inputs,
            self._state,
            self._trial.attempt if self._trial else None,
        )
        self._error = await dispatch(hooks["pre_run_step"], self._started, self._keywords)
        if self._error is not None:
            self._streaming = None
        elif self._streaming is not None:
            self._error = await dispatch(hooks["pre_start_stream"], self._streaming)

    async def _attempt(self, arguments: dict[str, Any]) -> None:
        """Run the action, and move the application to the state that it returns."""
        plan, state, streams = self._plan, self._state, self._streaming is not None
        if self._error is None:
            try:
                seen = state if plan.sees_all else plan.view(state, plan.single_step or streams)
                if plan.stream is not None and (streams or plan.always_streams):
                    output = await self._read(plan.stream(seen, **arguments))
                elif plan.timeout is not None:
                    deadline = Deadline(plan.name, plan.timeout)
                    output = await deadline.within(plan.run, seen, **arguments)
                else:
                    output = plan.run(seen, **arguments)
                    if hasattr(type(output), "__await__"):
                        output = await self._awaited(output)
                result, returned = plan.unpack(output, state)
                self._app.state, self._result = plan.commit(state, returned), result
                return
            except BaseException as raised:
                self._error = raised
                if isinstance(raised, Exception):
                    self._say_where(raised)
                    if self._trial is not None:  # now, so that the checkpoint holds the decision
                        has_delivered = streams and self._stream and self._stream.items
                        self._trial.fail(raised, may_retry=not has_delivered)
        self._status = "failed"
        self._undo_but_count()

    async def _awaited(self, output: Any) -> Any:
        """Await what the action returned. A decorator may have hidden that it is async."""
        if self._call.is_async:
            return await output
        if hasattr(output, "close"):
            output.close()
        raise ContractError(
            f"Action {self._plan.name!r} returned an awaitable, so {self._call.method.value}() "
            f"cannot run it. Use a{self._call.kind}()."
        )

    async def _read(self, generator: Any) -> Any:
        call = self._call
        stream = Stream(self._plan, call.hooks["post_stream_item"], self._streaming, self._trial)
        self._stream = stream.summary
        opens = self._streaming is not None and not call.has_reader
        call.has_reader |= opens
        return await stream.read(generator, opens)

    def _say_where(self, error: Exception) -> None:
        """Add a line to the error's traceback."""
        place = f"In action {self._plan.name!r} of app {self._app.info.app_id!r}, at step "
        # A shared error may be raised again and again, and a frozen one refuses `add_note`.
        notes = [
            note for note in vars(error).get("__notes__", ()) if not str(note).startswith(place)
        ]
        vars(error)["__notes__"] = [*notes[-_NOTES_KEPT:], f"{place}{self._sequence_id}."]

    def _undo_but_count(self) -> None:
        """Go back to the state from before the step, with its sequence id used up."""
        self._app.state = self._untouched.update(**{SEQUENCE_ID: self._sequence_id})

    async def _commit(self) -> None:
        """Have the hooks that commit store the step. If one cannot, the step is undone."""
        is_stored = is_stale = False
        for hook in self._call.hooks[COMMIT]:
            ended = self._ended()
            store = partial(
                hook.call, ended if hook.wants_event else keywords_in(self._keywords, ended)
            )
            try:
                for adapter in () if is_stored else self._app.adapters.adapters:
                    self._annotations |= adapter.annotate_checkpoint(self._app.info, ended.state)
                # If a save could be cancelled, nobody would know whether it happened.
                if not hook.is_async:
                    store()
                elif (cancellation := await uninterrupted(store)) is not None:
                    self._hook_error = prevailing(self._hook_error, cancellation)
                is_stored = True
            except BaseException as refusal:
                self._app.state, self._status, self._result = self._untouched, "unsaved", None
                self._refusal = refusal if self._refusal is None else self._refusal
                self._hook_error = prevailing(self._hook_error, from_a_hook(refusal))
                is_stale = is_stale or isinstance(refusal, CheckpointConflictError)
        # A store that has the step would refuse its sequence id again, so the app moves past it.
        # An app that lost a race must not, or its next step would bury the winner's.
        if self._status == "unsaved" and is_stored and not is_stale:
            self._undo_but_count()

    async def _notify(self) -> None:
        """Tell the other hooks how the step ended."""
        hooks, error = self._call.hooks, self._hook_error
        error = await dispatch(hooks["post_run_step"], self._ended(), self._keywords, error)
        if self._streaming is not None:
            error = prevailing(error, await dispatch(hooks["post_end_stream"], self._streaming))
        self._hook_error = error

    def _ended(self) -> StepEnded:
        error = self._refusal if self._error is None else for_hooks(self._error)
        due = self._trial.next_attempt(self._status) if self._trial else None
        return StepEnded(
            self._started, self._app.state, self._status, self._result, error, self._stream, due
        )

    def _inject(self) -> dict[str, Any]:
        """The action's arguments, under the names that its parameters have."""
        arguments = self._inputs.copy()
        for name, parameter in self._plan.injected.items():
            arguments[parameter] = self._inputs[name] = getattr(self, name.removeprefix("__"))
        return arguments

    @cached_property
    def context(self) -> ApplicationContext:
        """What the action gets as `__context`."""
        cause = self._trial.attempt.cause if self._trial and self._trial.attempt else None
        return replace(
            self._app.context,
            action_name=self._plan.name,
            sequence_id=self._sequence_id,
            first_attempt=self._first_attempt,
            annotations=self._annotations,
            error=cause and ErrorStandIn(cause.type_name, cause.message),
        )

    @property
    def tracer(self) -> TracerFactory:
        """What the action gets as `__tracer`."""
        if self._tracer is None:
            self._tracer = TracerFactory(
                self._plan.name,
                self._sequence_id,
                lifecycle_adapters=self._app.adapters,
                step_storage=self._storage,
                **as_keywords(self._app.info),
            )
        return self._tracer
