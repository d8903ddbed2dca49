"""How far an application, and one call on it, have come."""

from __future__ import annotations

from typing import Any

from burr_core.action.driver import Driver
from burr_core.engine.context import ApplicationContext
from burr_core.graph import Choice, Graph
from burr_core.lifecycle.events import AppInfo, ExecuteMethod, Storage
from burr_core.lifecycle.internal import Hooks, LifecycleAdapterSet
from burr_core.state import State
from burr_core.types import Attempt


class Position:
    """Where an application stands. A step reads it and moves it."""

    def __init__(
        self,
        info: AppInfo,
        graph: Graph,
        state: State[Any],
        adapters: LifecycleAdapterSet,
        context: ApplicationContext,
    ) -> None:
        self.info, self.state, self.adapters, self.context = info, state, adapters, context
        self.graph = graph
        self.retry: str | None = None
        """The action to start at, in place of the entrypoint, after a stored failure."""
        self.unfinished: dict[str, int] = {}
        """The action of the last step, if that did not complete, with its `first_attempt`."""
        self.next_attempt: Attempt | None = None
        """The retry or the fallback that is due."""


class Call:
    """One outermost call of `run`, `step`, `iterate` and the like."""

    hooks: Hooks
    driver: Driver | None = None
    steps = 0
    stop_reason = "no_next_action"
    upcoming: Choice | None = None
    has_reader = False
    """Whether the caller holds a container that has not ended."""
    failure: BaseException | None = None
    """The error that a retry or a fallback is about to deal with."""

    def __init__(self, method: ExecuteMethod, max_steps: int | None = None) -> None:
        if max_steps is not None and (type(max_steps) is not int or max_steps < 0):
            raise ValueError(f"max_steps is a whole number from 0 up, not {max_steps!r}.")
        self.method, self.max_steps = method, max_steps
        self.is_async = method.value[0] == "a"
        self.kind = method.value.removeprefix("a")
        self.storage: Storage = {}
        self.inputs_taken: set[str] = set()
