"""Reads and sets an instance's own attributes, without running code of its class."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import serialize


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    }


def attributes_of(value: Any) -> dict[str, Any]:
    """Those in its slots and in its `__dict__`."""
    kind: type = type(value)
    found = {}
    for name, slot in _slots(kind).items():
        with contextlib.suppress(AttributeError):  # it was never set
            found[name] = slot.__get__(value)
    return found | getattr(value, "__dict__", {})


def data_of(value: Any) -> dict[str, Any]:
    """Its attributes, without what can be computed again."""
    return {
        name: item
        for name, item in attributes_of(value).items()
        if name not in ("__orig_class__", "_attrs_cached_hash")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def storable(attributes: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
    """Those that can be stored, serialized."""
    found = {}
    for name, item in attributes.items():
        with contextlib.suppress(SerdeError, RecursionError):
            found[name] = serialize(item, **kwargs)
    return found


def set_attributes(instance: Any, attributes: Mapping[str, Any]) -> None:
    """Even on a frozen class."""
    kind: type = type(instance)
    for name, item in attributes.items():
        if name in _slots(kind):
            _slots(kind)[name].__set__(instance, item)
        elif hasattr(instance, "__dict__"):
            vars(instance)[name] = item
        else:
            raise SerdeError(
                f"{kind.__qualname__} has no field {name!r} any more, and no room for its value; "
                "put the field back, with a default"
            )
