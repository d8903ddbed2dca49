"""One sub-application, and running many of them in threads, processes or tasks."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from burr_core.action import Action
from burr_core.application import Application, ApplicationBuilder, ApplicationContext
from burr_core.engine.context import default_executor
from burr_core.engine.recovery import interruption
from burr_core.graph import Graph, GraphBuilder
from burr_core.lifecycle import LifecycleAdapter
from burr_core.parallelism.child_errors import Shipped, can_travel
from burr_core.persistence.base import Loader, Saver
from burr_core.state import PRIOR_STEP, State, is_reserved
from burr_core.visibility.external import current_stand_in


@dataclass
class RunnableGraph:
    """A graph for a child to run, with where it starts and stops."""

    graph: Graph
    entrypoint: str
    halt_after: list[str]

    @staticmethod
    def create(from_: SubgraphType) -> RunnableGraph:
        """A graph of one action, unless it is a `RunnableGraph` already."""
        if isinstance(from_, RunnableGraph):
            return from_
        if isinstance(from_, Action) and not from_.name:
            from_ = from_.with_name(type(from_).__name__)
        graph = GraphBuilder().with_actions(from_).build()
        return RunnableGraph(graph, graph.actions[0].name, [graph.actions[0].name])


SubgraphType = Action | Callable[..., Any] | RunnableGraph


@dataclass
class SubGraphTask:
    """One child of a map: its graph, inputs, first state and app id."""

    graph: RunnableGraph
    inputs: dict[str, Any]
    state: State[Any]
    application_id: str
    tracker: LifecycleAdapter | None = None
    """A hook for this child, beside those that it inherits."""
    state_persister: Saver | LifecycleAdapter | None = None
    state_initializer: Loader | None = None
    inherits_hooks: bool = True

    def __post_init__(self) -> None:
        self.inputs = {name: value for name, value in self.inputs.items() if not is_reserved(name)}
        if current_stand_in():  # or a replay would find the recorded child finished
            self.state_persister = self.state_initializer = None

    def run(self, parent_context: ApplicationContext) -> State[Any]:
        if self._has_async_store() or any(action.is_async() for action in self.graph.graph.actions):
            return asyncio.run(self.arun(parent_context))
        with self._inherited(parent_context):
            app = self._builder(parent_context).build()
        if not self._is_finished(app):
            app.run(halt_after=self.graph.halt_after, inputs=self.inputs)
        return app.state

    async def arun(self, parent_context: ApplicationContext) -> State[Any]:
        builder = self._builder(parent_context)
        with self._inherited(parent_context):
            app = await builder.abuild() if self._has_async_store() else builder.build()
        if not self._is_finished(app):
            await app.arun(halt_after=self.graph.halt_after, inputs=self.inputs)
        return app.state

    def _inherited(self, parent: ApplicationContext) -> ApplicationContext:
        return parent if self.inherits_hooks else replace(parent, inherited_hooks=())

    def _stores(self) -> tuple[Any, Any]:
        return self.state_persister, self.state_initializer

    def _has_async_store(self) -> bool:
        return any(hasattr(store, "is_async") and store.is_async() for store in self._stores())

    def _is_finished(self, app: Application[Any]) -> bool:
        return app.state.get(PRIOR_STEP) in app.graph.resolve(self.graph.halt_after)

    def _builder(self, parent: ApplicationContext) -> ApplicationBuilder[Any]:
        builder = (
            ApplicationBuilder[Any]()
            .with_graph(self.graph.graph)
            .with_identifiers(self.application_id, parent.partition_key)
            .with_spawning_parent(parent.app_id, parent.sequence_id, parent.partition_key)
            .with_state_persister(self.state_persister)
            .with_typing(self.state.typing_system)
            .with_contract(parent.contract)
            .with_hooks(*([] if self.tracker is None else [self.tracker]))
        )
        values = {key: value for key, value in self.state._values.items() if not is_reserved(key)}
        if self.state_initializer is None:
            return builder.with_entrypoint(self.graph.entrypoint).with_state(State(values))
        return builder.initialize_from(self.state_initializer, True, values, self.graph.entrypoint)


class _Job:
    """A task for an executor. In a thread it runs in a copy of the map step's context."""

    def __init__(
        self, task: SubGraphTask, parent: ApplicationContext, stop: threading.Event
    ) -> None:
        self._task, self._parent = task, parent
        self._context: contextvars.Context | None = contextvars.copy_context()
        self._context.run(interruption.set, stop)

    def __getstate__(self) -> dict[str, Any]:
        parent = replace(self._parent, state_persister=None, state_initializer=None)
        return vars(self) | {"_parent": parent, "_context": None}

    def __call__(self) -> State[Any]:
        if self._context is not None:
            return self._context.run(self._task.run, self._parent)
        try:  # an empty context, since a forked worker still has that of an earlier step
            return contextvars.Context().run(self._task.run, self._parent)
        except Exception as error:
            if can_travel(error):
                raise
            raise Shipped(error) from error
        finally:
            for store in self._task._stores():
                store = getattr(store, "sync", store)
                if hasattr(store, "cleanup") and not store.is_async():
                    store.cleanup()


def run_all(tasks: Iterable[SubGraphTask], parent: ApplicationContext) -> list[State[Any]]:
    """The children's states, in order. If one fails, the rest still finish and checkpoint."""
    factory = parent.parallel_executor_factory
    # Any other function may be handing out a pool that others use, so it is left running.
    is_ours = factory is default_executor or isinstance(getattr(factory, "func", factory), type)
    with factory() if is_ours else contextlib.nullcontext(factory()) as executor:
        futures, stop = [], interruption.get() or threading.Event()
        try:
            for task in tasks:
                futures.append(executor.submit(_Job(task, parent, stop)))
            concurrent.futures.wait(futures)
        except BaseException as error:
            if not isinstance(error, Exception):
                stop.set()
            concurrent.futures.wait([future for future in futures if not future.cancel()])
            raise
    return [future.result() for future in futures]


async def run_all_async(
    tasks: Iterable[SubGraphTask], parent: ApplicationContext
) -> list[State[Any]]:
    children = [asyncio.ensure_future(task.arun(parent)) for task in tasks]
    await asyncio.gather(*children, return_exceptions=True)
    return [child.result() for child in children]
