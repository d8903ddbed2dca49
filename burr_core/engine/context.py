"""What an action can learn about the step that runs it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from burr_core.lifecycle import LifecycleAdapter
from burr_core.types import Lineage

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Holds anything with a `context` attribute, so that a step builds its context only on demand.
context_holder: ContextVar[Any] = ContextVar("burr_application_context", default=None)


def default_executor() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor()


@dataclass
class ApplicationIdentifiers:
    app_id: str
    partition_key: str | None
    sequence_id: int | None


@dataclass
class ApplicationContext(ApplicationIdentifiers):
    """What an action gets as `__context`, and what its sub-applications inherit."""

    tracker: Any = None
    parallel_executor_factory: Callable[[], Executor] = default_executor
    state_initializer: Any = None
    state_persister: Any = None
    action_name: str | None = None
    first_attempt: int | None = None
    """The sequence id of the first try at this step. It stays the same through retries."""
    lineage: Lineage | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    inherited_hooks: tuple[LifecycleAdapter, ...] = ()
    contract: str = "writes"

    @staticmethod
    def get() -> ApplicationContext | None:
        """The context of the innermost running step."""
        holder = context_holder.get()
        return None if holder is None else holder.context

    def __enter__(self) -> ApplicationContext:
        context_holder.set(SimpleNamespace(context=self, outer=context_holder.get()))
        return self

    def __exit__(self, *exc_info: object) -> None:
        context_holder.set(context_holder.get().outer)

    def __getstate__(self) -> dict[str, Any]:
        """An executor stays in its process. In a worker, a nested map uses threads."""
        return vars(self) | {"parallel_executor_factory": default_executor}
