"""Stores and loads one top-level key of a state, with errors that name the key."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.codec import KEY
from burr_core.serde.dispatch import deserialize, is_plain_text, serialize
from burr_core.serde.registered import as_json_data, codec_for

FIELD_SERIALIZATION: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}
"""The serializer and the deserializer of each key that has its own."""

VERBATIM = "json.text"
"""The tag of a key whose JSON is kept as text, because its database would change it otherwise."""


def register_field_serde(
    field_name: str, serializer: Callable[..., dict[str, Any]], deserializer: Callable[..., Any]
) -> None:
    """Store one key of every state with these two functions, whatever the type of its value.

    Args:
        field_name: The top-level key.
        serializer: Takes the value and `**kwargs`, and returns a dict of JSON data.
        deserializer: Takes that dict and `**kwargs`, and returns the value.

    Raises:
        ValueError: One of the functions does not accept `**kwargs`.
    """
    for function in (serializer, deserializer):
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"The serde of field {field_name!r} must accept **kwargs: {function}")
    FIELD_SERIALIZATION[field_name] = serializer, deserializer


def has_field_serde(field_name: str) -> bool:
    """Return whether `register_field_serde` was called for this key."""
    return field_name in FIELD_SERIALIZATION


def serialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """Return one value of a state as JSON data. Raise a `SerdeError` that names the key."""
    try:
        if not is_plain_text(field_name):
            raise SerdeError("the state's own keys must be strings")
        if field_name not in FIELD_SERIALIZATION:
            return serialize(value, **kwargs)
        data = FIELD_SERIALIZATION[field_name][0](value, **kwargs)
        if not isinstance(data, dict):
            raise SerdeError(f"its serializer returned a {type(data).__name__}, not a dict")
        return as_json_data(data)
    except RecursionError:
        raise SerdeError(
            f"Cannot save field {field_name!r}: it has a cycle or nests too deep. Break the "
            "cycle, or store the key with burr_core.state.register_field_serde()."
        ) from None
    except Exception as error:
        if field_name in FIELD_SERIALIZATION or not is_plain_text(field_name):
            raise SerdeError(f"Cannot save field {field_name!r}: {error}.") from error
        path, unstorable = _innermost_unstorable(str(field_name), value, kwargs)
        name = type(unstorable).__qualname__
        raise SerdeError(
            f"Cannot save field {field_name!r} ({name}) at {path}: {error}. Keep it out of "
            f"the state, as with .bind(); or register a serde for {name} with "
            "burr_core.serde.serialize.register(type) and serde.deserializer.register(tag); or "
            "store the key with burr_core.state.register_field_serde()."
        ) from error


def _innermost_unstorable(path: str, value: Any, options: dict[str, Any]) -> tuple[str, Any]:
    """Return the innermost part of `value` that cannot be stored, after its path."""
    if serialize.is_registered(type(value)):
        return path, value
    for step, item in parts_of_value(value):
        try:
            serialize(item, **options)
        except Exception:
            return _innermost_unstorable(path + step, item, options)
    return path, value


def parts_of_value(value: Any) -> list[tuple[str, Any]]:
    """Return the values directly inside a container or a record, each after its place."""
    cls: type = type(value)
    return codec_for(cls).parts(value)


def without_verbatim_tag(data: Any) -> Any:
    """Return a key's JSON data, parsing it first if it was kept as text."""
    if type(data) is dict and data.get(KEY) == VERBATIM:
        import json

        return json.loads(data["value"])
    return data


def deserialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """Return one value of a state from its JSON data. Raise a `SerdeError` that names the key."""
    try:
        data = without_verbatim_tag(value)
        if field_name in FIELD_SERIALIZATION:
            return FIELD_SERIALIZATION[field_name][1](copy.deepcopy(data), **kwargs)
        return deserialize(data, **kwargs)
    except Exception as error:
        raise SerdeError(f"Cannot rebuild field {field_name!r}: {error}") from error
