"""Typed state with pydantic, which needs the `pydantic` extra.

`PydanticTypingSystem` presents an application's state as a model. `pydantic_action` and
`pydantic_streaming_action` decorate actions that take and return a model.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from burr_core.action import Action, action, streaming_action
from burr_core.action.pydantic_models import (
    ModelT,
    field_values,
    former_keys,
    from_state,
    partial_model,
    replace_iterators_with_lists,
)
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
    """A declaration of the types that a class-based action works with.

    Args:
        input_type: The model of the state that the action reads.
        output_type: The model of the state that the action writes.
        intermediate_result_type: The type of the action's result.
    """

    def __init__(self, input_type: type, output_type: type, intermediate_result_type: type) -> None:
        self._input_type = input_type
        self._output_type = output_type
        self._result_type = intermediate_result_type

    def state_input_type(self) -> type[Any]:
        return self._input_type

    def state_output_type(self) -> type[Any]:
        return self._output_type

    def intermediate_result_type(self) -> type[Any]:
        return self._result_type


class PydanticTypingSystem(TypingSystem[ModelT]):
    """A typing system that makes `State.data` an instance of a pydantic model.

    Pass it to `ApplicationBuilder.with_typing`.

    Args:
        model_type: The model class. Each of its fields is a key of the state.
    """

    def __init__(self, model_type: type[ModelT]) -> None:
        self.model_type = model_type

    def state_type(self) -> type[ModelT]:
        """Return the model class."""
        return self.model_type

    def state_pre_action_run_type(self, action: Action, graph: Graph) -> type[Any]:
        """Return a model class with only the fields that `action` reads."""
        return partial_model(self.model_type, tuple(action.reads), ())

    def state_post_action_run_type(self, action: Action, graph: Graph) -> type[Any]:
        """Return a model class with only the fields that `action` writes."""
        return partial_model(self.model_type, tuple(action.writes), ())

    def construct_data(self, state: State[Any]) -> ModelT:
        """Validate copies of the state's values, and return them as a model.

        Raises:
            pydantic.ValidationError: A required field is missing, or a value does not fit.
        """
        return from_state(self.model_type, state.get_all())

    def construct_state(self, data: ModelT) -> State[ModelT]:
        """Return a state with a key for each field of the model `data`."""
        return State(field_values(replace_iterators_with_lists(data)), self)

    def former_keys(self) -> Mapping[str, str]:
        """Map each alias that the model accepts to the name of its field."""
        return former_keys(self.model_type)


def model_from_state(model: type[ModelT], state: State[Any]) -> ModelT:
    """Create an instance of `model` from copies of the state's values.

    Keys of the state that are not fields of the model are ignored.

    Raises:
        pydantic.ValidationError: A required field is missing, or a value does not fit its field.
    """
    return from_state(model, state.get_all())


def model_to_dict(model: BaseModel, include: Iterable[str] | None = None) -> dict[str, Any]:
    """Return a model's fields as a dict, without converting nested models as `model_dump` does.

    Args:
        model: The model instance.
        include: The names of the fields to return, or None for all. Unknown names are ignored.
    """
    values = field_values(model)
    if include is None:
        return values
    return {name: values[name] for name in include if name in values}


def merge_to_state(model: BaseModel, write_keys: Iterable[str], state: State[Any]) -> State[Any]:
    """Return a new state that has the values of some of a model's fields.

    Args:
        model: The model instance to take the values from.
        write_keys: The names of the fields to take. Unknown names are ignored.
        state: The state to start from. Its other keys are kept.
    """
    return state.update(**model_to_dict(model, write_keys))
