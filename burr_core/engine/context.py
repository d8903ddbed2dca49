"""`ApplicationContext`, which tells an action about the application and the step that run it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from burr_core.errors import ErrorStandIn
from burr_core.lifecycle import LifecycleAdapter
from burr_core.types import Lineage
from burr_core.visibility.blocks import running_step

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from burr_core.persistence.base import Loader, Saver


def default_executor() -> Executor:
    """Create the thread pool for a parallel action, such as `MapStates`, that has no executor."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor()


@dataclass
class ApplicationIdentifiers:
    """The identifiers of one application and of one of its steps."""

    app_id: str
    partition_key: str | None
    sequence_id: int | None
    """The number of the step, counted from 0. It is None before the first step."""


@dataclass
class ApplicationContext(ApplicationIdentifiers):
    """A description of the running step, with the settings that sub-applications inherit.

    An action receives it by declaring a parameter named `__context`. Other code can call `get`.
    Inside `with context:`, `get` returns that context.
    """

    tracker: Any = None
    """Unused. The field exists for compatibility with Apache Burr."""
    parallel_executor_factory: Callable[[], Executor] = default_executor
    """The function that returns the executor for a parallel action's sub-applications."""
    state_initializer: Loader | None = None
    """The store that was passed to `initialize_from`."""
    state_persister: Saver | LifecycleAdapter | None = None
    """The store or the hook that was passed to `with_state_persister`."""
    action_name: str | None = None
    first_attempt: int | None = None
    """The sequence id of the first attempt at this step. It stays the same through retries."""
    lineage: Lineage | None = None
    """The applications that this one was forked from or spawned by."""
    annotations: dict[str, str] = field(default_factory=dict)
    """The values that hooks have attached to this step, which are saved with its checkpoint."""
    inherited_hooks: tuple[LifecycleAdapter, ...] = ()
    """The hooks that sub-applications get too."""
    contract: str = "writes"
    """The level that was passed to `with_contract`."""
    error: ErrorStandIn | None = None
    """The `type_name` and `message` of the error, if an `on_error` transition led to this step."""
    upgrade_id: str = ""
    """A checksum of the `migrate` and `renamed` arguments of `initialize_from`.

    If it changes, a parallel action runs its sub-applications again instead of reusing their
    saved results.
    """

    @staticmethod
    def get() -> ApplicationContext | None:
        """Return the context of the innermost running step, or None outside a step."""
        step = running_step.get()
        if step is None:
            return None
        return step.context  # type: ignore[no-any-return]

    def __enter__(self) -> ApplicationContext:
        # Readers of `running_step` need only a `context` and a `tracer`, so a namespace will do.
        outer = running_step.get()
        running_step.set(SimpleNamespace(context=self, tracer=outer and outer.tracer, outer=outer))
        return self

    def __exit__(self, *exc_info: object) -> None:
        running_step.set(running_step.get().outer)

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields to pickle, with the default executor in place of the user's.

        An executor cannot move to another process, so a parallel action that runs inside a worker
        process uses threads.
        """
        return vars(self) | {"parallel_executor_factory": default_executor}
