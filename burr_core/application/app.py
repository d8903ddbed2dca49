"""`Application`, whose methods run a graph of actions on a state.

Each method only starts a call on the engine (`burr_core.engine`) and adapts the outcome to its own
form: a return value, a generator or a stream. The engine is a coroutine, which the sync methods run
with `run_sync`, without an event loop.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from burr_core.action import Action, AsyncStreamingResultContainer, StreamingResultContainer
from burr_core.action.driver import Driver, Handover, run_async, run_sync
from burr_core.engine.context import ApplicationContext, default_executor
from burr_core.engine.machine import CallResult, StateMachine
from burr_core.engine.progress import CallProgress
from burr_core.graph import Graph, Halts
from burr_core.lifecycle import AppCreated, AppInfo, ExecuteMethod, LifecycleAdapter
from burr_core.lifecycle.internal import COMMIT, LifecycleAdapterSet, dispatch
from burr_core.log import logger
from burr_core.state import PRIOR_STEP, SEQUENCE_ID, State
from burr_core.types import Attempt, Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from burr_core.persistence.base import Loader, Saver

DataT = TypeVar("DataT")
Inputs = Mapping[str, Any] | None


@dataclass
class ApplicationGraph(Graph):
    """An application's graph, together with the action that the application starts at."""

    entrypoint: Action


class StartingHistory(NamedTuple):
    """The history that an application starts with, which the builder takes from its checkpoint."""

    lineage: Lineage
    """The applications that this one was forked from or spawned by."""
    origin: Origin | None = None
    """The checkpoint that the application is built from, if any."""
    failed_action: str | None = None
    """The action that failed in that checkpoint's step. It replaces the entrypoint."""
    first_attempt: int | None = None
    """The sequence id of the first attempt at `failed_action`. Its retries get the same one."""
    spawn_annotations: Mapping[str, str] | None = None
    """What hooks attached to the step that spawned this sub-application, such as its span ids."""
    next_attempt: Attempt | None = None
    """The retry or the fallback that was pending when the checkpoint was saved."""
    upgrade_id: str = ""
    """A checksum of the `migrate` and `renamed` arguments of `initialize_from`.

    A retried map reuses its finished children only while this stays the same.
    """


class Application(Generic[DataT]):
    """A state machine that runs the actions of a graph, one step at a time, on its state.

    Create one with `ApplicationBuilder`. Each argument of the constructor is documented at the
    builder's method that sets it, such as `with_contract`. The docstring of `run` has the arguments
    that the running methods share. Each of those has an async version, whose name starts with `a`.

    Attributes:
        uid: The app id.
        partition_key: The group of applications that this one belongs to, or None.
        entrypoint: The name of the action that a new application starts at.
        graph: The actions and the transitions.
        builder: The builder that built this application.
        parent_pointer: The step that this application was forked from, or None.
        spawning_parent_pointer: The step that spawned this sub-application, or None.

    Raises:
        ValueError: The graph has no action with the name `entrypoint`.
    """

    def __init__(
        self,
        graph: Graph,
        state: State[DataT],
        partition_key: str | None,
        uid: str,
        entrypoint: str,
        sequence_id: int | None = None,
        adapter_set: LifecycleAdapterSet | None = None,
        builder: Any = None,
        fork_parent_pointer: ParentPointer | None = None,
        spawning_parent_pointer: ParentPointer | None = None,
        tracker: Any = None,
        parallel_executor_factory: Callable[[], Any] | None = None,
        state_persister: Saver | LifecycleAdapter | None = None,
        state_initializer: Loader | None = None,
        *,
        contract: str = "writes",
        history: StartingHistory | None = None,
    ) -> None:
        self.uid = uid
        self.partition_key = partition_key
        self.entrypoint = entrypoint
        self.builder = builder
        self.graph = ApplicationGraph(
            graph.actions, graph.transitions, graph.get_action(entrypoint), policies=graph.policies
        )
        if history is None:  # Without a checkpoint, the earliest known ancestor is the parent.
            root = uid if fork_parent_pointer is None else fork_parent_pointer.app_id
            history = StartingHistory(Lineage(root, fork_parent_pointer, spawning_parent_pointer))
        self.parent_pointer = history.lineage.parent
        self.spawning_parent_pointer = history.lineage.spawned_by

        adapters = adapter_set or LifecycleAdapterSet()
        context = ApplicationContext(
            app_id=uid,
            partition_key=partition_key,
            sequence_id=None,
            tracker=tracker,
            parallel_executor_factory=parallel_executor_factory or default_executor,
            state_initializer=state_initializer,
            state_persister=state_persister,
            lineage=history.lineage,
            inherited_hooks=tuple(hook for hook in adapters.adapters if hook.inherited),
            contract=contract,
            upgrade_id=history.upgrade_id,
        )
        if sequence_id is not None:
            state = state.update(**{SEQUENCE_ID: sequence_id})
        info = AppInfo(uid, partition_key, history.lineage, app_storage={})
        self._machine = StateMachine(info, self.graph, state, entrypoint, adapters, context)
        self._machine.resume_action = history.failed_action
        self._machine.next_attempt = history.next_attempt
        if history.failed_action is not None and history.first_attempt is not None:
            self._machine.first_attempts = {history.failed_action: history.first_attempt}
        self._built_async = bool(builder and builder.is_async)

        created = AppCreated(
            info,
            state,
            self.graph,
            self.parent_pointer,
            self.spawning_parent_pointer,
            history.origin,
            history.spawn_annotations,
        )
        # `dispatch` calls every hook, and returns the first error instead of raising it.
        hook_error = run_sync(dispatch(adapters.for_sync["post_application_create"], created))
        if hook_error is not None:
            raise hook_error

    def _execute(
        self, call: CallProgress, halt_before: Halts, halt_after: Halts, inputs: Inputs
    ) -> Coroutine[Any, Any, CallResult]:
        """Return the engine's coroutine for this call, without starting it."""
        if not call.is_async:
            self.validate_correct_async_use()
        return self._machine.execute(call, halt_before, halt_after, inputs)

    def _create_driver(
        self, call: CallProgress, halt_before: Halts, halt_after: Halts, inputs: Inputs
    ) -> Driver:
        """Return a driver, which runs this call and pauses after each step or streamed item."""
        call.driver = Driver(call.is_async, self._execute(call, halt_before, halt_after, inputs))
        return call.driver

    def _open_container(
        self, handover: Handover, driver: Driver, container_class: Any
    ) -> tuple[Action, Any]:
        """Return the action that the engine has paused at, and a container of its items.

        If `handover.final` is true, the step has ended without streaming, so the container holds
        only its result and state. Otherwise the action's stream is about to start. Neither means
        that the whole call has ended, which is what `driver.finished` says.
        """
        if not handover.final:
            return handover.value, container_class(driver, self.state)
        action, result, state = handover.value
        return action, container_class.pass_through(result, state)

    def step(self, inputs: Inputs = None) -> tuple[Action, Any, State[DataT]] | None:
        """Run the next action.

        If the action fails, this call also runs its retries, and then its fallback (the target of
        its `on_error` transition). If nothing handles the action's error, that error is raised.

        Args:
            inputs: Values for the parameters of the action.

        Returns:
            The action that completed, its result and the new state. None if there is no next
            action.

        Raises:
            ValueError: An input is missing, the action is async, or another step is running.
            ContractError: The action wrote a key that it did not declare.
            StepLimitError: The `on_error` transitions form a cycle in which every action failed.
        """
        call = CallProgress(ExecuteMethod.step)
        outcome = run_sync(self._execute(call, None, None, inputs))
        has_run_an_action = outcome[0] is not None
        return outcome if has_run_an_action else None

    async def astep(self, inputs: Inputs = None) -> tuple[Action, Any, State[DataT]] | None:
        """Run the next action, which may be sync or async. See `step` for the details."""
        call = CallProgress(ExecuteMethod.astep)
        outcome = await run_async(self._execute(call, None, None, inputs))
        has_run_an_action = outcome[0] is not None
        return outcome if has_run_an_action else None

    def run(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> tuple[Action, Any, State[DataT]]:
        """Run actions until the call halts or no transition applies.

        If an action raises, the state stays as it was before that step. The error is raised here,
        unless a `Retry` or an `on_error` transition handles it.

        Args:
            halt_before: Stop when one of these actions is next. Give one or several, each as a
                name or as `@tag:<name>`. This never stops the call's first action, and it takes
                priority over `halt_after`.
            halt_after: Stop when one of these actions has completed. Give them in the same way.
            inputs: Values for the parameters of actions. Every step of this call receives those
                that its action declares.
            max_steps: The most steps that this call may take. Each attempt counts as a step.

        Returns:
            The last action, its result and the state. After `halt_before`, the action is the one
            that is next, and the result is None.

        Raises:
            ValueError: A halt names no action, an input is missing, an action is async, or another
                step is running.
            ContractError: An action wrote a key that it did not declare.
            StepLimitError: The call has taken `max_steps` steps and would take another.
        """
        call = CallProgress(ExecuteMethod.run, max_steps)
        return run_sync(self._execute(call, halt_before, halt_after, inputs))

    async def arun(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> tuple[Action, Any, State[DataT]]:
        """Run sync and async actions until the call halts. See `run` for the details."""
        call = CallProgress(ExecuteMethod.arun, max_steps)
        return await run_async(self._execute(call, halt_before, halt_after, inputs))

    def iterate(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> Generator[tuple[Action, Any, State[DataT]], None, tuple[Action, Any, State[DataT]]]:
        """Run actions as `run` does, with the same arguments and errors, and yield after each.

        Yields:
            The action, its result and the new state, for each step that completes.

        Returns:
            The tuple that `run` would return, as the generator's return value.
        """
        call = CallProgress(ExecuteMethod.iterate, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        try:
            while True:
                outcome: tuple[Action, Any, State[DataT]] = run_sync(driver.next()).value
                if driver.finished:
                    return outcome
                yield outcome
        finally:
            run_sync(driver.close())

    async def aiterate(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> AsyncGenerator[tuple[Action, Any, State[DataT]], None]:
        """Run sync and async actions, and yield after each. See `iterate` for the details."""
        call = CallProgress(ExecuteMethod.aiterate, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        try:
            while not driver.finished:
                handover = await run_async(driver.next())
                if not driver.finished:
                    yield handover.value
        finally:
            await driver.close()

    def stream_result(
        self,
        halt_after: Halts,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> tuple[Action, StreamingResultContainer[DataT, Any]]:
        """Run up to the first action in `halt_after`, and return a stream of that action's items.

        The other arguments and the errors are those of `run`. The streaming step ends only when
        the container has been read to its end, and closing the container early fails the step.

        Returns:
            The action and a container. Iterate over the container for the items, and call its
            `get()` for the result and the new state. The container has no items if the action does
            not stream, or if the call stops before it.

        Raises:
            ValueError: There is no next action.
        """
        call = CallProgress(ExecuteMethod.stream_result, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        return self._open_container(run_sync(driver.next()), driver, StreamingResultContainer)

    async def astream_result(
        self,
        halt_after: Halts,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> tuple[Action, AsyncStreamingResultContainer[DataT, Any]]:
        """Do what `stream_result` does, but return a container to read with `async for`."""
        call = CallProgress(ExecuteMethod.astream_result, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        handover = await run_async(driver.next())
        return self._open_container(handover, driver, AsyncStreamingResultContainer)

    def stream_iterate(
        self,
        halt_after: Halts = None,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> Generator[tuple[Action, StreamingResultContainer[DataT, Any]], None, None]:
        """Run actions as `run` does, with the same arguments and errors, and stream each of them.

        Yields:
            Each action with a container of its items, as `stream_result` returns them. Any items
            that you leave unread are consumed before the next action starts.
        """
        call = CallProgress(ExecuteMethod.stream_iterate, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        try:
            while not driver.finished:
                handover = run_sync(driver.next())
                if not driver.finished:
                    action, container = self._open_container(
                        handover, driver, StreamingResultContainer
                    )
                    yield action, container
                    container.get()
        finally:
            run_sync(driver.close())

    async def astream_iterate(
        self,
        halt_after: Halts = None,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> AsyncGenerator[tuple[Action, AsyncStreamingResultContainer[DataT, Any]], None]:
        """Do what `stream_iterate` does, but yield containers to read with `async for`."""
        call = CallProgress(ExecuteMethod.astream_iterate, max_steps)
        driver = self._create_driver(call, halt_before, halt_after, inputs)
        try:
            while not driver.finished:
                handover = await run_async(driver.next())
                if not driver.finished:
                    action, container = self._open_container(
                        handover, driver, AsyncStreamingResultContainer
                    )
                    yield action, container
                    await container.get()
        finally:
            await driver.close()

    def get_next_action(self) -> Action | None:
        """Evaluate the conditions, and return the action that would run next, or None."""
        choice = self._machine.choose_next()
        return None if choice is None else choice.action

    def has_next_action(self) -> bool:
        """Evaluate the conditions, and return whether there is an action to run next."""
        return self._machine.choose_next() is not None

    def update_state(self, new_state: State[DataT]) -> None:
        """Replace the state between steps. The new state is saved with the next step.

        Args:
            new_state: The state to continue with. If it has no sequence id, it gets the current
                one.

        Raises:
            ValueError: `new_state` is not a `State`, or a stream of this application is open.
        """
        if not isinstance(new_state, State):
            raise ValueError(f"update_state() takes a State, not a {type(new_state).__name__}.")
        if SEQUENCE_ID not in new_state and self.sequence_id is not None:
            new_state = new_state.update(**{SEQUENCE_ID: self.sequence_id})
        self._machine.replace_state(new_state)

    def reset_to_entrypoint(self) -> None:
        """Make the next step start at the entrypoint, and drop any pending retry or fallback.

        The values in the state are kept.

        Raises:
            ValueError: A stream of this application is open.
        """
        self._machine.replace_state(self.state.wipe(delete=[PRIOR_STEP]))
        self._machine.resume_action = self._machine.next_attempt = None
        self._machine.first_attempts.clear()

    @property
    def state(self) -> State[DataT]:
        """The current state."""
        return self._machine.state

    @property
    def sequence_id(self) -> int | None:
        """The sequence id of the last step that began, or None before the first step."""
        return self.state.get(SEQUENCE_ID)  # type: ignore[no-any-return]

    @property
    def context(self) -> ApplicationContext:
        """The app's identifiers and stores. Each access evaluates the transitions' conditions."""
        next_action = self.get_next_action()
        name = None if next_action is None else next_action.name
        return replace(self._machine.context, sequence_id=self.sequence_id, action_name=name)

    def validate_correct_async_use(self) -> None:
        """Check that the sync methods can run this application. Each of them calls this first.

        If they would skip async hooks, this logs a warning, once.

        Raises:
            ValueError: The application was built with `abuild()`, or has an async persister.
        """
        if self._needs_async_calls:
            raise ValueError(
                f"App {self.uid!r} was built with abuild() or has an async persister. "
                "Call arun(), astep() and the other async methods on it."
            )

    @cached_property
    def _needs_async_calls(self) -> bool:
        """True if sync calls must be refused. It is cached, so the warning is logged once."""
        adapters = self._machine.adapters
        # A commit hook saves the state. `for_async` has all hooks, and `for_sync` the sync ones.
        has_async_commit_hook = adapters.for_async[COMMIT] != adapters.for_sync[COMMIT]
        if self._built_async or has_async_commit_hook:
            return True
        if adapters.has_async:
            logger().warning(
                "App %r has async hooks, which its sync calls skip. To run them, use arun() or "
                "another async method.",
                self.uid,
            )
        return False

    def visualize(
        self,
        output_file_path: Any = None,
        include_conditions: bool = False,
        include_state: bool = False,
        view: bool = False,
        engine: str = "graphviz",
        write_dot: bool = False,
        **engine_kwargs: Any,
    ) -> Any:
        """Draw the graph. `Graph.visualize` describes the arguments, the result and the errors."""
        options = output_file_path, include_conditions, include_state, view, engine, write_dot
        return self.graph.visualize(*options, **engine_kwargs)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return self.graph._repr_mimebundle_(**kwargs)
