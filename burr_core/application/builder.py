"""`ApplicationBuilder`, which collects the parts of an application, checks them and builds it.

Loading a checkpoint for `initialize_from` is left to `resume.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from burr_core.action import Action
from burr_core.action.driver import run_sync
from burr_core.application.app import Application, StartingHistory
from burr_core.application.resume import ResumeOptions
from burr_core.application.stores import check_store, database_of
from burr_core.application.upgrade import Upgrade
from burr_core.engine.context import ApplicationContext
from burr_core.engine.plan import CONTRACT_LEVELS
from burr_core.errors import BurrError
from burr_core.graph import Graph, GraphBuilder, Retry, TransitionSpec
from burr_core.lifecycle import LifecycleAdapter
from burr_core.lifecycle.checkpoint_metadata import CHECKPOINT_METADATA_KEY
from burr_core.lifecycle.internal import LifecycleAdapterSet, check_adapter
from burr_core.state import PRIOR_STEP, State, TypingSystem
from burr_core.state.copies import own_copy
from burr_core.types import Lineage, ParentPointer
from burr_core.visibility.external import is_dry_run

if TYPE_CHECKING:
    from datetime import timedelta

    from burr_core.persistence.base import Loader, Saver

DataT = TypeVar("DataT")


def _optional_str(identifier: object) -> str | None:
    return None if identifier is None else str(identifier)


def _new_app_id() -> str:
    import uuid

    return str(uuid.uuid4())


class ApplicationBuilder(Generic[DataT]):
    """A builder that collects an application's actions, transitions, state, hooks and stores.

    Each `with_` method changes the builder and returns it, so calls can be chained. Finish with
    `build` or `abuild`. One builder can build many applications.
    """

    def __init__(self) -> None:
        self.app_id: str | None = None
        self.partition_key: str | None = None
        self.sequence_id: int | None = None
        self.start: str | None = None
        self.state: State[Any] | None = None
        self.graph_builder = GraphBuilder()
        self.lifecycle_adapters: list[LifecycleAdapter] = []
        self.typing_system: TypingSystem[Any] | None = None
        self.state_persister: Saver | LifecycleAdapter | None = None
        self.parallel_executor_factory: Callable[[], Any] | None = None
        self.is_async = False
        self._contract = "writes"
        self._resume: ResumeOptions | None = None
        self._spawned_by: ParentPointer | None = None

    def with_identifiers(
        self,
        app_id: str | None = None,
        partition_key: str | None = None,
        sequence_id: int | None = None,
    ) -> ApplicationBuilder[DataT]:
        """Set the identifiers under which the application's checkpoints and spans are stored.

        An argument that is None leaves the earlier setting as it is.

        Args:
            app_id: The id of one conversation or job. By default each build gets a random id.
            partition_key: The name of a group of apps, such as those of one user.
            sequence_id: The number of the last step taken. The next step gets the number after it.
        """
        if app_id is not None:
            self.app_id = str(app_id)
        if partition_key is not None:
            self.partition_key = str(partition_key)
        if sequence_id is not None:
            self.sequence_id = sequence_id
        return self

    def with_typing(self, typing_system: TypingSystem[Any]) -> ApplicationBuilder[Any]:
        """Set the type of `State.data`, for example with `PydanticTypingSystem(Model)`."""
        self.typing_system = typing_system
        return self

    def with_state(self, /, state: Any = None, **kwargs: Any) -> ApplicationBuilder[DataT]:
        """Set the initial state, or add values to it.

        Args:
            state: A `State`, or an instance of the type that was given to `with_typing`.
            **kwargs: Values to set in the state. Later calls can add more of them.

        Raises:
            ValueError: `initialize_from` has been called, `state` is given when a state is already
                set, or `state` is not a `State` and there is no typing system.
        """
        if self._resume is not None:
            raise ValueError(
                "with_state() cannot be combined with initialize_from(). Pass the state to "
                "initialize_from() as default_state."
            )
        if state is None:
            state = self.state or State()
        elif self.state is not None:
            raise ValueError("The state is already set. Add to it with with_state(key=value).")
        elif not isinstance(state, State):
            if self.typing_system is None:
                raise ValueError(
                    f"with_state() got a {type(state).__name__}. Pass a State or keywords, "
                    "or call with_typing() first."
                )
            state = self.typing_system.construct_state(state)
        self.state = state.update(**kwargs)
        return self

    def with_graph(self, graph: Graph) -> ApplicationBuilder[DataT]:
        """Add the actions, transitions and policies of a graph."""
        self.graph_builder.with_graph(graph)
        return self

    def with_graphs(self, *graphs: Graph) -> ApplicationBuilder[DataT]:
        """Add the actions, transitions and policies of several graphs."""
        for graph in graphs:
            self.graph_builder.with_graph(graph)
        return self

    def with_actions(
        self,
        /,
        *action_list: Action | Callable[..., Any],
        **action_dict: Action | Callable[..., Any],
    ) -> ApplicationBuilder[DataT]:
        """Add actions: functions decorated with `@action`, or instances of an `Action` class.

        Args:
            *action_list: Actions to add under their own names.
            **action_dict: Actions to add under the names of the keywords.

        Raises:
            ValueError: An argument is not an action, or a positional one has no name.
        """
        self.graph_builder.with_actions(*action_list, **action_dict)
        return self

    def with_transitions(self, *transitions: TransitionSpec) -> ApplicationBuilder[DataT]:
        """Add transitions. After an action, the first of its transitions that applies is taken.

        Args:
            *transitions: Tuples of the form `(from, to)` or `(from, to, condition)`. `from` is an
                action's name or a list of names. A transition with no condition always applies.

        Raises:
            ValueError: An argument has neither form.
        """
        self.graph_builder.with_transitions(*transitions)
        return self

    def with_policy(
        self, action: str, *, retry: Retry | None = None, timeout: float | timedelta | None = None
    ) -> ApplicationBuilder[DataT]:
        """Set how an action is retried, or how long each attempt at it may take.

        `GraphBuilder.with_policy` says which policy wins if two apply to the same action.

        Args:
            action: The name of an action, or `@tag:<name>` for all actions with that tag.
            retry: The errors to retry, the number of attempts, and the waits between them.
            timeout: The time limit per attempt, in seconds or as a `timedelta`. Only async actions
                can have one.

        Raises:
            ValueError: `action` is not a string. `build` checks that the policy fits the action.
        """
        self.graph_builder.with_policy(action, retry=retry, timeout=timeout)
        return self

    def with_entrypoint(self, action: str) -> ApplicationBuilder[DataT]:
        """Set the name of the action that runs first.

        Raises:
            ValueError: An entrypoint is already set, by this method or by `initialize_from`.
        """
        if self.start is not None:
            raise ValueError(
                f"The entrypoint is already {self.start!r}, so it cannot be set to {action!r}."
            )
        self.start = action
        return self

    def with_hooks(self, *adapters: LifecycleAdapter) -> ApplicationBuilder[DataT]:
        """Add hooks, such as `OTelHook()`. `LifecycleAdapter` describes the order of their calls.

        Raises:
            ValueError: An argument is not an instance of a hook class from `burr_core.lifecycle`.
        """
        for adapter in adapters:
            check_adapter(adapter)
        self.lifecycle_adapters += adapters
        return self

    def with_tracker(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Reject Apache Burr's tracker, which `burr_core` does not support.

        Raises:
            BurrError: Always. The message says what to use instead.
        """
        raise BurrError(
            "burr_core has no tracker. To see the steps, use .with_hooks(burr_otel.OTelHook()). "
            "If the program resumes from its tracker, also give a persister, such as "
            "SQLitePersister, to both with_state_persister() and initialize_from()."
        )

    def with_contract(self, level: str) -> ApplicationBuilder[DataT]:
        """Set how strictly actions must keep to the `reads` and `writes` that they declare.

        Args:
            level: With "writes", the default, writing an undeclared key raises `ContractError`.
                With "strict", reading one does too. With "warn", an undeclared write only logs a
                warning, unless it is a new key that an `Action` class adds in its `update` method.

        Raises:
            ValueError: `level` is none of these.
        """
        if level not in CONTRACT_LEVELS:
            raise ValueError(f"The contract level must be one of {CONTRACT_LEVELS}, not {level!r}.")
        self._contract = level
        return self

    def with_parallel_executor(
        self, executor_factory: Callable[[], Any]
    ) -> ApplicationBuilder[DataT]:
        """Set the executor on which parallel actions, such as `MapStates`, run sub-applications.

        Args:
            executor_factory: A function or a class that returns a `concurrent.futures.Executor`.
                By default a thread pool is used.

        Raises:
            ValueError: An executor is already set.
        """
        if self.parallel_executor_factory is not None:
            raise ValueError("The parallel executor is already set. Set it only once.")
        self.parallel_executor_factory = executor_factory
        return self

    def with_spawning_parent(
        self, app_id: str, sequence_id: int | None, partition_key: str | None = None
    ) -> ApplicationBuilder[DataT]:
        """Make the application a sub-application of a step of another application.

        If it is built while that step runs, it also gets the parent's hooks that set `inherited`.

        Args:
            app_id: The id of the parent application.
            sequence_id: The sequence id of the parent's step.
            partition_key: The partition key of the parent application.
        """
        self._spawned_by = ParentPointer(str(app_id), _optional_str(partition_key), sequence_id)
        return self

    def with_state_persister(
        self, persister: Saver | LifecycleAdapter | None, on_every: str = "step"
    ) -> ApplicationBuilder[DataT]:
        """Save a checkpoint after every step. A step that cannot be saved is undone.

        Args:
            persister: The store to save to, or a hook that does the saving. An async store needs
                `abuild()`. With None, nothing is saved.
            on_every: The unit to save after. Only "step" is supported.

        Raises:
            ValueError: `on_every` is not "step".
        """
        if on_every != "step":
            raise ValueError(f"on_every can only be 'step', not {on_every!r}.")
        self.state_persister = persister
        return self

    def initialize_from(
        self,
        initializer: Loader,
        resume_at_next_action: bool,
        default_state: Mapping[str, Any],
        default_entrypoint: str,
        fork_from_app_id: str | None = None,
        fork_from_partition_key: str | None = None,
        fork_from_sequence_id: int | None = None,
        override_state_values: Mapping[str, Any] | None = None,
        *,
        renamed: Mapping[str, str] | None = None,
        fill_defaults: bool = False,
        migrate: Callable[[State[Any]], State[Any]] | None = None,
    ) -> ApplicationBuilder[DataT]:
        """Resume this app from its newest checkpoint, or fork it from a checkpoint of another app.

        The checkpoint is loaded by `build`. Use this method instead of `with_state` and
        `with_entrypoint`.

        Args:
            initializer: The store to load from. To save too, call `with_state_persister`.
            resume_at_next_action: If true, continue after the saved step, or try that step again
                if it failed. If false, start at the entrypoint with the saved state.
            default_state: The state to start with if the app has no checkpoint.
            default_entrypoint: The action to start at if the app does not continue from a step.
            fork_from_app_id: The app to fork from. The fork needs an app id of its own.
            fork_from_partition_key: The partition key of the app to fork from.
            fork_from_sequence_id: The step to fork from. By default it is that app's newest.
            override_state_values: Values to set in the loaded state.
            renamed: Maps the old names of actions, which checkpoints may hold, to their new names.
            fill_defaults: If true, add the keys of `default_state` that the loaded state lacks.
            migrate: A function that takes every loaded state, after the changes above, and returns
                the state to use.

        Raises:
            ValueError: A state or an entrypoint is already set, or another `fork_from_` argument
                is given without `fork_from_app_id`.
        """
        if self.start is not None or self.state is not None:
            raise ValueError(
                "initialize_from() takes the place of with_state() and with_entrypoint(). "
                "Pass those as default_state and default_entrypoint."
            )
        fork_source = None
        if fork_from_app_id is not None:
            fork_source = ParentPointer(
                str(fork_from_app_id), _optional_str(fork_from_partition_key), fork_from_sequence_id
            )
        elif fork_from_partition_key or fork_from_sequence_id is not None:
            raise ValueError("To fork, pass fork_from_app_id as well.")
        self.start = default_entrypoint
        defaults_to_fill = default_state if fill_defaults else {}
        upgrade = Upgrade(dict(renamed or {}), defaults_to_fill, migrate)
        overrides = override_state_values or {}
        self._resume = ResumeOptions(
            initializer, resume_at_next_action, default_state, fork_source, overrides, upgrade
        )
        return self

    def reset_to_entrypoint(self) -> None:
        """Make the app start at the entrypoint, wherever its given or saved state left off."""
        if self.state is not None:
            self.state = self.state.wipe(delete=[PRIOR_STEP])
        if self._resume is not None:
            self._resume.resume_at_next_action = False

    def build(self) -> Application[DataT]:
        """Check the parts, load the checkpoint for `initialize_from`, and return the application.

        Raises:
            ValueError: The graph, a policy or the entrypoint is invalid, or a store is async.
            NotInitializedError: A store has no table yet.
            ResumeError: The requested checkpoint is missing, or does not fit the graph.
        """
        return run_sync(self._build(is_async=False))

    async def abuild(self) -> Application[DataT]:
        """Build the application with async stores. Only its async methods can then run it.

        The errors are those of `build`, except that here a sync store raises `ValueError`.
        """
        return await self._build(is_async=True)

    async def _build(self, is_async: bool) -> Application[DataT]:
        graph = self.graph_builder.build()
        if self.start is None:
            raise ValueError("There is no entrypoint. Call with_entrypoint() or initialize_from().")
        loader = None if self._resume is None else self._resume.loader
        saver: Any = self.state_persister  # It may be sync or async, which `check_store` checks.
        hooks = list(self.lifecycle_adapters)
        if is_dry_run():
            # An action that is being replayed is building this app, and a replay must not save.
            saver = None
            hooks = [hook for hook in hooks if not hook.commits]
        saving_hook: Any = None
        if isinstance(saver, LifecycleAdapter):
            hooks.append(saver)
        elif saver is not None:
            from burr_core.persistence import PersisterHook, PersisterHookAsync

            await check_store(saver, is_async)
            saving_hook = PersisterHookAsync(saver) if is_async else PersisterHook(saver)
            hooks.append(saving_hook)
        if loader is not None and loader is not saver:
            await check_store(loader, is_async)

        app_id, partition_key = self.app_id or _new_app_id(), self.partition_key
        given_state = State[Any]() if self.state is None else self.state
        if self._resume is None:
            values = own_copy(given_state._values, stored=saver is not None)
            # A state that the user took from a checkpoint still holds that checkpoint's metadata.
            values.pop(CHECKPOINT_METADATA_KEY, None)
            history = StartingHistory(Lineage(app_id))
            sequence_id = self.sequence_id
        else:
            this_app = ParentPointer(app_id, partition_key, self.sequence_id)
            values, history = await self._resume.load_start(
                this_app, graph, saver, self.typing_system
            )
            sequence_id = None  # The loaded values hold the checkpoint's sequence id.
            if saving_hook is not None and database_of(loader) == database_of(saver):
                # This lets the store refuse the first save if the checkpoint has been deleted.
                saving_hook._loaded_checkpoint = _loaded_checkpoint(history, this_app)
        if self._spawned_by is not None:
            history, inherited_hooks = _link_to_spawner(history, self._spawned_by)
            hooks += inherited_hooks

        self.is_async = is_async
        return Application(
            graph=graph,
            state=State(values, self.typing_system or given_state.typing_system),
            partition_key=partition_key,
            uid=app_id,
            entrypoint=self.start,
            sequence_id=sequence_id,
            adapter_set=LifecycleAdapterSet(*hooks),
            builder=self,
            parallel_executor_factory=self.parallel_executor_factory,
            state_persister=saver,
            state_initializer=loader,
            contract=self._contract,
            history=history,
        )


def _loaded_checkpoint(history: StartingHistory, this_app: ParentPointer) -> ParentPointer | None:
    """Return the checkpoint that the app was loaded from, if it is in the app's own partition."""
    if history.origin is None:
        return None
    checkpoint = history.origin.pointer
    if (checkpoint.partition_key or "") != (this_app.partition_key or ""):
        return None
    return checkpoint


def _link_to_spawner(
    history: StartingHistory, spawner: ParentPointer
) -> tuple[StartingHistory, tuple[LifecycleAdapter, ...]]:
    """Return `history` with the spawning step added, and the hooks to inherit from that step."""
    context = ApplicationContext.get()
    if context is None or context.app_id != spawner.app_id:
        # The spawning app is not the one that is running here, so there is nothing to inherit.
        context = ApplicationContext(spawner.app_id, spawner.partition_key, spawner.sequence_id)
    lineage = history.lineage.as_child(spawner, context.lineage or Lineage(spawner.app_id))
    history = history._replace(lineage=lineage, spawn_annotations=context.annotations)
    return history, context.inherited_hooks
