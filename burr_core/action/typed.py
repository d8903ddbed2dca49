"""Actions that take and return pydantic models. Pydantic is imported only once one is made."""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from burr_core.state import State
from burr_core.state.copying import own_copy
from burr_core.typing import ActionSchema

if TYPE_CHECKING:
    from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound="BaseModel")


def from_state(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    """The model gets copies, so that editing it leaves the state alone."""
    present = {name: values[name] for name in model.model_fields if name in values}
    return model.model_validate(own_copy(present, records=True), by_name=True, by_alias=False)


def to_values(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in type(model).model_fields}


@functools.lru_cache(maxsize=1024)
def part_of(
    model: type[BaseModel], needed: tuple[str, ...], spare: tuple[str, ...]
) -> type[BaseModel]:
    """A model with only these fields. The spare ones may be missing."""
    from pydantic import create_model

    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if name in spare and name not in needed and field.is_required():
            fields[name] = (typing.Optional[field.annotation], None)  # noqa: UP045
        elif name in needed or name in spare:
            fields[name] = (field.annotation, field)
    return create_model(model.__name__, __config__=model.model_config, **fields)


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
        checked = self.state_output_type().model_validate(
            {name: value for name, value in to_values(model).items() if name in self.writes},
            by_name=True,
            by_alias=False,
        )
        return state.update(**to_values(checked))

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
