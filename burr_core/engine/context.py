"""What an action can learn about the step that runs it."""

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
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor()


@dataclass
class ApplicationIdentifiers:
    """Which application this is, and which of its steps."""

    app_id: str
    partition_key: str | None
    sequence_id: int | None


@dataclass
class ApplicationContext(ApplicationIdentifiers):
    """What an action gets as `__context`, and what its sub-applications inherit."""

    tracker: Any = None
    parallel_executor_factory: Callable[[], Executor] = default_executor
    state_initializer: Loader | None = None
    state_persister: Saver | LifecycleAdapter | None = None
    action_name: str | None = None
    first_attempt: int | None = None
    """The sequence id of the first try at this step. It stays the same through retries."""
    lineage: Lineage | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    inherited_hooks: tuple[LifecycleAdapter, ...] = ()
    contract: str = "writes"
    error: ErrorStandIn | None = None
    """In an action that `on_error` led to: the `type_name` and `message` of that error."""
    upgrade_id: str = ""
    """A checksum of the app's `migrate` and `renamed`. A map runs children again if it changes."""

    @staticmethod
    def get() -> ApplicationContext | None:
        """The context of the innermost running step."""
        step = running_step.get()
        return None if step is None else step.context

    def __enter__(self) -> ApplicationContext:
        outer = running_step.get()
        running_step.set(SimpleNamespace(context=self, tracer=outer and outer.tracer, outer=outer))
        return self

    def __exit__(self, *exc_info: object) -> None:
        running_step.set(running_step.get().outer)

    def __getstate__(self) -> dict[str, Any]:
        """An executor stays in its process. In a worker, a nested map uses threads."""
        return vars(self) | {"parallel_executor_factory": default_executor}
