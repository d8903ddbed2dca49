"""The adapter behind `@action.pydantic` and `@streaming_action.pydantic`.

The engine passes a `State` to an action, but these functions take and return pydantic models.
Importing this module does not import pydantic.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from burr_core.action.pydantic_models import (
    check_writes,
    field_values,
    from_state,
    partial_model,
    validate_model,
)
from burr_core.state import State
from burr_core.typing import ActionSchema

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass
class TypedFunction(ActionSchema[Any, Any, Any]):
    """An adapter that lets the engine call a function that takes and returns pydantic models.

    The action calls `run`, `run_async`, `stream` or `stream_async`, whichever fits the function.
    Each converts the state to a model, calls the function, and writes the model that comes back
    into the state. The adapter is also the action's schema.

    The models that it derives from the user's are not kept here, because they cannot be pickled.

    Attributes:
        fn: The user's function.
        reads: The fields that the function reads.
        writes: The fields that the function writes.
        input_model: The model that the function takes.
        output_model: The model that the function returns.
        result_type: The type that the action's result must have.
    """

    fn: Callable[..., Any]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    input_model: Any
    output_model: Any
    result_type: type

    def __post_init__(self) -> None:
        for model, keys in ((self.input_model, self.reads), (self.output_model, self.writes)):
            if not (isinstance(model, type) and hasattr(model, "model_fields")):
                raise ValueError(
                    f"Action {self.fn.__name__!r} needs pydantic models for the state that it "
                    f"takes and returns, but has {model!r}. Annotate its `state` parameter and its "
                    "return value, or pass both state_input_type and state_output_type."
                )
            unknown_keys = [key for key in keys if key not in model.model_fields]
            if unknown_keys:
                raise ValueError(
                    f"Action {self.fn.__name__!r} declares {unknown_keys}, which are not fields of "
                    f"{model.__name__}. Add them to the model, or correct `reads` and `writes`."
                )

    def state_input_type(self) -> type[BaseModel]:
        """Return a model with the fields in `reads`, and with those in `writes` as optional."""
        return partial_model(self.input_model, self.reads, self.writes)

    def state_output_type(self) -> type[BaseModel]:
        """Return a model with only the fields in `writes`."""
        return partial_model(self.output_model, self.writes, ())

    def intermediate_result_type(self) -> type[Any]:
        return self.result_type

    def _call_with_model(self, state: State[Any], inputs: dict[str, Any]) -> Any:
        return self.fn(from_state(self.state_input_type(), state._values), **inputs)

    def _write_model(self, state: State[Any], model: Any) -> State[Any]:
        """Validate the fields in `writes` of the returned `model`, and return the new state."""
        if not hasattr(type(model), "model_fields"):
            raise ValueError(
                f"Action {self.fn.__name__!r} must return its model, not {type(model).__name__}."
            )
        values = {name: value for name, value in field_values(model).items() if name in self.writes}
        new_state = state.update(**field_values(validate_model(self.state_output_type(), values)))
        # The derived model has the fields of the user's model but none of its validators. So run
        # the validators of the action's own model, and those of the model of the app's state.
        for full_model in dict.fromkeys([self.output_model, state.typing_system.state_type()]):
            check_writes(full_model, state._values, new_state._values, self.writes)
        return new_state

    def run(self, state: State[Any], /, **inputs: Any) -> State[Any]:
        return self._write_model(state, self._call_with_model(state, inputs))

    async def run_async(self, state: State[Any], /, **inputs: Any) -> State[Any]:
        return self._write_model(state, await self._call_with_model(state, inputs))

    def stream(self, state: State[Any], /, **inputs: Any) -> Iterator[Any]:
        with contextlib.closing(self._call_with_model(state, inputs)) as pairs:
            for item, model in pairs:
                if model is None:
                    yield item, None
                else:
                    yield item, self._write_model(state, model)

    async def stream_async(self, state: State[Any], /, **inputs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(self._call_with_model(state, inputs)) as pairs:
            async for item, model in pairs:
                if model is None:
                    yield item, None
                else:
                    yield item, self._write_model(state, model)
