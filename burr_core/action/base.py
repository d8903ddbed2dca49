"""The base classes of actions, and the two ready-made actions `Result` and `Input`.

An action is a node of the graph. Subclass `Action` or `SingleStepAction` to write one as a class.
`functions.py` makes actions from decorated functions, and `streaming.py` has the base classes of
actions that stream.
"""

from __future__ import annotations

import abc
import copy
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from burr_core.action.wrappers import returns_coroutine
from burr_core.state import State
from burr_core.typing import ActionSchema

Inputs = list[str] | tuple[list[str], list[str]]
"""The names of an action's required inputs, or a pair of lists: (required, optional)."""

_ActionT = TypeVar("_ActionT", bound="Action")


class _UntypedSchema(ActionSchema[Any, Any, Any]):
    """The schema of an action that declares no types. Such an action's result must be a dict."""

    def state_input_type(self) -> type[Any]:
        raise NotImplementedError("This action declares no state type.")

    def state_output_type(self) -> type[Any]:
        return self.state_input_type()

    def intermediate_result_type(self) -> type[Any]:
        return dict


DEFAULT_SCHEMA: ActionSchema[Any, Any, Any] = _UntypedSchema()


class Function(abc.ABC):
    """An object that computes a result from some keys of the state and the caller's inputs.

    Both `Action` and `Condition` derive from this class.
    """

    @property
    @abc.abstractmethod
    def reads(self) -> list[str]:
        """Return the state keys that `run` reads."""

    @abc.abstractmethod
    def run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Compute the result from `state` and the inputs, which arrive as keyword arguments."""

    @property
    def inputs(self) -> Inputs:
        """Return the names of the required inputs, or a pair of lists: (required, optional).

        An input is a value that the caller passes in, as in `app.run(inputs={...})`.
        """
        return []

    @property
    def optional_and_required_inputs(self) -> tuple[set[str], set[str]]:
        """Return the names of the inputs as (required, optional), in spite of the name's order."""
        declared = self.inputs
        if isinstance(declared, tuple):
            required, optional = declared
            return set(required), set(optional)
        return set(declared), set()

    def validate_inputs(self, inputs: Mapping[str, Any] | None) -> None:
        """Check the names in `inputs` against the declared inputs.

        Raises:
            ValueError: A required input is missing, or an undeclared one is given.
        """
        required, optional = self.optional_and_required_inputs
        given = set(inputs or ())
        if required - given or given - required - optional:
            raise ValueError(
                f"{self!r} needs the inputs {sorted(required)} and may take {sorted(optional)}, "
                f"but got {sorted(given)}."
            )

    def is_async(self) -> bool:
        """Return whether running this needs an async call, such as `arun()` or `astep()`."""
        return returns_coroutine(self.run)


class Reducer(abc.ABC):
    """An object that writes a computed result into the state."""

    @property
    @abc.abstractmethod
    def writes(self) -> list[str]:
        """Return the state keys that `update` writes."""

    @abc.abstractmethod
    def update(self, result: Any, state: State[Any]) -> State[Any]:
        """Return a new state that is `state` with `result` written into it."""


class Action(Function, Reducer):
    """A node of the graph. `run` computes a result, and `update` writes it into the state.

    A subclass defines `reads`, `writes`, `run` and `update`.
    """

    _name: str | None = None

    def __init__(self) -> None:
        self._name = None

    def with_name(self: _ActionT, name: str) -> _ActionT:
        """Return a shallow copy of this action that is called `name`.

        The original stays unnamed, so it can be added to a graph several times.

        Raises:
            ValueError: This action already has a name.
        """
        if self._name is not None:
            raise ValueError(
                f"Action {self._name!r} already has a name, so it cannot be named {name!r}. "
                "Use an instance that has no name yet."
            )
        named = copy.copy(self)
        named._name = name
        return named

    @property
    def name(self) -> str:
        """Return the action's name, which is None until a graph or `with_name` gives it one."""
        return self._name  # type: ignore[return-value]

    @property
    def single_step(self) -> bool:
        """Return whether one method call gives both the result and the new state."""
        return False

    @property
    def streaming(self) -> bool:
        """Return whether the action yields items before its result."""
        return False

    @property
    def schema(self) -> ActionSchema[Any, Any, Any]:
        """Return the types of the action's input state, output state and result."""
        return DEFAULT_SCHEMA

    @property
    def tags(self) -> list[str]:
        """Return the action's tags.

        `halt_before`, `halt_after` and `with_policy` select actions by tag with `@tag:<name>`.
        """
        return []

    def get_source(self) -> str:
        """Return the source code of the action's function or class, or a comment if it has none."""
        try:
            return inspect.getsource(getattr(self, "originating_fn", type(self)))
        except (OSError, TypeError):
            return f"# The source of {self.name} is not on disk."

    def input_schema(self) -> Any:
        """Return None. Apache Burr's API has this method, and the runtime does not use it."""
        return None

    def __repr__(self) -> str:
        reads = ", ".join(self.reads) or "{}"
        writes = ", ".join(self.writes) or "{}"
        return f"{self.name}: {reads} -> {writes}"


class SingleStepAction(Action):
    """An action that computes its result and the new state in one call.

    A subclass defines `run_and_update` in place of `run` and `update`, which raise `ValueError`.
    """

    @property
    def single_step(self) -> bool:
        return True

    @abc.abstractmethod
    def run_and_update(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Return the new state, or (result, new state). The inputs arrive as keyword arguments."""

    def run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Raise `ValueError`, because `run_and_update` takes the place of this method."""
        raise ValueError(f"Action {self.name!r} has no run() of its own. Call run_and_update().")

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        """Raise `ValueError`, because `run_and_update` takes the place of this method."""
        raise ValueError(f"Action {self.name!r} has no update() of its own. Call run_and_update().")

    def is_async(self) -> bool:
        return returns_coroutine(self.run_and_update)


class Result(Action):
    """An action that returns some values of the state as its result, and writes nothing.

    Args:
        *fields: The state keys to put in the result.
    """

    def __init__(self, *fields: str) -> None:
        super().__init__()
        self._fields = fields

    @property
    def reads(self) -> list[str]:
        return list(self._fields)

    @property
    def writes(self) -> list[str]:
        return []

    def run(self, state: State[Any]) -> dict[str, Any]:
        return state.subset(*self._fields).get_all()

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        return state


class Input(Action):
    """An action that copies the caller's inputs into the state.

    Args:
        *fields: The names of the required inputs. Each is written to the state key of that name.
    """

    def __init__(self, *fields: str) -> None:
        super().__init__()
        self._fields = fields

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return list(self._fields)

    @property
    def inputs(self) -> list[str]:
        return self.writes

    def run(self, state: State[Any], **run_kwargs: Any) -> dict[str, Any]:
        return {field: run_kwargs[field] for field in self._fields}

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        return state.update(**result)
