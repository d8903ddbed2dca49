"""The classes that actions are written from."""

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
_ActionT = TypeVar("_ActionT", bound="Action")


class _Untyped(ActionSchema[Any, Any, Any]):
    def state_input_type(self) -> type[Any]:
        raise NotImplementedError("This action declares no state type.")

    def state_output_type(self) -> type[Any]:
        return self.state_input_type()

    def intermediate_result_type(self) -> type[Any]:
        return dict


DEFAULT_SCHEMA: ActionSchema[Any, Any, Any] = _Untyped()


class Function(abc.ABC):
    """Computes a result from part of the state and the caller's inputs."""

    @property
    @abc.abstractmethod
    def reads(self) -> list[str]:
        """The keys of the state that it needs."""

    @abc.abstractmethod
    def run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Compute the result. The inputs come as keywords."""

    @property
    def inputs(self) -> Inputs:
        """The required inputs, or a pair: (required, optional)."""
        return []

    @property
    def optional_and_required_inputs(self) -> tuple[set[str], set[str]]:
        """(required, optional), in that order."""
        declared = self.inputs
        required, optional = declared if isinstance(declared, tuple) else (declared, [])
        return set(required), set(optional)

    def validate_inputs(self, inputs: Mapping[str, Any] | None) -> None:
        """Raise ValueError if a required input is missing, or an unknown one is given."""
        required, optional = self.optional_and_required_inputs
        given = set(inputs or ())
        if not required <= given <= required | optional:
            raise ValueError(
                f"{self!r} needs the inputs {sorted(required)} and may take {sorted(optional)}, "
                f"but got {sorted(given)}."
            )

    def is_async(self) -> bool:
        """Whether only async calls can run it."""
        return returns_coroutine(self.run)


class Reducer(abc.ABC):
    """Folds a result into the state."""

    @property
    @abc.abstractmethod
    def writes(self) -> list[str]:
        """The keys of the state that it sets."""

    @abc.abstractmethod
    def update(self, result: Any, state: State[Any]) -> State[Any]:
        """The new state, with the result written into it."""


class Action(Function, Reducer):
    """A node of the graph: `run` computes a result and `update` writes it."""

    _name: str | None = None

    def __init__(self) -> None:
        self._name = None

    def with_name(self: _ActionT, name: str) -> _ActionT:
        """A named copy, so that one action can stand in a graph several times."""
        if self._name is not None:
            raise ValueError(
                f"Action {self._name!r} has a name already; it cannot be {name!r} too."
            )
        named = copy.copy(self)
        named._name = name
        return named

    @property
    def name(self) -> str:
        """None until the action is added to a graph."""
        return self._name  # type: ignore[return-value]

    @property
    def single_step(self) -> bool:
        """Whether one call gives both the result and the new state."""
        return False

    @property
    def streaming(self) -> bool:
        """Whether it yields items before its result."""
        return False

    @property
    def schema(self) -> ActionSchema[Any, Any, Any]:
        """The types that it takes and gives."""
        return DEFAULT_SCHEMA

    @property
    def tags(self) -> list[str]:
        """Labels that a halt can name as `@tag:<name>`."""
        return []

    def get_source(self) -> str:
        """The source code of its function or class."""
        try:
            return inspect.getsource(getattr(self, "originating_fn", type(self)))
        except (OSError, TypeError):
            return f"# The source of {self.name} is not on disk."

    def input_schema(self) -> Any:
        return None

    def __repr__(self) -> str:
        reads, writes = (", ".join(keys) or "{}" for keys in (self.reads, self.writes))
        return f"{self.name}: {reads} -> {writes}"


class SingleStepAction(Action):
    """An action that computes its result and the new state in one call."""

    @property
    def single_step(self) -> bool:
        return True

    @abc.abstractmethod
    def run_and_update(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        """Return the new state, or (result, new state)."""

    def run(self, state: State[Any], *args: Any, **run_kwargs: Any) -> Any:
        raise ValueError(f"Action {self.name!r} has no run() of its own; call run_and_update().")

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        raise ValueError(f"Action {self.name!r} has no update() of its own; call run_and_update().")

    def is_async(self) -> bool:
        return returns_coroutine(self.run_and_update)


class Result(Action):
    """Returns some keys of the state as its result, and writes nothing."""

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
    """Writes the caller's inputs to the keys of the same names."""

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
