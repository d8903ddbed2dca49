"""Turns values into JSON data for checkpoints, and back.

A value comes back equal and of its own type, or else storing it raises a `SerdeError`. All that is
known about one type is in its codec; see `burr_core.serde.codec`.
"""

from burr_core.serde.codec import KEY
from burr_core.serde.dispatch import StringDispatch, deserialize, deserializer, serialize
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
