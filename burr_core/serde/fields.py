"""Serde for one top-level key of the state, with errors that name it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import as_json_data, deserialize, is_plain_text, serialize

_by_field: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def register_field_serde(
    field_name: str, serializer: Callable[..., dict[str, Any]], deserializer: Callable[..., Any]
) -> None:
    """Store this key of every state with these two functions, whatever its type."""
    for function in (serializer, deserializer):
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"The serde of field {field_name!r} must accept **kwargs: {function}")
    _by_field[field_name] = serializer, deserializer


def has_field_serde(field_name: str) -> bool:
    """Whether `register_field_serde` was called for this key."""
    return field_name in _by_field


def serialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """One value of a state as JSON data. Raises a SerdeError that names the key."""
    try:
        if not is_plain_text(field_name):
            raise SerdeError("the state's own keys must be strings")
        if field_name not in _by_field:
            return serialize(value, **kwargs)
        encoded = _by_field[field_name][0](value, **kwargs)
        if not isinstance(encoded, dict):
            raise SerdeError(f"its serializer returned a {type(encoded).__name__}, not a dict")
        return as_json_data(encoded)
    except Exception as error:
        cause = "it has a cycle or nests too deep" if isinstance(error, RecursionError) else error
        raise SerdeError(
            f"Cannot save field {field_name!r} ({type(value).__qualname__}): {cause}. Register "
            "a serde with burr_core.serde.serialize.register(type) and "
            "serde.deserializer.register(tag), or with burr_core.state.register_field_serde()."
        ) from (None if isinstance(error, RecursionError) else error)


def deserialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """One value of a state from JSON data. Raises a SerdeError that names the key."""
    decode = _by_field[field_name][1] if field_name in _by_field else deserialize
    try:
        return decode(value, **kwargs)
    except Exception as error:
        raise SerdeError(f"Cannot rebuild field {field_name!r}: {error}") from error
