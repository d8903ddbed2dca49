"""Actions that take and return pydantic models. Pydantic is imported only once one is made."""

from __future__ import annotations

import contextlib
import functools
import itertools
import typing
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from burr_core.serde.evolving import aliases_of
from burr_core.serde.kinds import has_fields
from burr_core.state import State
from burr_core.state.copying import own_copy
from burr_core.typing import ActionSchema

if TYPE_CHECKING:
    from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound="BaseModel")

_LONGEST_ITERABLE = 1_000_000


@functools.lru_cache(maxsize=1024)
def former_keys(model: type[BaseModel]) -> dict[str, str]:
    """Each alias that the model accepts, with the field's name."""
    fields = model.model_fields
    aliases = {old: name for name, field in fields.items() for old in aliases_of(field)}
    return {old: name for old, name in aliases.items() if old not in fields}


def from_state(model: type[ModelT], values: Mapping[str, Any]) -> ModelT:
    """The model gets copies, so that editing it leaves the state alone."""
    present = {name: values[old] for old, name in former_keys(model).items() if old in values}
    present |= {name: values[name] for name in model.model_fields if name in values}
    return _validated(model, own_copy(present, records=True))


def _validated(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    return with_lists(model.model_validate(values, by_name=True, by_alias=False))


def with_lists(model: ModelT) -> ModelT:
    """Pydantic makes each `Iterable`, as in OpenAI's message types, an iterator that reads once."""
    if _has_iterables(type(model)):
        _read_iterators(model)
    return model


@functools.lru_cache(maxsize=1024)
def _has_iterables(model: type[BaseModel]) -> bool:
    pending, seen = [model.__pydantic_core_schema__], set()
    for part in pending:
        if isinstance(part, dict) and part.get("type") == "generator":
            return True
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            pending += part.values() if isinstance(part, dict) else part
    return False


def _read_iterators(value: Any) -> Any:
    if type(value).__name__ == "ValidatorIterator":
        value = list(itertools.islice(value, _LONGEST_ITERABLE + 1))
        if len(value) > _LONGEST_ITERABLE:
            raise ValueError(f"An Iterable in a typed state has over {_LONGEST_ITERABLE:,} items.")
    if type(value) is tuple:
        return tuple(map(_read_iterators, value))
    holder: Any = getattr(value, "__dict__", None) if has_fields(type(value)) else value
    if type(holder) is list or type(holder) is dict:
        for key, item in list(holder.items() if type(holder) is dict else enumerate(holder)):
            if type(item) is not str:
                holder[key] = _read_iterators(item)
    return value


def to_values(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in type(model).model_fields}


def _rejection(model: Any, values: Mapping[str, Any]) -> Any:
    """The error with which the model's own validators refuse a state, which may be partial."""
    from pydantic import ValidationError

    validators = getattr(model, "__pydantic_decorators__", None)
    kinds = "field_validators", "model_validators", "validators", "root_validators"
    if not any(getattr(validators, kind, None) for kind in kinds):
        return None
    try:
        from_state(model, values)
    except ValidationError as error:
        return error if _faults(error) else None
    return None


def _faults(error: Any) -> set[Any]:
    found = error.errors() if error is not None else ()
    return {(one["loc"], one["msg"]) for one in found if one["type"] != "missing"}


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
        values = {name: value for name, value in to_values(model).items() if name in self.writes}
        written = state.update(**to_values(_validated(self.state_output_type(), values)))
        # The part that an action writes has the fields of its model, and none of its validators.
        for whole in dict.fromkeys([self.gives, state.typing_system.state_type()]):
            error = _rejection(whole, written._values)
            if error is not None and _faults(error) - _faults(_rejection(whole, state._values)):
                raise error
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
