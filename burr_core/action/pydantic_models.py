"""Converts between a state's values and a pydantic model, and runs the model's validators.

Typed actions (`typed_functions.py`) and typed states (`integrations/pydantic.py`) both use these
functions. Importing this module does not import pydantic.
"""

from __future__ import annotations

import copy
import functools
import itertools
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from burr_core.serde.codec import Shape
from burr_core.serde.lookup import built_in_codec
from burr_core.serde.record_fields import aliases_of
from burr_core.state.copies import own_copy

if TYPE_CHECKING:
    from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound="BaseModel")

_MAX_ITERABLE_ITEMS = 1_000_000
# Pydantic errors whose types start with these words do not mean that a value is invalid. A state
# may lack some of its fields, and a frozen model refuses every assignment.
_IGNORED_ERROR_TYPES = ("missing", "frozen")


@functools.lru_cache(maxsize=1024)
def former_keys(model: type[BaseModel]) -> dict[str, str]:
    """Map each alias that `model` accepts to the name of its field.

    An alias is how a renamed field still finds the value that was stored under its former name. An
    alias that is also the name of a field is left out.
    """
    fields = model.model_fields
    aliases = {alias: name for name, field in fields.items() for alias in aliases_of(field)}
    return {alias: name for alias, name in aliases.items() if alias not in fields}


def from_state(model: type[ModelT], values: Mapping[str, Any]) -> ModelT:
    """Return a validated instance of `model`, made from those state values that are its fields.

    The instance gets copies of the values, so that editing it leaves the state unchanged.
    """
    fields = {name: values[alias] for alias, name in former_keys(model).items() if alias in values}
    fields |= {name: values[name] for name in model.model_fields if name in values}
    return validate_model(model, own_copy(fields, records=True))


def validate_model(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    """Return a validated instance of `model`. The keys of `values` are field names, not aliases."""
    return replace_iterators_with_lists(model.model_validate(values, by_name=True, by_alias=False))


def replace_iterators_with_lists(model: ModelT) -> ModelT:
    """Replace pydantic's lazy iterators inside `model` with lists, in place, and return `model`.

    Pydantic turns each field that is typed `Iterable`, as in OpenAI's message types, into an
    iterator that can be read only once.
    """
    if _has_iterable_fields(type(model)):
        _replace_iterators(model)
    return model


@functools.lru_cache(maxsize=1024)
def _has_iterable_fields(model: type[BaseModel]) -> bool:
    """Search the model's schema, at any depth, for a field that is typed `Iterable`."""
    schema_parts = [model.__pydantic_core_schema__]
    seen_ids = set()
    for part in schema_parts:  # The list grows as the loop finds nested parts.
        if isinstance(part, dict) and part.get("type") == "generator":
            return True
        if isinstance(part, dict | list | tuple) and id(part) not in seen_ids:
            seen_ids.add(id(part))
            schema_parts += part.values() if isinstance(part, dict) else part
    return False


def _replace_iterators(value: Any) -> Any:
    """Return `value` with each of pydantic's iterators in it read into a list.

    Lists, dicts and objects with fields are edited in place.
    """
    if type(value).__name__ == "ValidatorIterator":
        value = list(itertools.islice(value, _MAX_ITERABLE_ITEMS + 1))
        if len(value) > _MAX_ITERABLE_ITEMS:
            raise ValueError(
                f"An Iterable in a typed state has over {_MAX_ITERABLE_ITEMS:,} items. The state "
                "keeps it as a list, so it must be finite and shorter than that."
            )
    if type(value) is tuple:
        return tuple(map(_replace_iterators, value))

    container: Any = value
    if built_in_codec(value.__class__).shape is Shape.RECORD:
        container = getattr(value, "__dict__", None)
    if type(container) is dict:
        entries = list(container.items())
    elif type(container) is list:
        entries = list(enumerate(container))
    else:
        return value
    for key, item in entries:
        if type(item) is not str:
            container[key] = _replace_iterators(item)
    return value


def field_values(model: BaseModel) -> dict[str, Any]:
    """Return the model's fields as a dict. Unlike `model_dump`, this converts no nested value."""
    return {name: getattr(model, name) for name in type(model).model_fields}


@functools.lru_cache(maxsize=1024)
def partial_model(
    model: type[BaseModel], needed: tuple[str, ...], optional: tuple[str, ...]
) -> type[BaseModel]:
    """Return a new model class with only some of the fields of `model`, and none of its validators.

    Args:
        model: The model to take the fields and the configuration from.
        needed: The fields to keep as they are.
        optional: More fields to keep. One that has no default gets the default None.
    """
    from pydantic import create_model

    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if name in optional and name not in needed and field.is_required():
            fields[name] = (typing.Optional[field.annotation], None)  # noqa: UP045
        elif name in needed or name in optional:
            fields[name] = (field.annotation, field)
    return create_model(model.__name__, __config__=model.model_config, **fields)


def check_writes(
    model: Any, before: Mapping[str, Any], after: Mapping[str, Any], keys: tuple[str, ...]
) -> None:
    """Raise pydantic's error if the validators of `model` reject the values that an action wrote.

    Only new problems count. A state may lack some fields, or may have been invalid already, and
    neither is the action's fault.

    Args:
        model: The model of the whole state. A type that is not a pydantic model is not checked.
        before: The state's values before the action.
        after: The state's values after the action.
        keys: The keys that the action wrote.
    """
    if not _has_validators_for(model, keys):
        return
    # Validating only the written keys is quick, and usually finds nothing.
    assignment_error = _catch_error(_validate_assignments, model, after, keys)
    if assignment_error is None:
        return

    # Confirm the problem on the whole state, as `State.data` would validate it.
    whole_state_error = _catch_error(from_state, model, after)
    if not hasattr(whole_state_error, "errors"):
        return  # The whole state is valid, or it fails with something other than a ValidationError.
    error = whole_state_error if _problems_in(whole_state_error) else assignment_error

    old_problems = _problems_in(_catch_error(from_state, model, before))
    old_problems |= _problems_in(_catch_error(_validate_assignments, model, before, keys))
    if _problems_in(error) - old_problems:
        raise error


@functools.lru_cache(maxsize=1024)
def _has_validators_for(model: Any, keys: tuple[str, ...]) -> bool:
    """Return whether `model` has a validator for one of `keys`, or for the model as a whole."""
    decorators = getattr(model, "__pydantic_decorators__", None)
    if decorators is None:
        return False
    if decorators.model_validators or decorators.root_validators:
        return True
    field_validators = [*decorators.field_validators.values(), *decorators.validators.values()]
    return any({"*", *keys}.intersection(validator.info.fields) for validator in field_validators)


def _validate_assignments(model: Any, values: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    """Run the validators of the fields in `keys` and of the whole model, but of no other field."""
    # A validator may edit what it is given, so it gets copies: deep ones of the written values, and
    # shallow ones of the other lists and dicts.
    fields = {name: values[name] for name in model.model_fields if name in values}
    for name, value in fields.items():
        if type(value) in (list, dict):
            fields[name] = copy.copy(value)
    written = own_copy({key: fields[key] for key in keys if key in fields}, records=True)
    instance = model.model_construct(**fields | written)
    for key, value in written.items():
        model.__pydantic_validator__.validate_assignment(instance, key, value)


def _catch_error(check: Callable[..., Any], *arguments: Any) -> Any:
    """Call `check`, and return the exception that it raises, or None."""
    try:
        check(*arguments)
    except Exception as error:
        return error
    return None


def _problems_in(error: Any) -> set[Any]:
    """Return a `ValidationError`'s problems as (location, message). Anything else has none."""
    if not hasattr(error, "errors"):
        return set()
    return {
        (problem["loc"], problem["msg"])
        for problem in error.errors()
        if not problem["type"].startswith(_IGNORED_ERROR_TYPES)
    }
