"""Stored values as plain JSON, for people to read where the classes are not at hand."""

from __future__ import annotations

from typing import Any

from burr_core.serde.dispatch import KEY, deserialize
from burr_core.serde.fields import VERBATIM

__all__ = ["as_plain"]

_PAIRS = "py.dict", "py.OrderedDict", "py.Counter"
_TIMES = "py.datetime", "py.time", "py.timedelta", "py.timezone", "py.Fraction", "py.complex"
_WRAPPERS = "py.", "pydantic.url"


def as_plain(data: Any) -> Any:
    """Serialized data without its tags: a model is an object, a tuple a list, an enum its name.

    What a user's own serializer wrote stays as it is.
    """
    if type(data) is list:
        return [as_plain(item) for item in data]
    if type(data) is not dict:
        return data
    tag, value = data.get(KEY), data.get("value")
    match tag:
        case "pydantic.model" | "lc.model":
            return as_plain(data["value"]["fields"]) | (as_plain(data["value"]["extra"]) or {})
        case "pydantic":  # as Apache Burr writes a model
            return {k: as_plain(v) for k, v in data.items() if k not in (KEY, "__pydantic_class")}
        case "pydantic.wrapper":
            parts = as_plain(value)
            return parts.get("_secret_value", parts)
        case "py.error":
            return f"{data['cls'].partition(':')[2]}: {data.get('message', data['args'])}"
        case "py.deque" | "py.subclass":
            return as_plain(data["value"][0])
        case "py.defaultdict":
            return _from_pairs(data["value"][1])
        case _ if tag in _PAIRS:
            return _from_pairs(value)
        case _ if tag in _TIMES:
            found = deserialize(data)
            return found.isoformat() if hasattr(found, "isoformat") else str(found)
        case _ if tag == VERBATIM:
            import json

            return as_plain(json.loads(data["value"]))
        case str() if tag.startswith(_WRAPPERS):
            return as_plain(value)
    return {key: as_plain(item) for key, item in data.items()}


def _from_pairs(pairs: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, item in as_plain(pairs):
        name = str(key)
        while name in found:  # as for 1 and "1"
            name += "*"
        found[name] = item
    return found
