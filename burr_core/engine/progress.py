"""The mutable records that the engine's loop (`machine.py`) shares with a step (`step.py`).

`AppProgress` lives as long as the application. `CallProgress` lives for one call of a method such
as `Application.run`.
"""

from __future__ import annotations

from typing import Any

from burr_core.action.driver import Driver
from burr_core.engine.context import ApplicationContext
from burr_core.graph import Choice, Graph
from burr_core.lifecycle.events import AppInfo, ExecuteMethod, Storage
from burr_core.lifecycle.internal import Hooks, LifecycleAdapterSet
from burr_core.state import State
from burr_core.state.frozen import Freezer
from burr_core.types import Attempt


class AppProgress:
    """An application's current state and pending retry, which each step reads and updates."""

    def __init__(
        self,
        info: AppInfo,
        graph: Graph,
        state: State[Any],
        adapters: LifecycleAdapterSet,
        context: ApplicationContext,
    ) -> None:
        self.info = info
        self.graph = graph
        self.state = state
        self.adapters = adapters
        self.context = context
        self.resume_action: str | None = None
        """The action that replaces the entrypoint, if the app was loaded from a failed step."""
        self.first_attempts: dict[str, int] = {}
        """Maps the last step's action to the sequence id of its first attempt.

        The dict is empty if the last step completed.
        """
        self.next_attempt: Attempt | None = None
        """The retry or the fallback that runs next, if the last step did not complete."""
        self.freezer = Freezer(adapters.may_edit_state)
        """Keeps frozen copies of the state's values. Only an app that saves uses it."""


class CallProgress:
    """The progress of one call of an `Application` method such as `run`, `step` or `iterate`."""

    hooks: Hooks
    """The hooks that this call runs. A sync call leaves out the async ones."""
    driver: Driver | None = None
    """The driver that pauses and resumes this call. `run` and `step` never pause, and have none."""
    steps = 0
    """The number of steps that have begun, including failed ones."""
    stop_reason = "no_next_action"
    next_choice: Choice | None = None
    """The next action, if the call had already chosen one when it stopped."""
    has_open_container = False
    """True while the caller holds a streaming result container that has not ended."""
    recovering_from: BaseException | None = None
    """The error of the last step, until its retry or its fallback begins."""

    def __init__(self, method: ExecuteMethod, max_steps: int | None = None) -> None:
        if max_steps is not None and (type(max_steps) is not int or max_steps < 0):
            raise ValueError(f"max_steps must be a whole number from 0 up, not {max_steps!r}.")
        self.method = method
        self.max_steps = max_steps
        self.is_async = method.value[0] == "a"
        self.mode = method.value.removeprefix("a")
        """The name of the method's sync form: "run" for both `run` and `arun`."""
        self.storage: Storage = {}
        """The dict that hooks receive as `call_storage`."""
        self.used_inputs: set[str] = set()
        """The names of the inputs that some action has accepted."""
