"""Typed state: actions that take and return pydantic models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from burr_core.action import Action, action, streaming_action
from burr_core.action.models import ModelT, former_keys, from_state, part_of, to_values, with_lists
from burr_core.graph import Graph
from burr_core.state import State, TypingSystem
from burr_core.typing import ActionSchema

__all__ = [
    "PydanticActionSchema",
    "PydanticTypingSystem",
    "merge_to_state",
    "model_from_state",
    "model_to_dict",
    "pydantic_action",
    "pydantic_streaming_action",
]

pydantic_action = action.pydantic
pydantic_streaming_action = streaming_action.pydantic


class PydanticActionSchema(ActionSchema[Any, Any, Any]):
    """The models that a class action takes and gives, and the type of its result."""

    def __init__(self, input_type: type, output_type: type, intermediate_result_type: type) -> None:
        self._types = input_type, output_type, intermediate_result_type

    def state_input_type(self) -> type[Any]:
        return self._types[0]

    def state_output_type(self) -> type[Any]:
        return self._types[1]

    def intermediate_result_type(self) -> type[Any]:
        return self._types[2]


class PydanticTypingSystem(TypingSystem[ModelT]):
    """Makes `State.data` an instance of this model. Pass it to `with_typing`."""

    def __init__(self, model_type: type[ModelT]) -> None:
        self.model_type = model_type

    def state_type(self) -> type[ModelT]:
        return self.model_type

    def state_pre_action_run_type(self, action: Action, graph: Graph) -> type[Any]:
        return part_of(self.model_type, tuple(action.reads), ())

    def state_post_action_run_type(self, action: Action, graph: Graph) -> type[Any]:
        return part_of(self.model_type, tuple(action.writes), ())

    def construct_data(self, state: State[Any]) -> ModelT:
        return from_state(self.model_type, state.get_all())

    def construct_state(self, data: ModelT) -> State[ModelT]:
        return State(to_values(with_lists(data)), self)

    def former_keys(self) -> Mapping[str, str]:
        return former_keys(self.model_type)


def model_from_state(model: type[ModelT], state: State[Any]) -> ModelT:
    """The model, validated from the keys of the state that are its fields."""
    return from_state(model, state.get_all())


def model_to_dict(model: BaseModel, include: Iterable[str] | None = None) -> dict[str, Any]:
    """Its fields, or only these, with their values as they are."""
    values = to_values(model)
    return values if include is None else {name: values[name] for name in include if name in values}


def merge_to_state(model: BaseModel, write_keys: Iterable[str], state: State[Any]) -> State[Any]:
    """The state, with these keys set from the model."""
    return state.update(**model_to_dict(model, write_keys))
