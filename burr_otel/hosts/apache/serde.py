"""Looks up the serializers that are registered with Apache Burr.

Spans use them to show a value in the form in which Apache Burr stores it.
"""

from __future__ import annotations

import sys
from typing import Any

from burr_otel.payload.view.serializers import Registry, Serializer

_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})


def _serializer_for_type(value_type: type) -> Serializer | None:
    dispatch = sys.modules["burr.core.serde"].serialize.dispatch
    serializer: Serializer = dispatch(value_type)
    if serializer is dispatch(object):
        # No serializer is registered for the type, and Apache Burr's default only calls `str`.
        return None
    return serializer


def _serializer_for_key(key: str) -> Serializer | None:
    # Each entry is a pair of a serializer and a deserializer.
    pairs: Any = getattr(sys.modules["burr.core.state"], "FIELD_SERIALIZATION", {})
    if key not in pairs:
        return None
    serializer: Serializer = pairs[key][0]
    return serializer


REGISTRY = Registry(_serializer_for_type, _serializer_for_key)


def keys_stored_as_text(state: Any) -> list[str]:
    """Return the keys that hold a value which Apache Burr stores as `str(value)`."""
    return [
        key
        for key, value in state.get_all().items()
        if not _serializer_for_key(key) and _lacks_a_serializer(value)
    ]


def _lacks_a_serializer(value: Any) -> bool:
    """Return whether `value`, or anything in its lists and dicts, has no serializer."""
    pending, seen_ids = [value], set()
    for item in pending:
        if isinstance(item, list | dict) and id(item) not in seen_ids:
            seen_ids.add(id(item))
            children = item.values() if isinstance(item, dict) else item
            pending += [child for child in children if type(child) not in _JSON_SCALARS]
        elif type(item) not in _JSON_SCALARS and _serializer_for_type(type(item)) is None:
            return True
    return False
