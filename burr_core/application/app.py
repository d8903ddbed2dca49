"""The application: a thin front on the engine."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from burr_core.action import Action, AsyncStreamingResultContainer, StreamingResultContainer
from burr_core.action.driver import Driver, Handover, run_async, run_now
from burr_core.engine.context import ApplicationContext, default_executor
from burr_core.engine.machine import Machine, Outcome
from burr_core.engine.progress import Call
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
    """An application's graph, with the action that it starts at."""

    entrypoint: Action


class Background(NamedTuple):
    """What the builder found out about an application's past."""

    lineage: Lineage
    origin: Origin | None = None
    retry: str | None = None
    first_attempt: int | None = None
    spawn_annotations: Mapping[str, str] | None = None
    next_attempt: Attempt | None = None
    upgrade_id: str = ""


class Application(Generic[DataT]):
    """A graph and a state. Make one with `ApplicationBuilder`.

    Halts are action names or `@tag:<name>`. `halt_before` never stops a call's first action, and
    wins over `halt_after`. `inputs` go to every step of the call that declares them.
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
        background: Background | None = None,
    ) -> None:
        self.uid, self.partition_key, self.entrypoint = uid, partition_key, entrypoint
        self.builder = builder
        self.graph = ApplicationGraph(
            graph.actions, graph.transitions, graph.get_action(entrypoint), policies=graph.policies
        )
        root = uid if fork_parent_pointer is None else fork_parent_pointer.app_id
        past = background or Background(Lineage(root, fork_parent_pointer, spawning_parent_pointer))
        self.parent_pointer = past.lineage.parent
        self.spawning_parent_pointer = past.lineage.spawned_by

        adapters = adapter_set or LifecycleAdapterSet()
        context = ApplicationContext(
            uid,
            partition_key,
            None,
            tracker,
            parallel_executor_factory or default_executor,
            state_initializer,
            state_persister,
            lineage=past.lineage,
            inherited_hooks=tuple(hook for hook in adapters.adapters if hook.inherited),
            contract=contract,
            upgrade_id=past.upgrade_id,
        )
        if sequence_id is not None:
            state = state.update(**{SEQUENCE_ID: sequence_id})
        info = AppInfo(uid, partition_key, past.lineage, {})
        self._machine = machine = Machine(info, self.graph, state, entrypoint, adapters, context)
        machine.retry, machine.next_attempt = past.retry, past.next_attempt
        if past.retry is not None and past.first_attempt is not None:
            machine.unfinished = {past.retry: past.first_attempt}
        self._built_async = bool(builder and builder.is_async)

        parents = self.parent_pointer, self.spawning_parent_pointer
        created = AppCreated(info, state, self.graph, *parents, past.origin, past.spawn_annotations)
        failure = run_now(dispatch(adapters.for_sync["post_application_create"], created))
        if failure is not None:
            raise failure

    def _execute(
        self, call: Call, halt_before: Halts, halt_after: Halts, inputs: Inputs
    ) -> Coroutine[Any, Any, Outcome]:
        if not call.is_async:
            self.validate_correct_async_use()
        return self._machine.execute(call, halt_before, halt_after, inputs)

    def _drive(self, call: Call, before: Halts, after: Halts, inputs: Inputs) -> Driver:
        call.driver = Driver(call.is_async, self._execute(call, before, after, inputs))
        return call.driver

    def _opened(self, handover: Handover, driver: Driver, container: Any) -> tuple[Action, Any]:
        """The action and its container, from a stream's start or from a finished step."""
        if not handover.final:
            return handover.value, container(driver, self.state)
        action, result, state = handover.value
        return action, container.pass_through(result, state)

    def step(self, inputs: Inputs = None) -> tuple[Action, Any, State[DataT]] | None:
        """Run the next action. Returns it, its result and the state, or None if there is none.

        If it fails, its retries run too, and then its fallback, which is the action returned.

        Raises:
            ValueError: An input is missing, the action is async, or another step is under way.
            ContractError: The action wrote a key that it did not declare.
            StepLimitError: Its fallbacks failed too, and lead back to an action already tried.
        """
        outcome = run_now(self._execute(Call(ExecuteMethod.step), None, None, inputs))
        return None if outcome[0] is None else outcome

    async def astep(self, inputs: Inputs = None) -> tuple[Action, Any, State[DataT]] | None:
        """As `step`, for sync and async actions."""
        outcome = await run_async(self._execute(Call(ExecuteMethod.astep), None, None, inputs))
        return None if outcome[0] is None else outcome

    def run(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> tuple[Action, Any, State[DataT]]:
        """Run to a halt or a dead end. Returns the last action, its result and the state.

        If an action raises, the state stays as it was before that step. The error comes here
        unless a `Retry` or an `on_error` deals with it.

        Args:
            halt_before: Stop when one of these is next, and return it with the result None.
            halt_after: Stop once one of these has completed.
            inputs: Values for the parameters of the actions.
            max_steps: Raise `StepLimitError` in place of taking more. Each attempt counts.
        """
        call = Call(ExecuteMethod.run, max_steps)
        return run_now(self._execute(call, halt_before, halt_after, inputs))

    async def arun(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> tuple[Action, Any, State[DataT]]:
        """As `run`, for sync and async actions."""
        call = Call(ExecuteMethod.arun, max_steps)
        return await run_async(self._execute(call, halt_before, halt_after, inputs))

    def iterate(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> Generator[tuple[Action, Any, State[DataT]], None, tuple[Action, Any, State[DataT]]]:
        """As `run`, yielding the action, its result and the state after each completed step."""
        call = Call(ExecuteMethod.iterate, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
        try:
            while True:
                outcome: tuple[Action, Any, State[DataT]] = run_now(driver.next()).value
                if driver.finished:
                    return outcome
                yield outcome
        finally:
            run_now(driver.close())

    async def aiterate(
        self,
        *,
        halt_before: Halts = None,
        halt_after: Halts = None,
        inputs: Inputs = None,
        max_steps: int | None = None,
    ) -> AsyncGenerator[tuple[Action, Any, State[DataT]], None]:
        """As `iterate`, for sync and async actions."""
        call = Call(ExecuteMethod.aiterate, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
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
        """Run up to an action in `halt_after`, and return it with a container of its items.

        That step ends when the container has been read. Its `get()` gives the result and the state.
        """
        call = Call(ExecuteMethod.stream_result, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
        return self._opened(run_now(driver.next()), driver, StreamingResultContainer)

    async def astream_result(
        self,
        halt_after: Halts,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> tuple[Action, AsyncStreamingResultContainer[DataT, Any]]:
        """As `stream_result`, with a container to read by `async for`."""
        call = Call(ExecuteMethod.astream_result, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
        return self._opened(await run_async(driver.next()), driver, AsyncStreamingResultContainer)

    def stream_iterate(
        self,
        halt_after: Halts = None,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> Generator[tuple[Action, StreamingResultContainer[DataT, Any]], None, None]:
        """Yield each action with a container. What the caller leaves unread is drained."""
        call = Call(ExecuteMethod.stream_iterate, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
        try:
            while not driver.finished:
                handover = run_now(driver.next())
                if not driver.finished:
                    action, container = self._opened(handover, driver, StreamingResultContainer)
                    yield action, container
                    container.get()
        finally:
            run_now(driver.close())

    async def astream_iterate(
        self,
        halt_after: Halts = None,
        halt_before: Halts = None,
        inputs: Inputs = None,
        *,
        max_steps: int | None = None,
    ) -> AsyncGenerator[tuple[Action, AsyncStreamingResultContainer[DataT, Any]], None]:
        """As `stream_iterate`, with containers to read by `async for`."""
        call = Call(ExecuteMethod.astream_iterate, max_steps)
        driver = self._drive(call, halt_before, halt_after, inputs)
        try:
            while not driver.finished:
                handover = await run_async(driver.next())
                if not driver.finished:
                    action, container = self._opened(
                        handover, driver, AsyncStreamingResultContainer
                    )
                    yield action, container
                    await container.get()
        finally:
            await driver.close()

    def get_next_action(self) -> Action | None:
        """The action that the next step would run, or None. This evaluates the conditions."""
        choice = self._machine.choose()
        return None if choice is None else choice.action

    def has_next_action(self) -> bool:
        """Whether there is a step left to take. This evaluates the conditions."""
        return self._machine.choose() is not None

    def update_state(self, new_state: State[DataT]) -> None:
        """Replace the state between steps. The next step stores it."""
        if not isinstance(new_state, State):
            raise ValueError(f"update_state() takes a State, not a {type(new_state).__name__}.")
        if SEQUENCE_ID not in new_state and self.sequence_id is not None:
            new_state = new_state.update(**{SEQUENCE_ID: self.sequence_id})
        self._machine.replace_state(new_state)

    def reset_to_entrypoint(self) -> None:
        """Have the next step start at the entrypoint. The values in the state stay."""
        self._machine.replace_state(self.state.wipe(delete=[PRIOR_STEP]))
        self._machine.retry = self._machine.next_attempt = None
        self._machine.unfinished.clear()

    @property
    def state(self) -> State[DataT]:
        """The state as it stands."""
        return self._machine.state

    @property
    def sequence_id(self) -> int | None:
        """That of the last step that began, or None before the first."""
        return self.state.get(SEQUENCE_ID)  # type: ignore[no-any-return]

    @property
    def context(self) -> ApplicationContext:
        """The app's identifiers and stores, with the name of its next action."""
        upcoming = self.get_next_action()
        name = None if upcoming is None else upcoming.name
        return replace(self._machine.context, sequence_id=self.sequence_id, action_name=name)

    def validate_correct_async_use(self) -> None:
        """Raise if a sync call would go wrong; warn, once, if it would skip async hooks."""
        if self._needs_async_calls:
            raise ValueError(
                f"App {self.uid!r} was built with abuild() or has an async persister. "
                "Call arun(), astep() and the other async methods on it."
            )

    @cached_property
    def _needs_async_calls(self) -> bool:
        adapters = self._machine.adapters
        if self._built_async or adapters.for_async[COMMIT] != adapters.for_sync[COMMIT]:
            return True
        if adapters.has_async:
            logger().warning("App %r has async hooks, which its sync calls skip.", self.uid)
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
        """A picture of the graph. `Graph.visualize` explains the arguments."""
        options = output_file_path, include_conditions, include_state, view, engine, write_dot
        return self.graph.visualize(*options, **engine_kwargs)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return self.graph._repr_mimebundle_(**kwargs)
