"""Between a state and a pydantic model. Pydantic is imported only once one is used."""

from __future__ import annotations

import copy
import functools
import itertools
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from burr_core.serde.evolving import aliases_of
from burr_core.serde.kinds import has_fields
from burr_core.state.copying import own_copy

if TYPE_CHECKING:
    from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound="BaseModel")

_LONGEST_ITERABLE = 1_000_000
_NO_FAULTS = ("missing", "frozen")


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
    return validated(model, own_copy(present, records=True))


def validated(model: type[ModelT], values: dict[str, Any]) -> ModelT:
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


def check_writes(
    model: Any, before: Mapping[str, Any], after: Mapping[str, Any], keys: tuple[str, ...]
) -> None:
    """Raise the error with which the model's validators reject these keys' new values, if any.

    A state may be partial, and may have been invalid before. Neither is this write's fault.
    """
    if not _has_validators_for(model, keys):
        return
    if (quick := _error_of(_assign, model, after, keys)) is None:
        return
    whole = _error_of(from_state, model, after)
    if not hasattr(whole, "errors"):  # `State.data` would work, or fail for another reason
        return
    error = whole if _faults(whole) else quick
    earlier = _error_of(from_state, model, before), _error_of(_assign, model, before, keys)
    if _faults(error).difference(*map(_faults, earlier)):
        raise error


@functools.lru_cache(maxsize=1024)
def _has_validators_for(model: Any, keys: tuple[str, ...]) -> bool:
    if (found := getattr(model, "__pydantic_decorators__", None)) is None:
        return False
    of_fields = [*found.field_validators.values(), *found.validators.values()]
    is_named = any({"*", *keys}.intersection(one.info.fields) for one in of_fields)
    return bool(is_named or found.model_validators or found.root_validators)


def _assign(model: Any, values: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    """Runs the validators of these fields and of the whole, and none of the other fields'."""
    present = {name: values[name] for name in model.model_fields if name in values}
    present = {name: copy.copy(v) if type(v) in (list, dict) else v for name, v in present.items()}
    written = own_copy({key: present[key] for key in keys if key in present}, records=True)
    instance = model.model_construct(**present | written)
    for key, value in written.items():
        model.__pydantic_validator__.validate_assignment(instance, key, value)


def _error_of(check: Callable[..., Any], *arguments: Any) -> Any:
    try:
        check(*arguments)
    except Exception as error:
        return error
    return None


def _faults(error: Any) -> set[Any]:
    found = error.errors() if hasattr(error, "errors") else ()
    return {(one["loc"], one["msg"]) for one in found if not one["type"].startswith(_NO_FAULTS)}
