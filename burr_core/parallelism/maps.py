"""The map actions, which decide what each child runs and reduce the children's states to one.

A map is async if its `reduce` is, and its children then run as asyncio tasks. The generators of an
async map (`tasks`, `actions` and `states`) may be sync or async. A sync map runs its children on
the application's executor, which is a thread pool by default.
"""

from __future__ import annotations

import abc
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from burr_core.action import Action, SingleStepAction
from burr_core.action.base import Inputs
from burr_core.action.driver import run_sync
from burr_core.action.wrappers import returns_coroutine
from burr_core.application import ApplicationContext
from burr_core.parallelism.child_ids import ChildIdSuffixes
from burr_core.parallelism.tasks import (
    RunnableGraph,
    SubGraphTask,
    SubgraphType,
    run_children,
    run_children_async,
)
from burr_core.state import State, is_reserved

CASCADE = "cascade"
"""The value that tells a map's children to take a setting from their parent."""


async def _to_list(items: Any) -> list[Any]:
    """Collect a sync or async iterable, or an awaitable that gives one, into a list."""
    if inspect.isawaitable(items):
        items = await items
    if hasattr(items, "__aiter__"):
        return [item async for item in items]
    return list(items)


async def _to_async_iterator(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


class TaskBasedParallelAction(SingleStepAction):
    """An action that runs the children that `tasks` yields, and passes their states to `reduce`.

    This is the most general map. A subclass defines `tasks`, `reduce`, `reads` and `writes`.
    """

    @abc.abstractmethod
    def tasks(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Yield a `SubGraphTask` for each child to run.

        Args:
            state: The parent's state, without the runtime's reserved keys.
            context: The context of the map step, which identifies the parent.
            inputs: The inputs of the map step.
        """

    @abc.abstractmethod
    def reduce(self, state: State[Any], states: Any) -> Any:
        """Combine the children's final states, and return the parent's new state.

        Args:
            state: The parent's state, without the runtime's reserved keys.
            states: A generator of the children's final states, in the order of the tasks. In an
                async map it is an async generator.
        """

    @property
    def inputs(self) -> Inputs:
        """The names of the map's inputs. The runtime provides `__context`."""
        return ["__context"]

    def is_async(self) -> bool:
        """Return whether the map is async, which it is if `reduce` is."""
        return returns_coroutine(self.reduce)

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        """Run all the children, and then reduce their states.

        If a child fails, the other children finish before its error is raised.

        Returns:
            An empty result and the new state. An async map returns a coroutine that gives them.

        Raises:
            ValueError: The action was called outside a step of an application.
        """
        context = run_kwargs.get("__context") or ApplicationContext.get()
        if context is None:
            raise ValueError(
                f"Map action {self.name!r} can run only as a step of an application. "
                "Add it to an ApplicationBuilder, and run the application."
            )
        state = state.wipe(delete=list(filter(is_reserved, state)))
        tasks = self.tasks(state, context, run_kwargs)
        if self.is_async():
            return self._run_async(state, tasks, context)
        child_states = run_children(tasks, context)
        return {}, self.reduce(state, (child_state for child_state in child_states))

    async def _run_async(self, state: State[Any], tasks: Any, context: ApplicationContext) -> Any:
        child_states = await run_children_async(await _to_list(tasks), context)
        new_state = self.reduce(state, _to_async_iterator(child_states))
        if inspect.isawaitable(new_state):
            new_state = await new_state
        return {}, new_state


class MapActionsAndStates(TaskBasedParallelAction):
    """A map that runs each of several actions on each of several states.

    A subclass defines `actions`, `states`, `reduce`, `reads` and `writes`. `reduce` gets the first
    action's result for every state, then the second action's, and so on.
    """

    @abc.abstractmethod
    def actions(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> Any:
        """Yield each action or `RunnableGraph` to run.

        Args:
            state: The parent's state.
            context: The context of the map step.
            inputs: The inputs of the map step.
        """

    @abc.abstractmethod
    def states(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Yield each state that the actions start from. The arguments are those of `actions`."""

    def state_persister(self, **kwargs: Any) -> Any:
        """Choose the store that the children save their checkpoints to.

        Returns:
            "cascade" for the parent's persister, another persister, or None to save nothing.
        """
        return CASCADE

    def state_initializer(self, **kwargs: Any) -> Any:
        """Choose the store that the children resume from when the map step runs again.

        Returns:
            "cascade", another store, or None to start afresh. "cascade" means the store that the
            children save to or, if that cannot load, the store that the parent was loaded from.
        """
        return CASCADE

    def tracker(self, **kwargs: Any) -> Any:
        """Choose how the children are traced.

        Returns:
            "cascade" to inherit the parent's tracing, a hook to use instead, or None for neither.
        """
        return CASCADE

    def tasks(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Return a generator with a task for each pair of an action and a state."""
        if self.is_async():
            return self._yield_tasks_async(state, context, inputs)
        # In a sync map the coroutine never suspends, so it can run without an event loop.
        return (task for task in run_sync(self._create_tasks(state, context, inputs)))

    async def _yield_tasks_async(self, *arguments: Any) -> AsyncIterator[SubGraphTask]:
        for task in await self._create_tasks(*arguments):
            yield task

    async def _create_tasks(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> list[SubGraphTask]:
        saver, loader, tracker = self.state_persister(), self.state_initializer(), self.tracker()
        if saver == CASCADE:
            saver = context.state_persister
        if loader == CASCADE:
            loader = saver if hasattr(saver, "load") else context.state_initializer
        inherits_hooks = tracker == CASCADE
        if inherits_hooks:
            tracker = None

        actions = await _to_list(self.actions(state, context, inputs))
        graphs = [RunnableGraph.create(action) for action in actions]
        child_states = await _to_list(self.states(state, context, inputs))
        suffixes = ChildIdSuffixes(self, state, context, inputs, saver, loader)
        # Every retry of the map step has the same `first_attempt`, and so finds the same children.
        id_prefix = f"{context.app_id}.{context.first_attempt}"
        tasks = []
        for action_index, graph in enumerate(graphs):
            for state_index, child_state in enumerate(child_states):
                id_suffix = suffixes.suffix_for(graph, child_state)
                task = SubGraphTask(
                    graph=graph,
                    inputs=inputs,
                    state=child_state,
                    application_id=f"{id_prefix}.{action_index}-{state_index}{id_suffix}",
                    tracker=tracker,
                    state_persister=saver,
                    state_initializer=loader,
                    inherits_hooks=inherits_hooks,
                )
                tasks.append(task)
        return tasks


class MapActions(MapActionsAndStates):
    """A map that runs several actions on one state.

    A subclass defines `actions`, `reduce`, `reads` and `writes`, and may override `state`.
    """

    def state(self, state: State[Any], inputs: dict[str, Any]) -> State[Any]:
        """Return the state that every action starts from, which by default is the parent's.

        Args:
            state: The parent's state.
            inputs: The inputs of the map step.
        """
        return state

    def states(self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]) -> Any:
        """Yield the single state that the `state` method returns."""
        yield self.state(state, inputs)


class MapStates(MapActionsAndStates):
    """A map that runs one action on several states.

    A subclass defines `action`, `states`, `reduce`, `reads` and `writes`.
    """

    @abc.abstractmethod
    def action(self, state: State[Any], inputs: dict[str, Any]) -> SubgraphType:
        """Return the action or `RunnableGraph` to run on each state.

        Args:
            state: The parent's state.
            inputs: The inputs of the map step.
        """

    @abc.abstractmethod
    def reduce(self, state: State[Any], results: Any) -> Any:
        """Combine the children's final states in `results`, and return the parent's new state."""

    def actions(
        self, state: State[Any], context: ApplicationContext, inputs: dict[str, Any]
    ) -> Any:
        """Yield the single action that the `action` method returns."""
        yield self.action(state, inputs)


def _to_iterable(source: Any, *arguments: Any) -> Any:
    """Return the actions or states that an argument of `map_reduce_action` stands for.

    `source` is one item, an iterable of items, or a function of `arguments` that returns either.
    """
    # A function with `@action` is callable too, but it is an item and must not be called here.
    if callable(source) and not hasattr(source, "action_function"):
        source = source(*arguments)
    if isinstance(source, State | Action | RunnableGraph) or callable(source):
        return [source]
    return source


class PassThroughMapActionsAndStates(MapActionsAndStates):
    """A map that takes its actions, states and reducer as arguments, and needs no subclass.

    `map_reduce_action` creates one, and describes the arguments.
    """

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
        # If this map is the child of another map, these attribute names are hashed into its app id.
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
        return _to_iterable(self._action, *arguments)

    def states(self, *arguments: Any) -> Any:
        return _to_iterable(self._state, *arguments)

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
    """Create a map that runs each action on each state, without defining a class.

    Args:
        action: An action or a `RunnableGraph`, a list of them, or a function that takes
            `(state, context, inputs)` and yields or returns them.
        state: A starting state, a list of them, or a function that takes
            `(state, context, inputs)` and yields or returns them.
        reducer: A function that takes the parent's state and a generator of the children's final
            states, and returns the parent's new state. If it is async, so is the map.
        reads: The state keys that the map reads.
        writes: The state keys that the reducer writes.
        inputs: The names of the inputs that the map takes and passes on to its children.
    """
    return PassThroughMapActionsAndStates(action, state, reducer, reads, writes, inputs)
