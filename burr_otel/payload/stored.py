"""Sees into objects that have no view of their own, through the serializers that store them."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from burr_core import serde
from burr_core.state.diff import OPAQUE, Summary

Serializer = Callable[[Any], Any]


class StoredField(dict[str, Any]):
    """What a key's own serializer gave, in the place of a value that has no view."""


class Registry(NamedTuple):
    """How to find the serializer that a user has registered with one runtime, if any."""

    for_type: Callable[[type], Serializer | None]
    for_field: Callable[[str], Serializer | None]


registries = [
    Registry(
        lambda kind: serde.serialize if serde.serialize.is_registered(kind) else None,
        lambda key: (
            (lambda value: serde.serialize_field(key, value))
            if serde.has_field_serde(key)
            else None
        ),
    )
]
"""Another host adds its own. They are global, as the serializers are."""


def by_type(value: Any) -> Any:
    """The value as a checkpoint would hold it, or OPAQUE."""
    for registry in registries:
        if (serialize := registry.for_type(type(value))) is not None:
            return _form(serialize, value)
    return OPAQUE


def field_serializer(key: str) -> Serializer | None:
    """The function that gives this key's value as a checkpoint would hold it, or OPAQUE."""
    for registry in registries:
        if (serialize := registry.for_field(key)) is not None:
            return lambda value: _form(serialize, value)
    return None


def _form(serialize: Serializer, value: Any) -> Any:
    try:
        data = serialize(value)
    except Exception:  # it may need the persister's options
        return OPAQUE
    if type(data) is dict and data.get(serde.KEY) == "pickle":  # redaction cannot see into one
        crc = zlib.crc32(str(data["value"]).encode())
        return Summary(f"<{type(value).__name__[:64]} pickled, crc32 {crc:08x}>")
    return data if data is None or type(data) in (dict, list, str, int, float, bool) else OPAQUE
