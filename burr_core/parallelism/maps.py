"""Map-reduce actions. In an async one, the generators may be sync or async."""

from __future__ import annotations

import abc
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from burr_core.action import Action, SingleStepAction
from burr_core.action.base import Inputs
from burr_core.action.driver import run_now
from burr_core.action.wrappers import returns_coroutine
from burr_core.application import ApplicationContext
from burr_core.parallelism.child_ids import ChildIds
from burr_core.parallelism.tasks import (
    RunnableGraph,
    SubGraphTask,
    SubgraphType,
    run_all,
    run_all_async,
)
from burr_core.state import State, is_reserved

CASCADE = "cascade"


async def _listed(items: Any) -> list[Any]:
    if inspect.isawaitable(items):
        items = await items
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def _one_by_one(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


class TaskBasedParallelAction(SingleStepAction):
    """Runs the sub-applications that `tasks` yields, and hands their states to `reduce`."""

    @abc.abstractmethod
    def tasks(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Yield a `SubGraphTask` for each child."""

    @abc.abstractmethod
    def reduce(self, state: State[Any], states: Any) -> Any:
        """The new state. `states` is in the order of the tasks, and async in an async action."""

    @property
    def inputs(self) -> Inputs:
        return ["__context"]

    def is_async(self) -> bool:
        return returns_coroutine(self.reduce)

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        context = run_kwargs.get("__context") or ApplicationContext.get()
        if context is None:
            raise ValueError(f"Map action {self.name!r} can run only as a step of an application.")
        state = state.wipe(delete=list(filter(is_reserved, state)))
        tasks = self.tasks(state, context, run_kwargs)
        if self.is_async():
            return self._run_async(state, tasks, context)
        return {}, self.reduce(state, (done for done in run_all(tasks, context)))

    async def _run_async(self, state: State[Any], tasks: Any, context: ApplicationContext) -> Any:
        reduced = self.reduce(
            state, _one_by_one(await run_all_async(await _listed(tasks), context))
        )
        return {}, await reduced if inspect.isawaitable(reduced) else reduced


class MapActionsAndStates(TaskBasedParallelAction):
    """Runs every action on every state."""

    @abc.abstractmethod
    def actions(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> Any:
        """Yield the actions or graphs to run."""

    @abc.abstractmethod
    def states(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Yield the states to run them on."""

    def state_persister(self, **kwargs: Any) -> Any:
        """The children's persister: "cascade" for the parent's, or None."""
        return CASCADE

    def state_initializer(self, **kwargs: Any) -> Any:
        """Where children resume from: "cascade" for where they save, or None."""
        return CASCADE

    def tracker(self, **kwargs: Any) -> Any:
        """The children's tracing: "cascade" to inherit the parent's, None, or a hook."""
        return CASCADE

    def tasks(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        if self.is_async():
            return self._tasks_async(state, context, inputs)
        return (task for task in run_now(self._tasks(state, context, inputs)))

    async def _tasks_async(self, *arguments: Any) -> AsyncIterator[SubGraphTask]:
        for task in await self._tasks(*arguments):
            yield task

    async def _tasks(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> list[SubGraphTask]:
        saver, loader, tracker = self.state_persister(), self.state_initializer(), self.tracker()
        if saver == CASCADE:
            saver = context.state_persister
        if loader == CASCADE:
            loader = saver if hasattr(saver, "load") else context.state_initializer
        graphs = [
            RunnableGraph.create(item)
            for item in await _listed(self.actions(state, context, inputs))
        ]
        substates = await _listed(self.states(state, context, inputs))
        ids = ChildIds(self, state, context, inputs, saver, loader)
        return [
            SubGraphTask(
                graph,
                inputs,
                substate,
                f"{context.app_id}.{context.first_attempt}.{i}-{j}{ids.suffix(graph, substate)}",
                None if tracker == CASCADE else tracker,
                saver,
                loader,
                inherits_hooks=tracker == CASCADE,
            )
            for i, graph in enumerate(graphs)
            for j, substate in enumerate(substates)
        ]


class MapActions(MapActionsAndStates):
    """Runs several actions on one state."""

    def state(self, state: State[Any], inputs: dict[str, Any]) -> State[Any]:
        """The state that every action starts from. By default it is the parent's."""
        return state

    def states(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        yield self.state(state, inputs)


class MapStates(MapActionsAndStates):
    """Runs one action on several states."""

    @abc.abstractmethod
    def action(self, state: State[Any], inputs: dict[str, Any]) -> SubgraphType:
        """The action or graph to run on each state."""

    @abc.abstractmethod
    def reduce(self, state: State[Any], results: Any) -> Any: ...

    def actions(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> Any:
        yield self.action(state, inputs)


def _expand(given: Any, *arguments: Any) -> Any:
    """Several things, from one of them, a list, or a function that gives either."""
    if callable(given) and not hasattr(given, "action_function"):
        given = given(*arguments)
    return (
        [given] if isinstance(given, State | Action | RunnableGraph) or callable(given) else given
    )


class PassThroughMapActionsAndStates(MapActionsAndStates):
    """A map that is given its parts. `map_reduce_action` explains them."""

    def __init__(
        self,
        action: Any,
        state: Any,
        reducer: Callable[[State[Any], Any], Any],
        reads: list[str],
        writes: list[str],
        inputs: list[str],
    ) -> None:
        super().__init__()
        self._action, self._state, self._reducer = action, state, reducer
        self._reads, self._writes, self._inputs = reads, writes, inputs

    @property
    def reads(self) -> list[str]:
        return list(self._reads)

    @property
    def writes(self) -> list[str]:
        return list(self._writes)

    @property
    def inputs(self) -> list[str]:
        return ["__context", *self._inputs]

    def is_async(self) -> bool:
        return returns_coroutine(self._reducer)

    def actions(self, *arguments: Any) -> Any:
        return _expand(self._action, *arguments)

    def states(self, *arguments: Any) -> Any:
        return _expand(self._state, *arguments)

    def reduce(self, state: State[Any], states: Any) -> Any:
        return self._reducer(state, states)


def map_reduce_action(
    action: Any,
    state: Any,
    reducer: Callable[[State[Any], Any], Any],
    reads: list[str],
    writes: list[str],
    inputs: list[str],
) -> MapActionsAndStates:
    """A map without a class. It is async if `reducer` is.

    `action` and `state` are each one value, a list, or a generator of (state, context, inputs).
    """
    return PassThroughMapActionsAndStates(action, state, reducer, reads, writes, inputs)
