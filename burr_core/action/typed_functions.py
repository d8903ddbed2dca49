"""Actions that take and return pydantic models. Pydantic is imported only once one is made."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from burr_core.action.models import check_writes, from_state, part_of, to_values, validated
from burr_core.state import State
from burr_core.typing import ActionSchema

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass
class Typed(ActionSchema[Any, Any, Any]):
    """Stands between the engine and a typed function. It holds only what can be pickled."""

    fn: Callable[..., Any]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    takes: Any
    gives: Any
    result_type: type

    def __post_init__(self) -> None:
        for model, keys in ((self.takes, self.reads), (self.gives, self.writes)):
            if not (isinstance(model, type) and hasattr(model, "model_fields")):
                raise ValueError(
                    f"Action {self.fn.__name__!r} needs pydantic models for the state that it "
                    f"takes and returns, and has {model!r}. Annotate both, or pass both types."
                )
            if unknown := [key for key in keys if key not in model.model_fields]:
                raise ValueError(
                    f"Action {self.fn.__name__!r} declares {unknown}, which {model.__name__} lacks."
                )

    def state_input_type(self) -> type[BaseModel]:
        return part_of(self.takes, self.reads, self.writes)

    def state_output_type(self) -> type[BaseModel]:
        return part_of(self.gives, self.writes, ())

    def intermediate_result_type(self) -> type[Any]:
        return self.result_type

    def _call(self, state: State[Any], inputs: dict[str, Any]) -> Any:
        return self.fn(from_state(self.state_input_type(), state._values), **inputs)

    def _written(self, state: State[Any], model: Any) -> State[Any]:
        if not hasattr(type(model), "model_fields"):
            raise ValueError(
                f"Action {self.fn.__name__!r} must return its model, not {type(model).__name__}."
            )
        values = {name: value for name, value in to_values(model).items() if name in self.writes}
        written = state.update(**to_values(validated(self.state_output_type(), values)))
        # The part that an action writes has the fields of its model, and none of its validators.
        for whole in dict.fromkeys([self.gives, state.typing_system.state_type()]):
            check_writes(whole, state._values, written._values, self.writes)
        return written

    def run(self, state: State[Any], /, **inputs: Any) -> State[Any]:
        return self._written(state, self._call(state, inputs))

    async def run_async(self, state: State[Any], /, **inputs: Any) -> State[Any]:
        return self._written(state, await self._call(state, inputs))

    def stream(self, state: State[Any], /, **inputs: Any) -> Iterator[Any]:
        with contextlib.closing(self._call(state, inputs)) as pairs:
            for item, model in pairs:
                yield item, None if model is None else self._written(state, model)

    async def stream_async(self, state: State[Any], /, **inputs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(self._call(state, inputs)) as pairs:
            async for item, model in pairs:
                yield item, None if model is None else self._written(state, model)
