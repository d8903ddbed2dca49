"""Finds the serializers that a user has registered with Apache Burr."""

from __future__ import annotations

import sys
from typing import Any

from burr_otel.payload.stored import Registry, Serializer

_KEPT = frozenset({str, int, float, bool, type(None)})


def _for_type(kind: type) -> Serializer | None:
    dispatch = sys.modules["burr.core.serde"].serialize.dispatch
    found: Serializer = dispatch(kind)
    return None if found is dispatch(object) else found  # the default is `str`


def _for_field(key: str) -> Serializer | None:
    by_field: Any = getattr(sys.modules["burr.core.state"], "FIELD_SERIALIZATION", {})
    return by_field[key][0] if key in by_field else None


REGISTRY = Registry(_for_type, _for_field)


def keys_stored_as_text(state: Any) -> list[str]:
    """Return the keys that hold a value which Apache Burr stores as `str(value)`."""
    values = state.get_all().items()
    return [key for key, value in values if not _for_field(key) and _becomes_text(value)]


def _becomes_text(value: Any) -> bool:
    pending, seen = [value], set()
    for item in pending:
        if isinstance(item, list | dict) and id(item) not in seen:
            seen.add(id(item))
            parts = item.values() if isinstance(item, dict) else item
            pending += [part for part in parts if type(part) not in _KEPT]
        elif type(item) not in _KEPT and _for_type(type(item)) is None:
            return True
    return False
