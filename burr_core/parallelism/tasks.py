"""Builds the children of a map action, and runs them in threads, processes or asyncio tasks."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from burr_core.action import Action
from burr_core.application import Application, ApplicationBuilder, ApplicationContext
from burr_core.engine.context import default_executor
from burr_core.engine.recovery import stop_waiting_event
from burr_core.graph import Graph, GraphBuilder
from burr_core.lifecycle import LifecycleAdapter
from burr_core.lifecycle.events import REMOTE_RUNS
from burr_core.parallelism.child_errors import SerializedError, survives_pickling
from burr_core.persistence.base import Loader, Saver
from burr_core.state import PRIOR_STEP, State, is_reserved
from burr_core.visibility.blocks import running_step
from burr_core.visibility.external import is_dry_run


@dataclass
class RunnableGraph:
    """A graph for a map's child to run, with the actions where it starts and stops.

    Attributes:
        graph: The actions and the transitions between them.
        entrypoint: The name of the first action to run.
        halt_after: The child is finished once it has run one of these actions.
    """

    graph: Graph
    entrypoint: str
    halt_after: list[str]

    @staticmethod
    def create(from_: SubgraphType) -> RunnableGraph:
        """Wrap an action in a graph that runs it once. A `RunnableGraph` is returned as it is.

        An action that has no name is named after its class.
        """
        if isinstance(from_, RunnableGraph):
            return from_
        if isinstance(from_, Action) and not from_.name:
            from_ = from_.with_name(type(from_).__name__)
        graph = GraphBuilder().with_actions(from_).build()
        action_name = graph.actions[0].name
        return RunnableGraph(graph, entrypoint=action_name, halt_after=[action_name])


SubgraphType = Action | Callable[..., Any] | RunnableGraph
"""Anything that a map's child can run: an action, a function with `@action`, or a graph."""


@dataclass
class SubGraphTask:
    """Everything that is needed to build and run one child of a map.

    Attributes:
        graph: The graph that the child runs.
        inputs: The inputs for the child's actions. Names that start with `__` are dropped.
        state: The state that the child starts from, unless it resumes from a checkpoint.
        application_id: The child's app id. The child is in its parent's partition.
        tracker: A hook for this child, in addition to any that it inherits.
        state_persister: The store that the child saves its checkpoints to, if any.
        state_initializer: The store that the child resumes from, if any.
        inherits_hooks: Whether the child gets the parent's inheritable hooks, such as tracing.
    """

    graph: RunnableGraph
    inputs: dict[str, Any]
    state: State[Any]
    application_id: str
    tracker: LifecycleAdapter | None = None
    state_persister: Saver | LifecycleAdapter | None = None
    state_initializer: Loader | None = None
    inherits_hooks: bool = True
    _has_run = False
    """Whether the child's app was called. One that is loaded as finished is not."""

    def __post_init__(self) -> None:
        self.inputs = {name: value for name, value in self.inputs.items() if not is_reserved(name)}
        # During a replay the child gets no store. Otherwise it would load the recorded run's last
        # checkpoint, appear to be finished, and not run.
        if is_dry_run():
            self.state_persister = self.state_initializer = None

    def run(self, parent_context: ApplicationContext) -> State[Any]:
        """Build the child, run it unless it has already finished, and return its final state.

        A child with an async action or an async store runs on a new event loop.

        Args:
            parent_context: The context of the map step that the child belongs to.
        """
        if self._has_async_store() or any(action.is_async() for action in self.graph.graph.actions):
            return asyncio.run(self.arun(parent_context))
        with self._context_to_inherit(parent_context):
            app = self._create_builder(parent_context).build()
        if not self._is_finished(app):
            self._has_run = True
            app.run(halt_after=self.graph.halt_after, inputs=self.inputs)
        return app.state

    async def arun(self, parent_context: ApplicationContext) -> State[Any]:
        """Run the child as `run` does, but on the current event loop."""
        builder = self._create_builder(parent_context)
        with self._context_to_inherit(parent_context):
            if self._has_async_store():
                app = await builder.abuild()
            else:
                app = builder.build()
        if not self._is_finished(app):
            self._has_run = True
            await app.arun(halt_after=self.graph.halt_after, inputs=self.inputs)
        return app.state

    def _context_to_inherit(self, parent: ApplicationContext) -> ApplicationContext:
        """Return the context to enter while the child is built, from which it inherits hooks."""
        if self.inherits_hooks:
            return parent
        return replace(parent, inherited_hooks=())

    def _stores(self) -> tuple[Any, Any]:
        return self.state_persister, self.state_initializer

    def _has_async_store(self) -> bool:
        return any(hasattr(store, "is_async") and store.is_async() for store in self._stores())

    def _is_finished(self, app: Application[Any]) -> bool:
        """Return whether the child was loaded from a checkpoint of its final action."""
        return app.state.get(PRIOR_STEP) in app.graph.select_action_names(self.graph.halt_after)

    def _create_builder(self, parent: ApplicationContext) -> ApplicationBuilder[Any]:
        hooks = [] if self.tracker is None else [self.tracker]
        builder = (
            ApplicationBuilder[Any]()
            .with_graph(self.graph.graph)
            .with_identifiers(self.application_id, parent.partition_key)
            .with_spawning_parent(parent.app_id, parent.sequence_id, parent.partition_key)
            .with_state_persister(self.state_persister)
            .with_typing(self.state.typing_system)
            .with_contract(parent.contract)
            .with_hooks(*hooks)
        )
        values = {key: value for key, value in self.state._values.items() if not is_reserved(key)}
        if self.state_initializer is None:
            return builder.with_entrypoint(self.graph.entrypoint).with_state(State(values))
        return builder.initialize_from(
            self.state_initializer,
            resume_at_next_action=True,
            default_state=values,
            default_entrypoint=self.graph.entrypoint,
        )


class _RemoteResult(NamedTuple):
    """What a child that succeeded in another process sends back."""

    state: State[Any]
    has_run: bool


_HAS_RUN = "_burr_child_has_run"
"""The attribute that says the same as `_RemoteResult.has_run`, on the error of a failed child."""


_ChildFuture = concurrent.futures.Future[State[Any] | _RemoteResult]


class _ExecutorJob:
    """A callable that runs one child on an executor, in a thread or in another process.

    In a thread, the child runs with a copy of the map step's context variables. Those cannot be
    pickled, so `_variables` is None in a job that was sent to another process.
    """

    def __init__(
        self, task: SubGraphTask, parent: ApplicationContext, interrupted: threading.Event
    ) -> None:
        self._task, self._parent = task, parent
        self._variables: contextvars.Context | None = contextvars.copy_context()
        # Ctrl-C reaches only the main thread, so the child learns of it through this event.
        self._variables.run(stop_waiting_event.set, interrupted)

    def __getstate__(self) -> dict[str, Any]:
        # The child uses only its task's stores, and the parent's stores may not be picklable.
        parent = replace(self._parent, state_persister=None, state_initializer=None)
        return vars(self) | {"_parent": parent, "_variables": None}

    def __call__(self) -> State[Any] | _RemoteResult:
        if self._variables is not None:
            return self._variables.run(self._task.run, self._parent)
        try:
            # A forked worker still has the context variables of an earlier step, so start empty.
            state = contextvars.Context().run(self._task.run, self._parent)
            return _RemoteResult(state, self._task._has_run)
        except Exception as error:
            if not survives_pickling(error):
                raise SerializedError(error, {_HAS_RUN: self._task._has_run}) from error
            vars(error)[_HAS_RUN] = self._task._has_run
            raise
        finally:
            # Each job unpickles its own copies of the stores, so it closes their connections.
            for store in self._task._stores():
                sync_store = getattr(store, "sync", store)
                if hasattr(sync_store, "cleanup") and not sync_store.is_async():
                    sync_store.cleanup()


def run_children(tasks: Iterable[SubGraphTask], parent: ApplicationContext) -> list[State[Any]]:
    """Run the children on the parent's executor, and return their final states in task order.

    If a child fails, the others still finish and save their checkpoints. Then the error of the
    first failed task is raised.
    """
    factory = parent.parallel_executor_factory
    # A class, or a partial of one, creates a new executor, which is shut down afterwards. Any other
    # function of the user's may return a shared pool, so its executor is left running.
    is_class = isinstance(getattr(factory, "func", factory), type)
    owns_executor = is_class or factory is default_executor
    with factory() if owns_executor else contextlib.nullcontext(factory()) as executor:
        futures: dict[_ChildFuture, SubGraphTask] = {}
        interrupted = stop_waiting_event.get() or threading.Event()  # Nested maps share one event.
        try:
            for task in tasks:
                futures[executor.submit(_ExecutorJob(task, parent, interrupted))] = task
            concurrent.futures.wait(futures)
        except BaseException as error:
            if not isinstance(error, Exception):  # It is an interrupt, such as Ctrl-C.
                interrupted.set()
            already_started = [future for future in futures if not future.cancel()]
            concurrent.futures.wait(already_started)
            raise
    _report_remote_runs(futures)
    results = [future.result() for future in futures]
    return [result.state if isinstance(result, _RemoteResult) else result for result in results]


def _report_remote_runs(futures: dict[_ChildFuture, SubGraphTask]) -> None:
    """Tell the step's hooks how many children with those hooks have run in other processes."""
    count = sum(
        _has_run_remotely(future) and task.inherits_hooks for future, task in futures.items()
    )
    step = running_step.get()
    if count and step is not None and step.tracer is not None:
        storage = step.tracer.tracing.step_storage
        storage[REMOTE_RUNS] = storage.get(REMOTE_RUNS, 0) + count


def _has_run_remotely(future: _ChildFuture) -> bool:
    if future.cancelled():
        return False
    error = future.exception()
    if error is None:
        result = future.result()
        return isinstance(result, _RemoteResult) and result.has_run
    # A worker that was killed cannot say whether its child had begun, so it may have.
    return bool(vars(error).pop(_HAS_RUN, isinstance(error, concurrent.futures.BrokenExecutor)))


async def run_children_async(
    tasks: Iterable[SubGraphTask], parent: ApplicationContext
) -> list[State[Any]]:
    """Run the children as asyncio tasks, with the same result and errors as `run_children`."""
    children = [asyncio.ensure_future(task.arun(parent)) for task in tasks]
    await asyncio.gather(*children, return_exceptions=True)
    return [child.result() for child in children]
