"""Collects the parts of an application, checks them, and builds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from burr_core.action import Action
from burr_core.action.driver import run_now
from burr_core.application.app import Application, Background
from burr_core.application.resume import Resume
from burr_core.application.stores import check_store, database_of
from burr_core.application.upgrade import Upgrade
from burr_core.engine.context import ApplicationContext
from burr_core.engine.plan import CONTRACT_LEVELS
from burr_core.errors import BurrError
from burr_core.graph import Graph, GraphBuilder, Retry, TransitionSpec
from burr_core.lifecycle import LifecycleAdapter
from burr_core.lifecycle.internal import LifecycleAdapterSet, check_adapter
from burr_core.lifecycle.stamp import STAMP_KEY
from burr_core.state import PRIOR_STEP, State, TypingSystem
from burr_core.state.copying import own_copy
from burr_core.types import Lineage, ParentPointer
from burr_core.visibility.external import current_stand_in

if TYPE_CHECKING:
    from datetime import timedelta

    from burr_core.persistence.base import Loader, Saver

DataT = TypeVar("DataT")


def _text(identifier: object) -> str | None:
    return None if identifier is None else str(identifier)


def _new_app_id() -> str:
    import uuid

    return str(uuid.uuid4())


class ApplicationBuilder(Generic[DataT]):
    """Collects an application's actions, transitions, state, hooks and stores.

    Each `with_` method returns the builder. One builder can build many applications.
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
        self._resume: Resume | None = None
        self._spawned_by: ParentPointer | None = None

    def with_identifiers(
        self,
        app_id: str | None = None,
        partition_key: str | None = None,
        sequence_id: int | None = None,
    ) -> ApplicationBuilder[DataT]:
        """Say which application this is. Checkpoints and spans are found by these.

        Args:
            app_id: One conversation or job. Without it, each build gets a random one.
            partition_key: A group of apps, such as those of one user.
            sequence_id: The number of the last step taken. The next one gets the number after it.
        """
        self.app_id = self.app_id if app_id is None else str(app_id)
        self.partition_key = self.partition_key if partition_key is None else str(partition_key)
        self.sequence_id = self.sequence_id if sequence_id is None else sequence_id
        return self

    def with_typing(self, typing_system: TypingSystem[Any]) -> ApplicationBuilder[Any]:
        """Give `State.data` a type, as with `PydanticTypingSystem(Model)`."""
        self.typing_system = typing_system
        return self

    def with_state(self, /, state: Any = None, **kwargs: Any) -> ApplicationBuilder[DataT]:
        """The initial state: keywords, a `State`, or a value of the typing system's type."""
        if self._resume is not None:
            raise ValueError("After initialize_from(), give the state as its default_state.")
        if state is None:
            state = self.state or State()
        elif self.state is not None:
            raise ValueError("The state is set already. Add to it with with_state(key=value).")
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
        """Add actions under their own names, or under the keywords given.

        Each is a function decorated with `@action`, or an instance of an `Action` class.
        """
        self.graph_builder.with_actions(*action_list, **action_dict)
        return self

    def with_transitions(self, *transitions: TransitionSpec) -> ApplicationBuilder[DataT]:
        """Add (from, to) or (from, to, condition). `from` may be a list of names.

        After an action, the first of its transitions whose condition holds is taken.
        """
        self.graph_builder.with_transitions(*transitions)
        return self

    def with_policy(
        self, action: str, *, retry: Retry | None = None, timeout: float | timedelta | None = None
    ) -> ApplicationBuilder[DataT]:
        """Retry an action, or limit each attempt of an async one to `timeout`.

        `timeout` is in seconds, or a `timedelta`.
        `action` is a name or `@tag:<name>`. `GraphBuilder.with_policy` says which of two wins.
        """
        self.graph_builder.with_policy(action, retry=retry, timeout=timeout)
        return self

    def with_entrypoint(self, action: str) -> ApplicationBuilder[DataT]:
        """Name the action that runs first."""
        if self.start is not None:
            raise ValueError(f"The entrypoint is {self.start!r} already; it cannot be {action!r}.")
        self.start = action
        return self

    def with_hooks(self, *adapters: LifecycleAdapter) -> ApplicationBuilder[DataT]:
        """Add hooks, such as `OTelHook()`. `LifecycleAdapter` says what changes their order.

        Raises:
            ValueError: One does not derive from a class in `burr_core.lifecycle`.
        """
        for adapter in adapters:
            check_adapter(adapter)
        self.lifecycle_adapters += adapters
        return self

    def with_tracker(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Apache Burr's tracker has no counterpart here.

        Raises:
            BurrError: Always. The message says what to use.
        """
        raise BurrError(
            "burr_core has no tracker. To see the steps, use .with_hooks(burr_otel.OTelHook()). "
            "If the program resumes from its tracker, also give a persister, such as "
            "SQLitePersister, to both with_state_persister() and initialize_from()."
        )

    def with_contract(self, level: str) -> ApplicationBuilder[DataT]:
        """`writes`: undeclared writes raise. `strict`: reads too. `warn`: writes only warn."""
        if level not in CONTRACT_LEVELS:
            raise ValueError(f"The contract level is one of {CONTRACT_LEVELS}, not {level!r}.")
        self._contract = level
        return self

    def with_parallel_executor(
        self, executor_factory: Callable[[], Any]
    ) -> ApplicationBuilder[DataT]:
        """A function that returns the `concurrent.futures.Executor` for a map's children."""
        if self.parallel_executor_factory is not None:
            raise ValueError("The parallel executor is set already.")
        self.parallel_executor_factory = executor_factory
        return self

    def with_spawning_parent(
        self, app_id: str, sequence_id: int | None, partition_key: str | None = None
    ) -> ApplicationBuilder[DataT]:
        """Make this a sub-application of that step. Built within the step, it inherits hooks."""
        self._spawned_by = ParentPointer(str(app_id), _text(partition_key), sequence_id)
        return self

    def with_state_persister(
        self, persister: Saver | LifecycleAdapter | None, on_every: str = "step"
    ) -> ApplicationBuilder[DataT]:
        """Save a checkpoint after every step. A step that cannot be saved is undone.

        An async store needs `abuild()`. `on_every` can only be `step`.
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
        """Resume this app id from its newest checkpoint, or fork from another app's.

        Args:
            initializer: The store to load from. To save too, call `with_state_persister`.
            resume_at_next_action: Go on from the stored step, or else start at the entrypoint.
            default_state: The state of an app that has no checkpoint.
            default_entrypoint: The action that such an app starts at.
            fork_from_app_id: The app to fork from. The fork needs an app id of its own.
            fork_from_partition_key: That app's partition.
            fork_from_sequence_id: The step of it to go on from, if not its newest.
            override_state_values: Values to set in the loaded state.
            renamed: The names that actions had when they were stored, each with today's.
            fill_defaults: Add the keys of `default_state` that the loaded state lacks.
            migrate: Gets every loaded state, after all of the above, and returns the one to use.
        """
        if self.start is not None or self.state is not None:
            raise ValueError(
                "initialize_from() takes the place of with_state() and with_entrypoint(). "
                "Pass those as default_state and default_entrypoint."
            )
        source = None
        if fork_from_app_id is not None:
            source = ParentPointer(
                str(fork_from_app_id), _text(fork_from_partition_key), fork_from_sequence_id
            )
        elif fork_from_partition_key or fork_from_sequence_id is not None:
            raise ValueError("To fork, pass fork_from_app_id as well.")
        self.start = default_entrypoint
        upgrade = Upgrade(dict(renamed or {}), default_state if fill_defaults else {}, migrate)
        overrides = override_state_values or {}
        self._resume = Resume(
            initializer, resume_at_next_action, default_state, source, overrides, upgrade
        )
        return self

    def reset_to_entrypoint(self) -> None:
        """Start at the entrypoint, whatever step the given or stored state was at."""
        if self.state is not None:
            self.state = self.state.wipe(delete=[PRIOR_STEP])
        if self._resume is not None:
            self._resume.at_next_action = False

    def build(self) -> Application[DataT]:
        """Check the parts, load a checkpoint if asked to, and make the application.

        Raises:
            ValueError: The graph, a policy or the entrypoint is wrong, or a store is async.
            NotInitializedError: A store has no table yet.
            ResumeError: The checkpoint to go on from is missing, or does not fit the graph.
        """
        return run_now(self._build(is_async=False))

    async def abuild(self) -> Application[DataT]:
        """As `build`, with async stores. The application then takes async calls only."""
        return await self._build(is_async=True)

    async def _build(self, is_async: bool) -> Application[DataT]:
        graph = self.graph_builder.build()
        if self.start is None:
            raise ValueError("There is no entrypoint. Call with_entrypoint() or initialize_from().")
        loader = None if self._resume is None else self._resume.loader
        saver: Any = self.state_persister  # check_store tells sync from async
        hooks = list(self.lifecycle_adapters)
        if current_stand_in():  # a replayed action may build apps of its own
            saver, hooks = None, [hook for hook in hooks if not hook.commits]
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

        own = ParentPointer(self.app_id or _new_app_id(), self.partition_key, self.sequence_id)
        given = State[Any]() if self.state is None else self.state
        if self._resume is None:
            values = own_copy(given._values, stored=saver is not None)
            values.pop(STAMP_KEY, None)  # a state taken from a row brings that row's lineage
            background = Background(Lineage(own.app_id))
        else:
            values, background = await self._resume.start(own, graph, saver, self.typing_system)
            if saving_hook is not None and database_of(loader) == database_of(saver):
                saving_hook._starts_from = _loaded_row(background, own)
        if self._spawned_by is not None:
            background, inherited = _as_child(background, self._spawned_by)
            hooks += inherited

        self.is_async = is_async
        return Application(
            graph,
            State(values, self.typing_system or given.typing_system),
            own.partition_key,
            own.app_id,
            self.start,
            self.sequence_id if self._resume is None else None,
            LifecycleAdapterSet(*hooks),
            self,
            parallel_executor_factory=self.parallel_executor_factory,
            state_persister=saver,
            state_initializer=loader,
            contract=self._contract,
            background=background,
        )


def _loaded_row(background: Background, own: ParentPointer) -> ParentPointer | None:
    """Return the row that the app goes on from, unless it is a fork into another partition."""
    if background.origin is None:
        return None
    row = background.origin.pointer
    return row if (row.partition_key or "") == (own.partition_key or "") else None


def _as_child(
    background: Background, spawner: ParentPointer
) -> tuple[Background, tuple[LifecycleAdapter, ...]]:
    """Add the spawning step to an app's background, and find the hooks that it hands down."""
    context = ApplicationContext.get()
    if context is None or context.app_id != spawner.app_id:
        context = ApplicationContext(spawner.app_id, spawner.partition_key, spawner.sequence_id)
    lineage = background.lineage.as_child(spawner, context.lineage or Lineage(spawner.app_id))
    child = background._replace(lineage=lineage, spawn_annotations=context.annotations)
    return child, context.inherited_hooks
