"""Serde for one top-level key of the state, with errors that name it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import data_of
from burr_core.serde.dispatch import KEY, as_json_data, deserialize, is_plain_text, serialize
from burr_core.serde.kinds import has_fields, kind_of

FIELD_SERIALIZATION: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}
"""The serializer and the deserializer of each key that has its own."""

VERBATIM = "json.text"
"""The tag of a key's JSON kept as text, in a database that would change it otherwise."""


def register_field_serde(
    field_name: str, serializer: Callable[..., dict[str, Any]], deserializer: Callable[..., Any]
) -> None:
    """Store this key of every state with these two functions, whatever its type."""
    for function in (serializer, deserializer):
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"The serde of field {field_name!r} must accept **kwargs: {function}")
    FIELD_SERIALIZATION[field_name] = serializer, deserializer


def has_field_serde(field_name: str) -> bool:
    """Whether `register_field_serde` was called for this key."""
    return field_name in FIELD_SERIALIZATION


def serialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """One value of a state as JSON data. Raises a SerdeError that names the key."""
    try:
        if not is_plain_text(field_name):
            raise SerdeError("the state's own keys must be strings")
        if field_name not in FIELD_SERIALIZATION:
            return serialize(value, **kwargs)
        encoded = FIELD_SERIALIZATION[field_name][0](value, **kwargs)
        if not isinstance(encoded, dict):
            raise SerdeError(f"its serializer returned a {type(encoded).__name__}, not a dict")
        return as_json_data(encoded)
    except Exception as error:
        if isinstance(error, RecursionError):
            raise SerdeError(
                f"Cannot save field {field_name!r}: it has a cycle or nests too deep. Break the "
                "cycle, or store the key with burr_core.state.register_field_serde()."
            ) from None
        if field_name in FIELD_SERIALIZATION or not is_plain_text(field_name):
            raise SerdeError(f"Cannot save field {field_name!r}: {error}.") from error
        path, culprit = _culprit(str(field_name), value, kwargs)
        name = type(culprit).__qualname__
        raise SerdeError(
            f"Cannot save field {field_name!r} ({name}) at {path}: {error}. Keep it out of "
            f"the state, as with .bind(); or register a serde for {name} with "
            "burr_core.serde.serialize.register(type) and serde.deserializer.register(tag); or "
            "store the key with burr_core.state.register_field_serde()."
        ) from error


def _culprit(path: str, value: Any, options: dict[str, Any]) -> tuple[str, Any]:
    """The innermost value that cannot be stored, and where it is."""
    for step, item in () if serialize.is_registered(type(value)) else parts_of_value(value):
        try:
            serialize(item, **options)
        except Exception:
            return _culprit(path + step, item, options)
    return path, value


def parts_of_value(value: Any) -> list[tuple[str, Any]]:
    """Return the values directly inside a container or a record, each with its place."""
    kind = kind_of(type(value))  # type: ignore[arg-type]
    if kind == "mapping":
        keys = [(f" (the key {key!r:.40})", key) for key in value]
        return keys + [(f"[{key!r:.40}]", item) for key, item in value.items()]
    if kind in ("list", "tuple", "deque", "set"):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if kind == "named tuple":
        fields = dict(zip(value._fields, value, strict=True))
    elif kind == "model":
        fields = dict(value) | (value.__pydantic_private__ or {})
    else:
        fields = data_of(value) if has_fields(type(value)) else {}
    return [(f".{name}", item) for name, item in fields.items()]


def deserialize_field(field_name: str, value: Any, /, **kwargs: Any) -> Any:
    """One value of a state from JSON data. Raises a SerdeError that names the key."""
    decode = (
        FIELD_SERIALIZATION[field_name][1] if field_name in FIELD_SERIALIZATION else deserialize
    )
    try:
        if type(value) is dict and value.get(KEY) == VERBATIM:
            import json

            value = json.loads(value["value"])
        return decode(value, **kwargs)
    except Exception as error:
        raise SerdeError(f"Cannot rebuild field {field_name!r}: {error}") from error
