"""Finds the serializers that a user has registered with Apache Burr."""

from __future__ import annotations

import sys
from typing import Any

from burr_otel.payload.stored import Registry, Serializer


def _for_type(kind: type) -> Serializer | None:
    dispatch = sys.modules["burr.core.serde"].serialize.dispatch
    found: Serializer = dispatch(kind)
    return None if found is dispatch(object) else found  # the default is `str`


def _for_field(key: str) -> Serializer | None:
    by_field: Any = getattr(sys.modules["burr.core.state"], "FIELD_SERIALIZATION", {})
    return by_field[key][0] if key in by_field else None


REGISTRY = Registry(_for_type, _for_field)
