"""Typed state: actions that take and return pydantic models."""

from __future__ import annotations

import contextlib
import functools
import inspect
import typing
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, create_model

from burr_core.action import FunctionBasedAction, FunctionBasedStreamingAction
from burr_core.action.functions import ActionFunction, as_action_function
from burr_core.state import State, TypingSystem
from burr_core.state.copying import own_copy
from burr_core.typing import ActionSchema

ModelT = TypeVar("ModelT", bound=BaseModel)
Decorator = Callable[[Callable[..., Any]], ActionFunction]


def _from_state(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    """The model gets copies, so that editing it leaves the state alone."""
    present = {name: values[name] for name in model.model_fields if name in values}
    return model.model_validate(own_copy(present, records=True), by_name=True, by_alias=False)


def _to_values(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in type(model).model_fields}


@functools.lru_cache(maxsize=1024)
def _part_of(
    model: type[BaseModel], needed: tuple[str, ...], spare: tuple[str, ...]
) -> type[BaseModel]:
    """A model with only these fields. The spare ones may be missing."""
    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if name in spare and name not in needed and field.is_required():
            fields[name] = (typing.Optional[field.annotation], None)  # noqa: UP045
        elif name in needed or name in spare:
            fields[name] = (field.annotation, field)
    return create_model(model.__name__, __config__=model.model_config, **fields)


class PydanticActionSchema(ActionSchema[Any, Any, Any]):
    def __init__(self, input_type: type, output_type: type, intermediate_result_type: type) -> None:
        self._types = input_type, output_type, intermediate_result_type

    def state_input_type(self) -> type[Any]:
        return self._types[0]

    def state_output_type(self) -> type[Any]:
        return self._types[1]

    def intermediate_result_type(self) -> type[Any]:
        return self._types[2]


@dataclass
class _Typed(ActionSchema[Any, Any, Any]):
    """Stands between the engine and a typed function. It holds only what can be pickled."""

    fn: Callable[..., Any]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    takes: Any
    gives: Any
    result_type: type

    def __post_init__(self) -> None:
        for model, keys in ((self.takes, self.reads), (self.gives, self.writes)):
            if not (isinstance(model, type) and issubclass(model, BaseModel)):
                raise ValueError(
                    f"Action {self.fn.__name__!r} needs pydantic models for the state that it "
                    f"takes and returns, and has {model!r}. Annotate both, or pass both types."
                )
            if unknown := [key for key in keys if key not in model.model_fields]:
                raise ValueError(
                    f"Action {self.fn.__name__!r} declares {unknown}, which {model.__name__} lacks."
                )

    def state_input_type(self) -> type[BaseModel]:
        return _part_of(self.takes, self.reads, self.writes)

    def state_output_type(self) -> type[BaseModel]:
        return _part_of(self.gives, self.writes, ())

    def intermediate_result_type(self) -> type[Any]:
        return self.result_type

    def _call(self, state: State[Any], inputs: dict[str, Any]) -> Any:
        return self.fn(_from_state(self.state_input_type(), state._values), **inputs)

    def _written(self, state: State[Any], model: Any) -> State[Any]:
        if not isinstance(model, BaseModel):
            raise ValueError(
                f"Action {self.fn.__name__!r} must return its model, not {type(model).__name__}."
            )
        checked = self.state_output_type().model_validate(
            {name: value for name, value in _to_values(model).items() if name in self.writes},
            by_name=True,
            by_alias=False,
        )
        return state.update(**_to_values(checked))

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

    def as_action(
        self, kind: Any, entry: Callable[..., Any], tags: list[str] | None
    ) -> ActionFunction:
        made = kind(entry, self.reads, self.writes, originating_fn=self.fn, schema=self, tags=tags)
        return as_action_function(self.fn, made)


def pydantic_action(
    reads: list[str],
    writes: list[str],
    state_input_type: type[BaseModel] | None = None,
    state_output_type: type[BaseModel] | None = None,
    tags: list[str] | None = None,
) -> Decorator:
    """The types default to the annotations of the `state` parameter and of the return."""

    def decorate(fn: Callable[..., Any]) -> ActionFunction:
        takes, gives = state_input_type, state_output_type
        if takes is None and gives is None:
            hints = typing.get_type_hints(fn)
            takes, gives = hints.get("state"), hints.get("return")
        typed = _Typed(fn, tuple(reads), tuple(writes), takes, gives, dict)
        entry = typed.run_async if inspect.iscoroutinefunction(fn) else typed.run
        return typed.as_action(FunctionBasedAction, entry, tags)

    return decorate


def pydantic_streaming_action(
    reads: list[str],
    writes: list[str],
    state_input_type: type[BaseModel],
    state_output_type: type[BaseModel],
    stream_type: type,
    tags: list[str] | None = None,
) -> Decorator:
    def decorate(fn: Callable[..., Any]) -> ActionFunction:
        typed = _Typed(
            fn, tuple(reads), tuple(writes), state_input_type, state_output_type, stream_type
        )
        entry = typed.stream_async if inspect.isasyncgenfunction(fn) else typed.stream
        return typed.as_action(FunctionBasedStreamingAction, entry, tags)

    return decorate


class PydanticTypingSystem(TypingSystem[ModelT]):
    def __init__(self, model_type: type[ModelT]) -> None:
        self.model_type = model_type

    def state_type(self) -> type[ModelT]:
        return self.model_type

    def state_pre_action_run_type(self, action: Any, graph: Any) -> type[Any]:
        return _part_of(self.model_type, tuple(action.reads), ())

    def state_post_action_run_type(self, action: Any, graph: Any) -> type[Any]:
        return _part_of(self.model_type, tuple(action.writes), ())

    def construct_data(self, state: State[Any]) -> ModelT:
        return _from_state(self.model_type, state.get_all())

    def construct_state(self, data: ModelT) -> State[ModelT]:
        return State(_to_values(data), self)
