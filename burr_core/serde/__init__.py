"""Values to JSON data and back, equal and of their type, or an error."""

from burr_core.serde.dispatch import KEY, StringDispatch, deserialize, deserializer, serialize
from burr_core.serde.fields import (
    deserialize_field,
    has_field_serde,
    register_field_serde,
    serialize_field,
)

__all__ = [
    "KEY",
    "StringDispatch",
    "deserialize",
    "deserialize_field",
    "deserializer",
    "has_field_serde",
    "register_field_serde",
    "serialize",
    "serialize_field",
]
